"""Ground distances of ordered features: numbers and ordinals, times of day, and timelines."""

import numpy as np

from rowdist.distance.components import CircularDistance, NumericDistance
from rowdist.distance.learners.base import embed_on_line
from rowdist.distance.learners.e2dm.ground_distance import FittedComponent, GroundDistance
from rowdist.distance.learners.e2dm.log_scale import combine_scales, fit_log_scale
from rowdist.distance.learners.e2dm.transport import compute_line_flows, compute_tree_flows
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature, OrdinalFeature, SkewedFeature
from rowdist_sql.features.numeric import compute_circular_distances
from rowdist_sql.schema.fields import SECONDS_PER_DAY
from rowdist_sql.type_inference.semantic import dates
from rowdist_sql.winsorization import clip_tails, compute_trimmed_range

# Fitted coordinates are in units of two standard deviations, with the median at 0.

MAX_GAP_RATIO = 1.5  # the factor by which learning may grow or shrink a gap between bins
LOG_THRESHOLD = 3  # the coordinate beyond which a value is extreme and the scale is logarithmic
MAX_DEVIATION = 1e12  # in units of the bins' range; keeps float32 flows and variances finite
# Statistics of a uniform distribution.
UNIFORM_RANGE = 1.73
UNIFORM_MEAN_DISTANCE = 0.58  # between two random values
UNIFORM_MEAN_DEVIATION = 0.43  # from the median
# New rows are expected within a horizon after the last training date: this many years, or the
# training range if that is longer.
MIN_HORIZON_YEARS = 5
HORIZON_DISTANCE = 0.002  # across the whole horizon: just enough to keep its dates distinct


class NumericGroundDistance(GroundDistance):
    """A numeric or ordinal feature, as bins on a line whose gaps initially sum to 1."""

    def __init__(self, feature: Feature, marginal_counts: IntArray) -> None:
        super().__init__(feature, marginal_counts)
        self.quantiles = clip_tails(feature.quantiles)
        self.median_bin_index = np.searchsorted(feature.bin_edges, np.median(self.quantiles))
        is_skewed = isinstance(feature, SkewedFeature)
        self.log_scale = fit_log_scale(self.quantiles) if is_skewed else None
        if self.log_scale:  # everything below is in its coordinates
            self.quantiles = self.log_scale.compute_coordinates(self.quantiles)
        self.median = np.median(self.quantiles)
        if isinstance(feature, OrdinalFeature):
            self.knots = np.arange(len(feature.bin_edges) + 1.0)
        else:
            self.knots = _compute_bin_medians(feature, self.quantiles)
        self.value_range = max(float(np.ptp(self.knots) or np.ptp(self.quantiles) or 1), 1e-300)
        self.gaps = self.initial_gaps = np.diff(self.knots) / self.value_range
        with np.errstate(over="ignore"):
            mean_deviation = np.abs(self.quantiles - self.median).mean() / self.value_range
        self.mean_deviation = min(mean_deviation, MAX_DEVIATION)

    def compute_flows(self, distributions: FloatArray) -> FloatArray:
        if not self.feature.missing_count:
            return compute_line_flows(distributions, self.gaps.astype(distributions.dtype))
        # The missing bin, which is last, is a leaf attached to the median's bin.
        line_masses = distributions[:-1].copy()
        line_masses[self.median_bin_index] += distributions[-1]
        line_flows = compute_line_flows(line_masses, self.gaps)
        missing_flows = distributions[-1:] * self.mean_deviation
        return np.concatenate([line_flows, missing_flows], dtype=distributions.dtype)

    def update_distances(self, self_weight: float, external_distances: FloatArray) -> None:
        """Apply Eq. 8, then refit the gaps to the result by least squares (Eq. 10)."""
        bin_count = len(self.knots)
        coordinates = self._compute_bin_coordinates()
        distances = np.abs(np.subtract.outer(coordinates, coordinates))
        table = self_weight * distances + external_distances[:bin_count, :bin_count]
        gaps = np.diff(embed_on_line(table)) / (table.max() or 1)
        self.gaps = gaps.clip(self.initial_gaps / MAX_GAP_RATIO, self.initial_gaps * MAX_GAP_RATIO)

    def build_component(self, redundancy_weight: float, bin_weights: FloatArray) -> FittedComponent:
        """Return the learned scale, centered on the median and standardized."""
        raw_scale = NumericDistance(
            self.knots,
            self._compute_bin_coordinates(),
            extrapolation_slope=1 / self.value_range,
            missing_distance=0,
            log_threshold=np.inf,
        )
        coordinates = raw_scale.compute_coordinates(self.quantiles)
        coordinates = coordinates.clip(-MAX_DEVIATION, MAX_DEVIATION)
        center = raw_scale.compute_coordinates(np.array([self.median]))[0]
        unit = max(2 * coordinates.std() or 1, 1e-6)
        missing_distance, baseline_mean, mean = _compute_missing_and_mean_distances(
            self.feature, (coordinates - center) / unit, bin_weights
        )
        scale = NumericDistance(
            self.knots,
            (raw_scale.knot_coordinates - center) / unit,
            raw_scale.extrapolation_slope / unit,
            missing_distance,
            LOG_THRESHOLD,
        )
        if self.log_scale:
            scale = combine_scales(self.log_scale, scale)
        return FittedComponent(scale, baseline_mean, mean)

    def _compute_bin_coordinates(self) -> FloatArray:
        return np.concatenate([[0], np.cumsum(self.gaps)])


