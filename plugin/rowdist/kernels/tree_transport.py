"""The L1 embedding of the tree-Wasserstein distance, for many distributions at once."""

import numpy as np

from rowdist.kernels.runtime import compile_kernel
from rowdist_sql.arrays import FloatArray

MIN_EDGE_LENGTH = 1e-7  # edges up to this length are rounding error, and are dropped


@compile_kernel
def compute_edge_flows(masses: FloatArray, linkage: FloatArray) -> FloatArray:
    """Return (edge_count, distribution_count): each edge's length times the mass of its subtree.

    `masses` is (leaf_count, distribution_count), and the result has its dtype. `linkage` is SciPy's
    linkage matrix of the leaves. The path length between two leaves is the height of their merge.
    """
    leaf_count, node_count = len(masses), len(masses) + len(linkage)
    subtree_masses = np.empty((node_count, masses.shape[1]), masses.dtype)
    heights, edge_lengths = np.zeros(node_count), np.zeros(node_count, masses.dtype)
    for node in range(node_count):
        if node < leaf_count:
            for i in range(masses.shape[1]):
                subtree_masses[node, i] = masses[node, i]
            continue
        merge = node - leaf_count
        left, right = int(linkage[merge, 0]), int(linkage[merge, 1])
        heights[node] = linkage[merge, 2]
        for child in (left, right):
            edge_lengths[child] = (heights[node] - heights[child]) / 2
        for i in range(masses.shape[1]):
            subtree_masses[node, i] = subtree_masses[left, i] + subtree_masses[right, i]
    edge_count = 0
    for node in range(node_count):  # compacts the result into the front of the same array
        if edge_lengths[node] > MIN_EDGE_LENGTH:
            for i in range(masses.shape[1]):
                subtree_masses[edge_count, i] = subtree_masses[node, i] * edge_lengths[node]
            edge_count += 1
    return subtree_masses[:edge_count].copy()
