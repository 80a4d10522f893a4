"""Drift detection: whether new rows differ from the fit both significantly and materially.

Each feature is counted in a few bins, and two histograms are compared by the Hellinger distance,
which is 0 if they are equal and 1 if they have no bin in common.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from rowdist.distance.metric import Metric
from rowdist.formatting.values import format_percent, format_value
from rowdist_sql.aggregation.sampling import draw_rows
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import emit_warnings
from rowdist_sql.features import Feature, TimelineFeature
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.type_inference.semantic.dates import DateDifferenceTransform
from rowdist_sql.type_inference.semantic.serials import UpperClipTransform

DRIFT_SAMPLE_SIZE = 16_384
BIN_COUNT = 10  # equal-frequency ranges, or most frequent values
# The minimum effect size: about a shift of 0.4 standard deviations, or a new value in 5% of rows.
MIN_HELLINGER_DISTANCE = 0.15
SIGNIFICANCE_LEVEL = 1e-4  # the false positive rate per feature and batch

# Windows of rows that are consecutive in time measure how much the fitted table itself varies.
WINDOW_SIZES = (16, 64, 256, 1024)
MIN_WINDOW_COUNT, MAX_WINDOW_COUNT = 4, 32
WINDOW_DISTANCE_FACTOR = 1.25  # a batch must exceed the windows' distance by this factor

MAX_LISTED_COLUMN_COUNT = 5
# The next two constants determine which bin's change a drift note reports.
DECREASE_WEIGHT = 0.8  # the weight of a decrease, relative to an equal increase
FRACTION_SMOOTHING = 0.05  # discounts changes in fractions that are far below this


@dataclass(frozen=True, eq=False)
class MonitoredFeature:
    """A feature's histogram in the fit: one bin per `bin_values`, then other, then missing."""

    feature_index: int
    bin_values: FloatArray
    """Sorted: the codes of the most frequent values, or the upper edges of the ranges."""
    bin_fractions: FloatArray
    """(len(bin_values) + 2,): the fraction of the fitted rows in each bin."""
    window_distances: FloatArray
    """For each of WINDOW_SIZES: the second largest distance of a window, or 0 with no windows."""


