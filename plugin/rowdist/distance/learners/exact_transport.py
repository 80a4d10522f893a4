"""Exact optimal transport through POT, and the limit on the time that a fit may spend on it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import RowdistError
from rowdist_sql.features import Feature

# The estimate uses a cost model and not a timer, so every machine rejects the same tables.
MAX_ESTIMATED_SECONDS = 600


def solve_exact_transport(histograms: FloatArray, ground_table: FloatArray) -> FloatArray:
    """Return the (n, n) earth mover's distances between (n, bins) histograms with equal sums."""
    from ot import emd2

    histograms = np.ascontiguousarray(histograms, float)
    ground_table = np.ascontiguousarray(ground_table, float)
    distances = np.zeros((len(histograms),) * 2)
    for i, j in combinations(range(len(histograms)), 2):
        if not np.array_equal(histograms[i], histograms[j]):
            distances[i, j] = emd2(histograms[i], histograms[j], ground_table, numItermax=10**9)
    return distances + distances.T


def validate_transport_cost(
    features: Sequence[Feature],
    iteration_count: int,
    context_weights: FloatArray | None = None,
    *,
    seconds_per_pair: FloatArray | None = None,
) -> None:
    """Raise if one transport per iteration, pair of target bins and context would take too long.

    `context_weights` is (targets, contexts), and nonzero where a context is used. By default every
    other feature is. `seconds_per_pair`, of the same shape, replaces the estimate for POT.
    """
    bin_counts = np.array([feature.bin_count for feature in features], float)
    is_context = 1 - np.eye(len(features)) if context_weights is None else context_weights != 0
    if seconds_per_pair is None:
        seconds_per_pair = _estimate_pot_seconds(bin_counts)
    pair_counts = bin_counts * (bin_counts - 1) / 2
    seconds = iteration_count * is_context * pair_counts[:, None] * seconds_per_pair
    if seconds.sum() > MAX_ESTIMATED_SECONDS:
        slowest = int(np.argmax(seconds.sum(axis=0) + seconds.sum(axis=1)))
        unit = "values" if features[slowest].values else "bins"
        raise RowdistError(
            f"Exact transport could take {seconds.sum() / 60:,.0f} minutes, mostly for column "
            f"{features[slowest].name!r} with its {bin_counts[slowest]:,.0f} {unit}. "
            "Exclude it, lower max_iter, or use the default method and transport."
        )


def _estimate_pot_seconds(bin_counts: FloatArray) -> FloatArray:
    """Estimate POT's time for one transport over each number of bins."""
    return 4e-5 + 1e-8 * bin_counts**2.25
