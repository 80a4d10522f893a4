"""Optimal transport in closed form, on a line or a tree.

On a tree, the optimal plan moves across each edge exactly the difference between the two
distributions' masses below that edge. So each distribution becomes a vector of flows (mass below
the edge times its length), and the earth mover's distance is the L1 distance between two vectors.
"""

import numpy as np

from rowdist.kernels.tree_transport import compute_edge_flows
from rowdist_sql.arrays import FloatArray

MAX_BRANCH_COUNT = 32  # finer clusters of values are mostly noise, and time is linear in the count


def compute_line_flows(distributions: FloatArray, gaps: FloatArray) -> FloatArray:
    """Return the (edges, n) flows of (points, n) `distributions` on a line with these `gaps`."""
    return np.cumsum(distributions[:-1], axis=0) * gaps[:, None]


def compute_tree_flows(distributions: FloatArray, table: FloatArray) -> FloatArray:
    """Return the (edges, n) flows of (points, n) `distributions` on a dendrogram of `table`.

    The ground distance is the cophenetic distance under average linkage. The tree is cut at
    MAX_BRANCH_COUNT branches, and points within one branch are at distance 0.
    """
    from scipy.cluster.hierarchy import linkage

    if len(table) < 3:
        return compute_line_flows(distributions, table[0, 1:])
    indices = np.arange(len(table))
    merges = linkage(table[indices[:, None] < indices], "average")
    heights = merges[:, 2]  # a view
    heights[heights < heights[-MAX_BRANCH_COUNT + 1 :].min() - 1e-6] = 0
    return compute_edge_flows(distributions, merges)