@dataclass(frozen=True, eq=False)
class DriftBaseline:
    """The histograms of the fitted rows."""

    row_count: int
    """The size of the sample behind the histograms."""
    monitored_features: list[MonitoredFeature]

    @classmethod
    def from_rows(cls, metric: Metric, rows: EncodedRows) -> "DriftBaseline":
        sample, windows_by_size = _draw_sample(metric, rows), _select_windows(metric, rows)
        monitored_features = []
        for i, feature in enumerate(metric.encoder.features):
            if not (_is_monitored(feature) and metric.user_weights.get(feature.name, 1)):
                continue
            bin_values = _select_bin_values(feature, sample.cells[:, i])
            [fractions] = _compute_histograms(feature, bin_values, sample.cells[None, :, i])
            distances = [
                _compute_window_distance(feature, bin_values, rows.cells[:, i][windows], fractions)
                for windows in windows_by_size
            ]
            monitored = MonitoredFeature(i, bin_values, fractions, np.array(distances))
            monitored_features.append(monitored)
        return cls(len(sample), monitored_features)

    def report_drift(self, metric: Metric, rows: EncodedRows) -> list[str]:
        """Warn about the columns that drifted most. Return that note in a list, or no notes."""
        if not len(rows):
            return []
        distances = self._find_drifted_features(metric, _draw_sample(metric, rows))
        if not distances:
            return []
        descriptions = sorted(distances, key=distances.__getitem__, reverse=True)
        listed = descriptions[:MAX_LISTED_COLUMN_COUNT]
        if len(descriptions) > len(listed):
            listed.append(f"and {len(descriptions) - len(listed)} more")
        notes = [f"These rows differ from the fit: {'; '.join(listed)}."]
        emit_warnings(notes)
        return notes

    def _find_drifted_features(self, metric: Metric, sample: EncodedRows) -> dict[str, float]:
        """Return the Hellinger distance of each drifted feature, keyed by its description."""
        drifted = []
        for monitored in self.monitored_features:
            feature = metric.encoder.features[monitored.feature_index]
            cells = sample.cells[None, :, monitored.feature_index]
            [fractions] = _compute_histograms(feature, monitored.bin_values, cells)
            distance = float(_compute_hellinger_distances(fractions, monitored.bin_fractions))
            if distance > self._compute_threshold(monitored, len(sample)):
                drifted.append((feature, monitored, fractions, distance))
        missing_columns = {
            feature.name
            for feature, monitored, fractions, _ in drifted
            if feature.transform.preserves_value and _is_mainly_missingness(monitored, fractions)
        }
        distances = {}
        for feature, monitored, fractions, distance in drifted:
            is_implied_by_missing_date = (
                isinstance(feature.transform, DateDifferenceTransform)
                and missing_columns & {feature.name, feature.transform.reference_column}
                and _is_mainly_missingness(monitored, fractions)
            )
            if not is_implied_by_missing_date:
                distances[_describe_drift(feature, monitored, fractions)] = distance
        return distances

    def _compute_threshold(self, monitored: MonitoredFeature, batch_size: int) -> float:
        """Return the largest distance that is not drift, for a batch of `batch_size` rows."""
        # Between random samples, 8 n distance² is approximately chi-squared. Sparse bins can
        # double the statistic, so 4 replaces 8.
        degrees_of_freedom = max(int(np.sum(monitored.bin_fractions > 0)) - 1, 1)
        critical_value = chdtri(degrees_of_freedom, SIGNIFICANCE_LEVEL)
        sampling_noise = np.sqrt(critical_value * (1 / batch_size + 1 / self.row_count) / 4)
        threshold = np.hypot(MIN_HELLINGER_DISTANCE, sampling_noise)
        is_measured = monitored.window_distances > 0
        if is_measured.any():
            log_sizes = np.log(WINDOW_SIZES)[is_measured]
            window_distances = monitored.window_distances[is_measured]
            temporal_noise = np.interp(np.log(batch_size), log_sizes, window_distances)
            threshold = max(threshold, WINDOW_DISTANCE_FACTOR * temporal_noise)
        return float(threshold)


def _is_monitored(feature: Feature) -> bool:
    """Return False for calendar features and identifiers, which differ in every new batch."""
    is_date_difference = isinstance(feature.transform, DateDifferenceTransform)
    is_calendar = feature.transform.is_date_derived and not is_date_difference
    is_identifier = feature.is_identifier_like or isinstance(feature.transform, UpperClipTransform)
    return isinstance(feature, TimelineFeature) or not (is_calendar or is_identifier)


def _is_mainly_missingness(monitored: MonitoredFeature, fractions: FloatArray) -> bool:
    """Return whether the fraction of missing cells changed as much as that of any other bin."""
    changes = np.abs(fractions - monitored.bin_fractions)
    return bool(np.isclose(changes[-1], changes.max()))


def _draw_sample(metric: Metric, rows: EncodedRows) -> EncodedRows:
    if len(rows) <= DRIFT_SAMPLE_SIZE:
        return rows
    return draw_rows(rows, metric.encoder.features, DRIFT_SAMPLE_SIZE)


