"""The search for a wide gap between the bulk of a sample and the values at one end of it.

The values on the median's side of a gap are *inner*, and the others *outer*. A gap's *width* is
measured on an arcsinh scale, in units of the decay length of the inner values' tail. If that tail
went on, even as a power law, a gap of width w would have a probability of about exp(-w).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rowdist.conditional.histograms import compute_weighted_quantiles
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

MAX_OUTER_FRACTION = 0.22  # a fifth of the rows, with a margin for sampling error
MIN_DISTINCT_COUNT = 10  # fewer values are a code list, in which wide gaps are typical
MIN_WIDTH, MAX_WIDTH = 3, 200  # a narrower gap is none, and a wider one is no stronger evidence
# The scale is linear up to this many median absolute deviations (3 standard deviations) from 0.
LINEAR_DEVIATION_COUNT = 4.5
TAIL_FRACTION = 0.01  # of the inner rows, left out when the decay length is estimated
MIN_DECAY_LENGTH = 0.5  # in median absolute deviations; that of a uniform distribution
DECAY_LENGTH_MARGIN = 4  # over sqrt(row count): the relative error of its estimate, at most
# The Kolmogorov-Smirnov statistic of repaired against inner values is at most a + b / sqrt(count).
MATCH_TOLERANCE, MATCH_CRITICAL_VALUE = 0.05, 1.6
MIN_REPAIRED_FRACTION = 0.9  # of the outer rows, which a factor must move into the inner range
NEIGHBOR_RATIO = 1.4  # between a factor and the two that it is compared with
MIN_CLUSTER_ROW_COUNT = 4  # fewer outer rows show no common cause
MIN_OVERLAPPING_ROW_COUNT = 10  # the same, if no empty interval sets them apart
MIDPOINT_RATIOS = (100, 1000)
MIN_MODE_SEPARATION = 4  # in standard deviations; a nearer copy is not a separate mode
MIN_SHIFT_FRACTION = 0.85  # of the log ratio; the median of a mere tail is nearer to the midpoint
NORMAL_MEDIAN_DEVIATION = 0.6745  # in standard deviations
MIN_CONVENTION_COUNT = 5  # of distinct negative values, and of the rows with each
MAX_CONVENTION_FRACTION = 0.1  # of the positive rows: bounds the negatives, and their magnitudes
DECIMAL_FACTORS = (0.1, 10, 0.01, 100, 0.001, 1000)  # a misplaced decimal separator
# Pounds per kilogram, feet per meter, centimeters per inch, kilometers per mile, months per year,
# minutes per hour, and a million.
_UNIT_RATIOS = (2.20462, 3.28084, 2.54, 1.609344, 12, 60, 1e6)
CLUSTER_FACTORS = (*DECIMAL_FACTORS, -1, *_UNIT_RATIOS, *(1 / ratio for ratio in _UNIT_RATIOS))


@dataclass(frozen=True, eq=False)
class Gap:
    side: int
    """1 if the outer values are above `edge`, and -1 if they are below it."""
    edge: float
    """The last inner value."""
    linear_threshold: float
    decay_length: float
    outer_count: int = 0
    """The number of fitted rows beyond `edge`."""
    factor: float = 1
    """The multiplier that distributes the outer rows like the inner ones, or 1 if none does."""

    def find_outer_values(self, values: FloatArray) -> BoolArray:
        return values > self.edge if self.side > 0 else values < self.edge

    def measure_widths(self, values: FloatArray) -> FloatArray:
        """Return the width of the gap from `edge` to each of `values`; negative if it is inner."""
        with np.errstate(over="ignore"):
            coordinates = np.arcsinh(np.append(values, self.edge) / self.linear_threshold)
            return np.asarray(self.side * (coordinates[:-1] - coordinates[-1]) / self.decay_length)

    def compute_log_widths(self, values: FloatArray) -> FloatArray:
        """Return the log of each width over MIN_WIDTH, bounded, and 0 for NaN."""
        widths = np.minimum(np.fmax(self.measure_widths(values), MIN_WIDTH), MAX_WIDTH)
        return np.asarray(np.log(widths / MIN_WIDTH))


def find_gaps(
    values: FloatArray, counts: IntArray, validate_gap: Callable[[Gap, float], Gap | None]
) -> list[Gap]:
    """Return the lower and the upper gap of the sorted, distinct `values`, or [] if they are few.

    Each is the innermost gap that `validate_gap(gap, width)` returns rather than rejects. If there
    is none, it starts at the extreme value and has no outer rows.
    """
    if len(values) < MIN_DISTINCT_COUNT:
        return []
    threshold = LINEAR_DEVIATION_COUNT * _compute_median_deviation(values, counts)
    with np.errstate(over="ignore"):
        coordinates = np.arcsinh(values / threshold)
    if not np.isfinite(coordinates).all() or not np.diff(coordinates).any():
        return []
    min_decay_length = max(
        MIN_DECAY_LENGTH * _compute_median_deviation(coordinates, counts),
        float(np.median(np.diff(coordinates))),
    )
    gaps = []
    for side in (-1, 1):
        candidates = _iter_candidates(side * coordinates[::side], counts[::side], min_decay_length)
        for index, decay_length, outer_count, width in candidates:
            gap = Gap(side, float(values[::side][index]), threshold, decay_length, outer_count)
            if validated := validate_gap(gap, width) if outer_count else gap:
                gaps.append(validated)
                break
    return gaps


def _compute_median_deviation(values: FloatArray, counts: IntArray) -> float:
    """Return the median distance from the median, among the rows that differ from it."""
    offsets = np.abs(values - compute_weighted_quantiles(values, counts, 0.5))
    order = np.argsort(offsets, kind="stable")[np.count_nonzero(offsets == 0) :]
    return float(compute_weighted_quantiles(offsets[order], counts[order], 0.5))


def _iter_candidates(
    coordinates: FloatArray, counts: IntArray, min_decay_length: float
) -> Iterator[tuple[int, float, int, float]]:
    """Yield (edge index, decay length, outer count, width) of each upper gap, innermost first.

    The last one follows the maximum, and has an infinite width.
    """
    inner_counts = np.cumsum(counts)
    outer_counts = inner_counts[-1] - inner_counts
    spacings = np.diff(coordinates, append=np.inf)
    is_candidate = spacings >= MIN_WIDTH * min_decay_length
    is_candidate &= outer_counts <= MAX_OUTER_FRACTION * inner_counts[-1]
    for index in np.flatnonzero(is_candidate).tolist():
        inner_count = inner_counts[index]
        tail_count = max(TAIL_FRACTION * inner_count, 1)
        ranks = [inner_count / 2, inner_count - tail_count]
        median, tail_start = coordinates[np.searchsorted(inner_counts, ranks)]
        decay_length = (tail_start - median) / np.log(inner_count / 2 / tail_count)
        decay_length = max(float(decay_length), min_decay_length)
        decay_length *= 1 + DECAY_LENGTH_MARGIN / float(np.sqrt(inner_count))
        if (width := spacings[index] / decay_length) >= MIN_WIDTH:
            yield index, decay_length, int(outer_counts[index]), float(width)


def iter_midpoint_gaps(values: FloatArray, counts: IntArray, side: int) -> Iterator[Gap]:
    """Yield a gap halfway, on a log scale, to a possible copy of the inner values in another unit.

    The tails of widely spread amounts overlap those of their copy, and leave no empty interval. A
    value's width is the log-likelihood ratio of the copy to the original, if both are log-normal.
    """
    is_positive = values > 0
    if not is_positive.any() or (side < 0 and not is_positive.all()):
        return
    log_values, counts = np.log(values[is_positive]), counts[is_positive]
    for ratio in MIDPOINT_RATIOS:
        is_inner = np.ones(len(counts), bool)
        for _ in range(2):  # the outer rows shift the first median
            median = compute_weighted_quantiles(log_values[is_inner], counts[is_inner], 0.5)
            is_inner = side * (log_values - median) <= np.log(ratio) / 2
        outer_count = int(counts[~is_inner].sum())
        is_cluster = MIN_OVERLAPPING_ROW_COUNT <= outer_count <= MAX_OUTER_FRACTION * counts.sum()
        if not is_cluster or np.count_nonzero(is_inner) < MIN_DISTINCT_COUNT:
            continue
        outer_median = compute_weighted_quantiles(log_values[~is_inner], counts[~is_inner], 0.5)
        deviation = _compute_median_deviation(log_values[is_inner], counts[is_inner])
        sigma, log_ratio = deviation / NORMAL_MEDIAN_DEVIATION, float(np.log(ratio))
        is_shifted = abs(outer_median - median) >= MIN_SHIFT_FRACTION * log_ratio
        if is_shifted and log_ratio >= MIN_MODE_SEPARATION * sigma:
            edge = float(values[is_positive][is_inner][::side][-1])
            yield Gap(side, edge, edge / ratio, sigma**2 / log_ratio, outer_count)


def fit_cluster_factor(
    gap: Gap, sorted_inner_values: FloatArray, rescale: Callable[[float], FloatArray]
) -> Gap:
    """Return `gap` with its `factor`. `rescale(factor)` returns the repaired outer values."""

    def measure_mismatch(factor: float) -> float:
        """Return the Kolmogorov-Smirnov statistic over its largest accepted value."""
        repaired = np.sort(rescale(factor))
        # Mid-ranks, so that values tied by rounding do not count as a difference.
        ranks = sorted_inner_values.searchsorted(repaired)
        ranks += sorted_inner_values.searchsorted(repaired, "right")
        levels, count = ranks / (2 * len(sorted_inner_values)), len(repaired)
        if np.mean((levels > 0) & (levels < 1)) < MIN_REPAIRED_FRACTION:
            return np.inf
        statistic = np.abs(levels - (np.arange(count) + 0.5) / count).max()
        return float(statistic / (MATCH_TOLERANCE + MATCH_CRITICAL_VALUE / np.sqrt(count)))

    if gap.outer_count < MIN_CLUSTER_ROW_COUNT:
        return gap
    factor = min(CLUSTER_FACTORS, key=measure_mismatch)
    # Unit ratios are so dense that one fits by chance, unless its neighbors do not fit.
    is_specific = factor in DECIMAL_FACTORS or all(
        measure_mismatch(factor * ratio) > 1 for ratio in (NEIGHBOR_RATIO, 1 / NEIGHBOR_RATIO)
    )
    return replace(gap, factor=factor) if is_specific and measure_mismatch(factor) <= 1 else gap


def has_negative_convention(values: FloatArray, counts: IntArray) -> bool:
    """Return whether a minus sign marks a few of the distinct integer `values`, as a flag does.

    Sign errors are single, or else spread over the same magnitudes as the positive rows.
    """
    is_repeated = (values < 0) & (counts >= MIN_CONVENTION_COUNT)
    if np.count_nonzero(is_repeated) < MIN_CONVENTION_COUNT or (values % 1).any():
        return False
    magnitudes, negative_count = -values[is_repeated], counts[values < 0].sum()
    max_count = MAX_CONVENTION_FRACTION * counts[values > 0].sum()
    return bool(
        negative_count < min(2 * counts[is_repeated].sum(), max_count)
        and counts[np.isin(values, magnitudes)].sum() < max_count
        # Otherwise they are the end of a tail through 0.
        and counts[(values > 0) & (values < np.median(magnitudes))].sum() > max_count
    )


def is_wide_for_outer_count(gap: Gap, width: float) -> bool:
    """Return whether `width` suffices with no repair. More outer rows are more often a mode."""
    return bool(width >= MIN_WIDTH * np.sqrt(gap.outer_count))
