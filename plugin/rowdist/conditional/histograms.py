"""The empirical distribution of a quantity, from which its variables and scaler are built."""

from typing import NamedTuple

import numpy as np

from rowdist.conditional.quantities import Quantity
from rowdist.conditional.variables import (
    BinnedVariable,
    QuantizedVariable,
    has_few_digits,
    is_rounded,
)
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.type_inference.semantic.profiling import MAX_ABSOLUTE_QUANTILE

SPACED_POINT_COUNT = 128  # quantization points evenly spaced by rank, and as many by magnitude
MAX_POINT_COUNT = 1 << 16  # cap on the repeated values that become quantization points
# Entry i is the fraction of rows that must be rounded to i decimals to infer that precision.
MIN_ROUNDED_FRACTIONS = (0.95, 0.95, 0.95, 0.999, 0.999)
DEFAULT_QUANTILE_LEVELS = np.linspace(0.005, 0.995, 199)


class Histogram(NamedTuple):
    quantity: Quantity
    values: FloatArray
    """The sorted distinct values, without NaN or magnitudes above MAX_ABSOLUTE_QUANTILE."""
    counts: IntArray

    @classmethod
    def from_rows(cls, quantity: Quantity, rows: EncodedRows) -> "Histogram":
        values = quantity.compute_values(rows)
        values = values[np.abs(values) <= MAX_ABSOLUTE_QUANTILE]
        return cls(quantity, *np.unique(values, return_counts=True))

    @property
    def row_count(self) -> int:
        return int(self.counts.sum())

    def compute_quantiles(self, levels: FloatArray = DEFAULT_QUANTILE_LEVELS) -> FloatArray:
        return compute_weighted_quantiles(self.values, self.counts, levels)

    def build_quantized_variable(self) -> QuantizedVariable:
        """Use the repeated values as quantization points, plus spaced points for the rest."""
        magnitudes = np.arcsinh(self.values / self.estimate_linear_threshold())
        magnitude_grid = np.linspace(magnitudes[0], magnitudes[-1], SPACED_POINT_COUNT)
        by_magnitude = self.values.take(np.searchsorted(magnitudes, magnitude_grid), mode="clip")
        by_rank = self.compute_quantiles(np.linspace(0, 1, SPACED_POINT_COUNT))
        spaced_points = _round_long_values(np.union1d(by_rank, by_magnitude))
        count_threshold = 0 if len(self.values) <= 2 * SPACED_POINT_COUNT else 1
        if len(self.values) > MAX_POINT_COUNT:
            count_threshold = np.sort(self.counts)[-MAX_POINT_COUNT]
        frequent_values = self.values[self.counts > count_threshold]
        return QuantizedVariable(self.quantity, np.union1d(spaced_points, frequent_values))

    def build_binned_variable(self, bin_count: int, *, is_integer: bool = False) -> BinnedVariable:
        """Build equal-frequency bins. A value frequent enough to fill a bin gets a separate one."""
        edges = self.values
        if len(edges) > bin_count:
            edges = self.compute_quantiles(np.arange(1, bin_count) / bin_count)
            repeated_edges = edges[1:][np.diff(edges) == 0]
            successor_indices = np.searchsorted(self.values, repeated_edges, "right")
            edges = np.append(edges, self.values.take(successor_indices, mode="clip"))
        edges = np.unique(np.ceil(edges) if is_integer else _round_long_values(np.unique(edges)))
        return BinnedVariable(self.quantity, edges[edges > self.values[0]], is_integer)

    def estimate_linear_threshold(self) -> float:
        """Return the magnitude at which the arcsinh scale turns from linear to logarithmic.

        It is the 5th percentile of the nonzero magnitudes, divided by 10 unless zeros are common.
        """
        magnitudes = np.sort(np.abs(self.compute_quantiles()))
        if not magnitudes[-1]:
            return 1
        nonzero_magnitudes = magnitudes[magnitudes > 0]
        low_percentile = float(nonzero_magnitudes[len(nonzero_magnitudes) // 20])
        threshold = max(low_percentile, 1 / MAX_ABSOLUTE_QUANTILE)
        return threshold / 10 if magnitudes[1] else threshold

    def infer_decimal_count(self) -> int | None:
        """Return the fewest decimals that represent nearly all rows, or None if over four."""
        for decimal_count, min_fraction in enumerate(MIN_ROUNDED_FRACTIONS):
            rounded_count = self.counts[is_rounded(self.values, decimal_count)].sum()
            if rounded_count >= min_fraction * self.row_count:
                return decimal_count
        return None


def compute_weighted_quantiles(
    sorted_values: FloatArray, counts: IntArray, levels: FloatArray | float
) -> FloatArray:
    cumulative_counts = np.cumsum(counts)
    indices = np.searchsorted(cumulative_counts, levels * cumulative_counts[-1])
    return np.asarray(sorted_values[indices])


def _round_long_values(sorted_values: FloatArray) -> FloatArray:
    """Round the values that have many digits to two significant digits of the local spacing."""
    with np.errstate(all="ignore"):
        spacings = np.gradient(sorted_values) if len(sorted_values) > 1 else np.abs(sorted_values)
        decimal_counts = np.nan_to_num(1 - np.floor(np.log10(spacings))).clip(-300, 300).astype(int)
    pairs = zip(sorted_values.tolist(), decimal_counts.tolist(), strict=True)
    return np.array(
        [value if has_few_digits(value) else round(value, decimals) for value, decimals in pairs]
    )