def _select_windows(metric: Metric, rows: EncodedRows) -> list[IntArray]:
    """Return, for each of WINDOW_SIZES, (window_count, size) indices of consecutive rows.

    Rows are ordered by the most complete timeline feature. Without one, there are no windows.
    """
    features = metric.encoder.features
    timelines = [i for i, feature in enumerate(features) if isinstance(feature, TimelineFeature)]
    order = np.zeros(0, np.int64)
    if timelines:
        time_index = min(timelines, key=lambda i: (features[i].missing_count, features[i].sort_key))
        order = np.argsort(rows.cells[:, time_index], kind="stable")
    windows_by_size = []
    for size in WINDOW_SIZES:
        window_count = min(len(order) // size, MAX_WINDOW_COUNT)
        if window_count < MIN_WINDOW_COUNT:
            window_count = 0
        starts = np.linspace(0, len(order) - size, window_count).astype(np.int64)
        windows_by_size.append(order[starts[:, None] + np.arange(size)])
    return windows_by_size


def _select_bin_values(feature: Feature, cells: FloatArray) -> FloatArray:
    """Return `MonitoredFeature.bin_values` for the fitted `cells`."""
    if isinstance(feature, TimelineFeature):
        return np.zeros(0)  # new rows have later dates, so only missingness is compared
    if not feature.values:
        numbers = np.sort(cells[np.isfinite(cells)])
        if not len(numbers):
            return numbers
        return np.unique(numbers[np.arange(1, BIN_COUNT) * len(numbers) // BIN_COUNT])
    codes, counts = np.unique(cells[cells != feature.missing_code], return_counts=True)
    is_seen = codes >= 0
    top_indices = np.argsort(-counts[is_seen], kind="stable")[:BIN_COUNT]
    return np.sort(codes[is_seen][top_indices])


def _compute_histograms(feature: Feature, bin_values: FloatArray, cells: FloatArray) -> FloatArray:
    """Return (sample_count, bin_count) fractions for `cells`, which is (sample_count, size)."""
    other_bin, missing_bin, bin_count = len(bin_values), len(bin_values) + 1, len(bin_values) + 2
    bin_indices = np.searchsorted(bin_values, cells)
    if feature.values:
        bin_indices[np.append(bin_values, np.nan)[bin_indices] != cells] = other_bin
    bin_indices[feature.is_missing(cells)] = missing_bin
    bin_indices += bin_count * np.arange(len(cells))[:, None]  # disjoint bins for each sample
    counts = np.bincount(bin_indices.ravel(), minlength=bin_count * len(cells))
    return np.asarray(counts.reshape(-1, bin_count) / cells.shape[1])


def _compute_window_distance(
    feature: Feature, bin_values: FloatArray, window_cells: FloatArray, fractions: FloatArray
) -> float:
    """Return the second largest distance of a window from `fractions`, or 0 with no windows."""
    if not len(window_cells):
        return 0
    histograms = _compute_histograms(feature, bin_values, window_cells)
    return float(np.sort(_compute_hellinger_distances(histograms, fractions))[-2])


def _compute_hellinger_distances(fractions: FloatArray, reference: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt(np.maximum(1 - np.sqrt(fractions * reference).sum(axis=-1), 0)))


def _describe_drift(feature: Feature, monitored: MonitoredFeature, fractions: FloatArray) -> str:
    """Describe the fraction that changed most, as in "total is over 77.1 in 66% (was 35%)"."""
    values = [format_value(feature.decode_cell(value)) for value in monitored.bin_values]
    missing_label = "missing"
    if isinstance(feature.transform, DateDifferenceTransform):
        missing_label = f"without its gap since {format_value(feature.transform.reference_column)}"
    candidates = np.array([fractions, monitored.bin_fractions])
    if feature.values:
        labels = [*values, "new or rare", missing_label]
    else:  # for a number, the candidates are the lower and upper tail at each edge
        labels = [f"at most {value}" for value in values] + [f"over {value}" for value in values]
        labels.append(missing_label)
        cumulative = candidates[:, :-1].cumsum(axis=1)
        lower_tails, upper_tails = cumulative[:, :-1], cumulative[:, -1:] - cumulative[:, :-1]
        candidates = np.hstack([lower_tails, upper_tails, candidates[:, -1:]])
    current, fitted = candidates.clip(0, 1)
    changes = (current - fitted) / np.sqrt(current + fitted + FRACTION_SMOOTHING)
    i = int(np.argmax(np.maximum(changes, -DECREASE_WEIGHT * changes)))
    return (
        f"{format_value(feature.name)} is {labels[i]} in {format_percent(current[i])} "
        f"(was {format_percent(fitted[i])})"
    )
