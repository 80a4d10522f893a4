"""E2DM as published (Algorithm 1). docs/papers.md lists how each ambiguity is resolved.

Each feature starts from its internal distances (Eq. 3 and 5). Each iteration mixes in the
co-occurrence mover's distances (CMD) over the other features (Eq. 7 and 8), then refits the bins
of numeric features (Eq. 10 and 11).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rowdist import progress
from rowdist.distance.components import BinnedSlopeDistance, DistanceComponent
from rowdist.distance.learners.base import (
    LearnedDistances,
    Learner,
    build_range_distance,
    compute_mutual_information,
    embed_on_line,
)
from rowdist.distance.learners.exact_transport import validate_transport_cost
from rowdist.distance.learners.lookup_tables import (
    build_lookup_distance,
    count_values_per_bin,
    describe_zero_distances,
)
from rowdist.kernels.mover_distance import compute_mover_distances, estimate_seconds_per_pair
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import RowdistError, build_unknown_name_error, validate_number
from rowdist_sql.features import Feature, NumericFeature, OrdinalFeature
from rowdist_sql.features.numeric import compute_quantile_edges
from rowdist_sql.type_inference.semantic.profiling import MAX_FREQUENT_COUNT, MAX_TOTAL_BIN_COUNT

BINNING_METHODS = ("learned", "equal-width", "equal-frequency", "pkid")
# Numbers are counted once, in about this many equal-width fine bins. A learned bin is a run of
# consecutive fine bins.
FINE_BIN_COUNT = 256
MIN_BIN_BUDGET = 5  # bins allowed per numeric feature, however many the other features use
MIN_DEFAULT_BIN_COUNT = 3
NUMERIC_ONLY_BIN_COUNT = 5  # the default in a table with no categorical feature
MIN_CENTER_GAP = 1e-15  # between bin centers, so that slopes stay finite for extreme ranges
# Weights of two terms in the least-squares fit of bin widths.
WIDTH_REGULARIZER_WEIGHT = 1e-3  # pulls each width toward its current value
RANGE_CONSTRAINT_WEIGHT = 1e3  # makes the widths sum to the range


@dataclass(frozen=True)
class PublishedE2DM(Learner):
    bins: int | None = None
    """Bins per numeric feature. The default is the mean cardinality of the categorical ones."""
    binning: str = "learned"
    """Either "learned", refitted each iteration, or a fixed discretizer of Table 4."""
    beta: float = 0.5
    """The initial weight of the external distances in Eq. 8."""
    decay: float = 0.95
    """The factor applied to `beta` after each iteration."""
    tolerance: float = 0.001
    """Iteration stops when every table's sum of squared changes is below this."""
    max_iter: int = 100

    description = "E2DM as published, which is not a true metric"
    is_metric = False

    def __post_init__(self) -> None:
        if self.binning not in BINNING_METHODS:
            raise build_unknown_name_error("binning", self.binning, BINNING_METHODS)
        if self.bins is not None:
            validate_number("bins", self.bins, 2, MAX_FREQUENT_COUNT, is_integer=True)
            if self.binning == "pkid":
                raise RowdistError("binning='pkid' chooses the number of bins. Leave out bins.")
        validate_number("beta", self.beta, 0, 1)
        validate_number("decay", self.decay, 0, 1)
        validate_number("tolerance", self.tolerance, 0)
        validate_number("max_iter", self.max_iter, 0, is_integer=True)

    def compute_bin_edges(self, feature: Feature, features: Sequence[Feature]) -> FloatArray:
        """Return the fine bins' boundaries. Numeric features share the unused bins equally."""
        bin_count = self._choose_bin_count(feature, features)
        non_numeric = [other for other in features if not isinstance(other, NumericFeature)]
        unused_bin_count = MAX_TOTAL_BIN_COUNT - sum(other.bin_count for other in non_numeric)
        numeric_count = len(features) - len(non_numeric)
        bin_budget = max(unused_bin_count // numeric_count - 1, MIN_BIN_BUDGET)
        if self.binning in ("equal-frequency", "pkid"):
            edges = compute_quantile_edges(feature.quantiles, bin_count)
        else:
            if self.binning == "learned":
                bin_count *= max(min(FINE_BIN_COUNT, bin_budget) // bin_count, 1)
            offsets = np.ptp(feature.quantiles) * np.arange(1, bin_count) / bin_count
            edges = feature.quantiles[0] + offsets
        if len(edges) >= bin_budget:
            raise RowdistError(
                f"Column {feature.name!r} would have {len(edges) + 1:,} bins, but the limit for "
                f"this table is {bin_budget:,} per column. Lower bins, or exclude columns."
            )
        return edges

    def learn_distances(self, counts: CooccurrenceCounts) -> LearnedDistances:
        feature_count = len(counts.features)
        states = [self._initialize_state(i, counts) for i in range(feature_count)]
        binned_counts = _merge_fine_bins(counts, states)
        seconds_per_pair = _estimate_transport_seconds(binned_counts)
        validate_transport_cost(
            binned_counts.features, self.max_iter, seconds_per_pair=seconds_per_pair
        )
        changes = []
        for iteration in range(self.max_iter):
            progress.report_progress(f"Learning, round {iteration + 1}")
            beta = self.beta * self.decay**iteration
            old_tables = [state.table for state in states]
            new_tables = compute_external_distances(binned_counts, old_tables, beta)
            for state, table in zip(states, new_tables, strict=True):
                state.update_distances(table)
            binned_counts = _merge_fine_bins(counts, states)
            table_pairs = zip(new_tables, old_tables, strict=True)
            changes.append(max(np.square(new - old).sum() for new, old in table_pairs))
            if changes[-1] < self.tolerance:
                break
        components = [state.build_component() for state in states]
        nmi = compute_normalized_information(binned_counts)
        return LearnedDistances(
            [component.scale_distances(1 / feature_count) for component in components],  # Eq. 13
            np.ones(feature_count),
            _compute_context_weights(nmi),
            {"nmi": nmi, "change": np.array(changes, float)},
            describe_zero_distances(counts.features, components),
        )

    def _choose_bin_count(self, feature: Feature, features: Sequence[Feature]) -> int:
        if self.binning == "pkid":  # proportional k-interval discretization: sqrt(n) bins
            return max(math.isqrt(feature.row_count - feature.missing_count), 2)
        cardinalities = [other.bin_count for other in features if not other.is_ordered]
        mean = sum(cardinalities) / len(cardinalities) if cardinalities else NUMERIC_ONLY_BIN_COUNT
        return self.bins or max(int(mean + 0.5), MIN_DEFAULT_BIN_COUNT)

    def _initialize_state(
        self, feature_index: int, counts: CooccurrenceCounts
    ) -> "_CategoricalState | _NumericState":
        feature = counts.features[feature_index]
        if not feature.is_ordered:
            value_counts = counts.get_marginal_counts(feature_index) / count_values_per_bin(feature)
            return _CategoricalState(feature, value_counts)
        fine_bin_count = len(feature.bin_edges) + 1
        uniform_edges = np.linspace(0, 1, fine_bin_count + 1)
        if isinstance(feature, OrdinalFeature) or self.binning == "equal-width":
            return _NumericState(feature, uniform_edges, fine_bin_count)
        if self.binning == "learned":
            bin_count = self._choose_bin_count(feature, counts.features)
            return _NumericState(feature, uniform_edges, bin_count)
        inner_edges = (feature.bin_edges - feature.quantiles[0]) / (np.ptp(feature.quantiles) or 1)
        return _NumericState(feature, np.r_[0, inner_edges, 1], fine_bin_count)


def compute_internal_distances(value_counts: FloatArray) -> FloatArray:
    """Compute Eq. 5, rearranged so that equally frequent values give exactly 0."""
    a, b = value_counts[:, None], value_counts
    return np.log1p((a - b) ** 2 / (4 * (a * b)))


def compute_normalized_information(counts: CooccurrenceCounts) -> FloatArray:
    """Compute NMI = I(i, j) / min(H(i), H(j)) for all pairs of features, with a diagonal of 1."""
    entropy, information = compute_mutual_information(counts)
    nmi = np.minimum(information / np.maximum(np.minimum.outer(entropy, entropy), 1e-300), 1)
    np.fill_diagonal(nmi, 1)
    return nmi


def _compute_context_weights(nmi: FloatArray) -> FloatArray:
    """Compute the weights w of Eq. 8: `nmi` normalized by row, then with a diagonal of 0."""
    return np.asarray((nmi - np.eye(len(nmi))) / nmi.sum(axis=1, keepdims=True))


def compute_external_distances(
    counts: CooccurrenceCounts, tables: Sequence[FloatArray], beta: float
) -> list[FloatArray]:
    """Compute one iteration of Eq. 8, with the previous `tables` as the ground distances."""
    from scipy.spatial.distance import squareform

    weights = beta * _compute_context_weights(compute_normalized_information(counts))
    values_per_bin = np.concatenate([count_values_per_bin(feature) for feature in counts.features])
    histograms = counts.matrix / values_per_bin[:, None]

    # List every pair of bins within one feature, which is that pair's target.
    feature_indices = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    first, second = np.nonzero(np.triu(feature_indices[:, None] == feature_indices, 1))
    targets = feature_indices[first]

    weighted_sums = np.zeros(len(first))
    for context, (bins, ground_table) in enumerate(zip(counts.bin_slices, tables, strict=True)):
        pairs = np.flatnonzero(weights[targets, context])
        mover_distances = compute_mover_distances(  # Eq. 7
            histograms[:, bins], first[pairs], second[pairs], ground_table
        )
        weighted_sums[pairs] += weights[targets[pairs], context] * mover_distances
    sums_by_target = np.split(weighted_sums, np.searchsorted(targets, np.arange(1, len(tables))))
    return [
        (1 - target_weights.sum()) * table + squareform(target_sums)
        for table, target_weights, target_sums in zip(tables, weights, sums_by_target, strict=True)
    ]


class _CategoricalState:
    """A categorical feature's distance table during learning."""

    def __init__(self, feature: Feature, value_counts: FloatArray) -> None:
        self.feature = feature
        self.table = _normalize_table(compute_internal_distances(value_counts))

    def get_binning(self) -> tuple[Feature, IntArray]:
        return self.feature, np.arange(self.feature.bin_count)

    def update_distances(self, table: FloatArray) -> None:
        self.table = table

    def build_component(self) -> DistanceComponent:
        return build_lookup_distance(self.table)


class _NumericState:
    """A numeric or ordinal feature's distance table and bin boundaries during learning."""

    def __init__(self, feature: Feature, fine_edges: FloatArray, bin_count: int) -> None:
        self.feature = feature
        self.fine_edges = fine_edges
        """All boundaries of the fine bins, with the feature's range scaled to [0, 1]."""
        self.boundary_indices = np.arange(0, len(fine_edges), (len(fine_edges) - 1) // bin_count)
        """(bins + 1,): the current boundaries, as indices into `fine_edges`."""
        self.table = _normalize_table(self._compute_center_distances())

    def get_binning(self) -> tuple[Feature, IntArray]:
        """Return the feature with the current bins, and the bin index of each fine bin.

        Missing numbers go to the median's bin.
        """
        feature = self.feature
        edges = feature.bin_edges[self.boundary_indices[1:-1] - 1]
        bin_indices = np.repeat(np.arange(len(self.table)), np.diff(self.boundary_indices))
        if feature.missing_count:
            median_bin = np.searchsorted(edges, np.median(feature.quantiles))
            bin_indices = np.append(bin_indices, median_bin)
        values = feature.values[: len(self.table)]  # an ordinal feature's, without None
        binned_feature = replace(
            feature, bin_edges=edges, missing_count=0, values=values, frequent_count=len(values)
        )
        return binned_feature, bin_indices

    def update_distances(self, table: FloatArray) -> None:
        self.table = table
        if len(table) < self.boundary_indices[-1]:  # with one fine bin each, no boundary can move
            target_distances = table * self._compute_center_distances().max() / table.max()
            self.boundary_indices = fit_bin_boundaries(self.boundary_indices, target_distances)

    def build_component(self) -> DistanceComponent:
        base_distance = build_range_distance(self.feature)
        if isinstance(self.feature, OrdinalFeature):
            ranks = np.arange(len(self.table), dtype=float)
            coordinates = _fit_increasing_coordinates(self.table)
            median = np.interp(np.median(self.feature.quantiles), ranks, coordinates)
            return replace(base_distance, knots=ranks, knot_coordinates=coordinates - median)
        slopes = self.table / np.maximum(self._compute_center_distances(), MIN_CENTER_GAP)  # Eq. 12
        # Within a bin Eq. 12 is 0 / 0, so use the mean of the slopes to the adjacent bins.
        adjacent = slopes.diagonal(1)
        np.fill_diagonal(slopes, (np.r_[adjacent[0], adjacent] + np.r_[adjacent, adjacent[-1]]) / 2)
        binned_feature, _ = self.get_binning()
        edges = base_distance.compute_coordinates(binned_feature.bin_edges)
        return BinnedSlopeDistance(base_distance, edges, slopes)

    def _compute_center_distances(self) -> FloatArray:
        """Compute Eq. 3: the distances between the bin centers."""
        boundaries = self.fine_edges[self.boundary_indices]
        centers = (boundaries[:-1] + boundaries[1:]) / 2
        return np.abs(centers[:, None] - centers)


def fit_bin_boundaries(boundary_indices: IntArray, table: FloatArray) -> IntArray:
    """Solve Eq. 10 and 11: find the boundaries whose center distances best match `table`.

    `boundary_indices` and the result are (bins + 1,), in fine bins. `table` is in units of the
    feature's range. Every bin keeps at least one fine bin.
    """
    from scipy.optimize import nnls

    bin_count, fine_bin_count = len(table), boundary_indices[-1]
    widths_to_centers = np.tri(bin_count) - np.eye(bin_count) / 2
    # The unknowns are the widths. An even number of bins can alternately widen and narrow without
    # moving a center, so a weak regularizer prefers the current widths.
    design = np.vstack(
        [
            widths_to_centers - widths_to_centers.mean(axis=0),
            WIDTH_REGULARIZER_WEIGHT * np.eye(bin_count),
            np.full(bin_count, RANGE_CONSTRAINT_WEIGHT),
        ]
    )
    targets = np.r_[
        embed_on_line(table) * fine_bin_count,
        WIDTH_REGULARIZER_WEIGHT * np.diff(boundary_indices),
        RANGE_CONSTRAINT_WEIGHT * fine_bin_count,
    ]
    # Solving for each width minus 1 turns its lower bound into non-negativity.
    extra_widths, _ = nnls(design, targets - design.sum(axis=1), maxiter=100 * bin_count)
    offsets = np.minimum(np.cumsum(extra_widths[:-1]).round(), fine_bin_count - bin_count)
    inner_boundaries = offsets + np.arange(1, bin_count)
    return np.concatenate([[0], inner_boundaries, [fine_bin_count]]).astype(np.int64)


def _fit_increasing_coordinates(table: FloatArray) -> FloatArray:
    """Solve Eq. 10 for an ordinal feature, whose coordinates must be strictly increasing."""
    from scipy.optimize import isotonic_regression

    min_offsets = np.linspace(0, table.max() / FINE_BIN_COUNT, len(table))
    return np.asarray(isotonic_regression(embed_on_line(table) - min_offsets).x + min_offsets)


def _estimate_transport_seconds(counts: CooccurrenceCounts) -> FloatArray:
    """Estimate the (targets, contexts) time per transport from the histograms' nonzero counts."""
    bin_counts = np.array([feature.bin_count for feature in counts.features])
    nonzero_counts = counts.aggregate_by_feature_pair(np.sign(counts.matrix, dtype=np.float32))
    return estimate_seconds_per_pair(bin_counts, nonzero_counts / bin_counts[:, None])


def _normalize_table(table: FloatArray) -> FloatArray:
    return table / (table.max() or 1)


def _merge_fine_bins(
    counts: CooccurrenceCounts, states: Sequence[_CategoricalState | _NumericState]
) -> CooccurrenceCounts:
    """Sum the fine bins' co-occurrence counts into the current bins of `states`."""
    from scipy.sparse import csr_array

    features, local_indices = zip(*(state.get_binning() for state in states), strict=True)
    offsets = np.cumsum([0, *(feature.bin_count for feature in features[:-1])])
    bin_indices = np.concatenate(
        [indices + offset for indices, offset in zip(local_indices, offsets, strict=True)]
    )
    membership = csr_array((np.ones_like(bin_indices), (bin_indices, np.arange(len(bin_indices)))))
    return CooccurrenceCounts(features, membership @ (membership @ counts.matrix).T)
