"""scikit-learn and SciPy adapters: distances, graphs, affinities, vectors and clusters.

A transformer's `fit` stores rows, and `transform` measures from any rows to the stored ones.
"""

from rowdist.distance.pair_distance import PairDistance
from rowdist_integrations.extras import report_missing_extra

with report_missing_extra("sklearn"):
    from rowdist_integrations.sklearn.clusterer import Clusterer
    from rowdist_integrations.sklearn.transformers import (
        Affinity,
        Distances,
        Embedding,
        Encoder,
        NeighborGraph,
        RadiusGraph,
        connected_graph,
    )

__all__ = [
    "Affinity",
    "Clusterer",
    "Distances",
    "Embedding",
    "Encoder",
    "NeighborGraph",
    "PairDistance",
    "RadiusGraph",
    "connected_graph",
]