class CircularGroundDistance(GroundDistance):
    """A time of day. Its distances are arcs, with 1 for 12 hours, and are not updated."""

    def __init__(self, feature: Feature, marginal_counts: IntArray) -> None:
        super().__init__(feature, marginal_counts)
        medians = _compute_bin_medians(feature, feature.quantiles)
        arcs = compute_circular_distances(medians[:, None], medians, SECONDS_PER_DAY)
        # Only a missing bin keeps the initial value, which is the mean arc.
        self.table = np.full((feature.bin_count, feature.bin_count), 0.5)
        self.table[: len(medians), : len(medians)] = 2 * arcs / SECONDS_PER_DAY
        np.fill_diagonal(self.table, 0)

    def compute_flows(self, distributions: FloatArray) -> FloatArray:
        return compute_tree_flows(distributions, self.table.astype(distributions.dtype))

    def build_component(self, redundancy_weight: float, bin_weights: FloatArray) -> FittedComponent:
        times = self.feature.quantiles
        center = self.feature.compute_typical_cells(times[None, slice_evenly(len(times), 100)])[0]
        half_day = SECONDS_PER_DAY / 2
        signed_arcs = clip_tails(np.sort((times - center + half_day) % SECONDS_PER_DAY - half_day))
        unit = max(2 * signed_arcs.std(), 1)
        missing_distance, baseline_mean, mean = _compute_missing_and_mean_distances(
            self.feature, signed_arcs / unit, bin_weights
        )
        component = CircularDistance(SECONDS_PER_DAY, center, 1 / unit, missing_distance)
        return FittedComponent(component, baseline_mean, mean)


class TimelineGroundDistance(GroundDistance):
    """A position in time, which is neither a target nor a context.

    Its scale has a small slope within the training range, almost none in the margin before it and
    the horizon after it, and a full column's beyond those.
    """

    def compute_flows(self, distributions: FloatArray) -> FloatArray:
        return distributions[:0]

    def build_component(self, redundancy_weight: float, bin_weights: FloatArray) -> FittedComponent:
        transform, quantiles = self.feature.transform, self.feature.quantiles
        assert isinstance(transform, dates.TimelineTransform)
        start, end = compute_trimmed_range(quantiles)
        span = end - start
        margin = dates.compute_range_margin(span, transform.units_per_year)
        horizon = max(span, MIN_HORIZON_YEARS * transform.units_per_year)
        span_distance = transform.weight * UNIFORM_RANGE if span else 0
        knots = np.array(
            [start - 2 * margin, start - margin, start, end, end + horizon, end + 1.5 * horizon]
        )
        gaps = [LOG_THRESHOLD, HORIZON_DISTANCE, span_distance, HORIZON_DISTANCE, LOG_THRESHOLD]
        knot_coordinates = np.cumsum([0, *gaps])
        knot_coordinates -= np.interp(np.median(quantiles), knots, knot_coordinates)
        coordinates = np.interp(quantiles.clip(start, end), knots, knot_coordinates)
        missing_distance, _, mean = _compute_missing_and_mean_distances(
            self.feature, coordinates, bin_weights, UNIFORM_MEAN_DEVIATION
        )
        slope = LOG_THRESHOLD / (horizon / 2)
        scale = NumericDistance(knots, knot_coordinates, slope, missing_distance, LOG_THRESHOLD)
        # The learner multiplies by transform.weight, which the scale already has where it applies.
        component = scale.scale_distances(1 / transform.weight)
        return FittedComponent(component, UNIFORM_MEAN_DISTANCE, mean / transform.weight)


def _compute_bin_medians(feature: Feature, quantiles: FloatArray) -> FloatArray:
    """Return each bin's median of `quantiles`, a monotonic transform of `feature.quantiles`."""
    offsets = np.searchsorted(feature.quantiles, [-np.inf, *feature.bin_edges, np.inf], "right")
    lower_indices = (offsets[:-1] + offsets[1:] - 1) // 2
    upper_indices = (offsets[:-1] + offsets[1:]) // 2
    return np.asarray((quantiles[lower_indices] + quantiles.take(upper_indices, mode="clip")) / 2)


def _compute_missing_and_mean_distances(
    feature: Feature,
    coordinates: FloatArray,
    bin_weights: FloatArray,
    base_missing_distance: float = 0,
) -> tuple[float, float, float]:
    """Return `missing_distance`, `baseline_mean_distance` and `mean_distance`.

    `coordinates` are the quantiles', sorted, with the median at 0. `base_missing_distance` is the
    missing distance before the co-missing discount. 0 stands for the mean absolute deviation.
    """
    mean_deviation = float(np.abs(coordinates).mean())
    base_missing_distance = base_missing_distance or mean_deviation or 1
    missing_distance = base_missing_distance
    if feature.missing_count:
        missing_distance = base_missing_distance * bin_weights[-1]

    # Gini's mean difference, in one pass over the sorted coordinates.
    n = len(coordinates)
    mean_difference = float(2 * coordinates @ (2 * np.arange(n) - n + 1)) / n**2
    missing_fraction = feature.missing_count / feature.row_count
    p_none_missing = (1 - missing_fraction) ** 2
    p_one_missing = 2 * missing_fraction * (1 - missing_fraction)
    coordinate_mean = p_none_missing * mean_difference + p_one_missing * mean_deviation
    baseline_mean = coordinate_mean + p_one_missing * base_missing_distance
    return missing_distance, baseline_mean, coordinate_mean + p_one_missing * missing_distance
