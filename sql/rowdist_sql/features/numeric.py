"""Numeric features: plain, skewed, increasing with time, or periodic over a day."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.base import Feature, UnseenValues, hash_unseen_value, to_python_value
from rowdist_sql.queries import quote_literal
from rowdist_sql.schema.fields import SECONDS_PER_DAY, Field

NAN_PAYLOAD_MASK = (1 << 51) - 1  # the mantissa bits that a quiet NaN leaves unused


@dataclass(frozen=True, eq=False, kw_only=True)
class NumericFeature(Feature):
    """A feature whose encoded cell is its number, with times in seconds, or NaN if missing.

    An unparseable cell is a NaN whose payload is a code for its text. Code that ignores the
    payload therefore treats the cell as missing.
    """

    semantic_type = "numeric"
    is_ordered = True

    @property
    def bin_count(self) -> int:
        range_count = len(self.bin_edges) + 1
        return range_count + 1 if self.missing_count else range_count

    @property
    def description(self) -> str:
        return self.semantic_type

    @staticmethod
    def get_cell_sql(source: Field) -> str:
        return source.number_sql

    def build_bin_sql(self, cell: str) -> str:
        search_sql = _build_binary_search_sql(cell, self.bin_edges)
        if not self.missing_count:
            return search_sql
        return f"if({cell} IS NULL, {self.bin_count - 1}, {search_sql})"

    def compute_bin_indices(self, cells: pa.Array) -> IntArray:
        numbers = self.encode_cells(cells, {})
        range_indices = np.searchsorted(self.bin_edges, numbers)
        return np.where(np.isnan(numbers), self.bin_count - 1, range_indices)

    def encode_cells(self, cells: pa.Array, unseen: UnseenValues) -> FloatArray:
        return np.asarray(cells.to_numpy(zero_copy_only=False))

    def _decode_value(self, cell: float, unseen: UnseenValues) -> object:
        if np.isnan(cell):
            code = extract_unparseable_codes(np.array([cell]))[0]
            return unseen.get(-float(code))
        return to_python_value(self.type, float(cell))

    def list_representative_cells(self) -> FloatArray:
        """Return the distinct deciles, and NaN if the fit had missing cells."""
        deciles = np.unique(np.quantile(self.quantiles, np.linspace(0, 1, 11), method="nearest"))
        return np.append(deciles, np.nan) if self.missing_count else deciles

    def find_infrequent_cells(self, cells: FloatArray) -> FloatArray:
        return np.zeros(0)  # distances use the numbers themselves, not their bins

    def compute_frequencies(self, cells: FloatArray) -> FloatArray:
        """Return each number's smaller tail probability, which is 0 for an unparseable cell."""
        lower_counts = np.searchsorted(self.quantiles, cells, "right")
        upper_counts = len(self.quantiles) - np.searchsorted(self.quantiles, cells)
        tail_fractions = np.minimum(lower_counts, upper_counts) / len(self.quantiles)
        missing_fraction = self.missing_count / self.row_count
        nan_fractions = np.where(extract_unparseable_codes(cells), 0, missing_fraction)
        return np.where(np.isnan(cells), nan_fractions, tail_fractions)

    def compute_typical_cells(self, cells: FloatArray) -> FloatArray:
        """Return each group's lower median, or NaN (which sorts last) if most cells are missing."""
        present_counts = np.count_nonzero(~np.isnan(cells), axis=1)
        indices = np.where(2 * present_counts >= cells.shape[1], (present_counts - 1) // 2, -1)
        return cells[np.arange(len(cells)), indices]


@dataclass(frozen=True, eq=False, kw_only=True)
class SkewedFeature(NumericFeature):
    """Skewed numbers, which are compared on a logarithmic scale."""

    semantic_type = "amount"

    @property
    def description(self) -> str:
        return "numeric, skewed: compared by ratio"


@dataclass(frozen=True, eq=False, kw_only=True)
class TimelineFeature(NumericFeature):
    """Dates, or numbers that increase with time. The transform is a `TimelineTransform`."""

    semantic_type = "timeline"

    @property
    def description(self) -> str:
        return "numeric" if self.type == "number" else "date"


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeOfDayFeature(NumericFeature):
    """Seconds since midnight, which are compared on a circle."""

    semantic_type = "clock"

    @property
    def description(self) -> str:
        return "clock time, wrapping at midnight"

    def compute_frequencies(self, cells: FloatArray) -> FloatArray:
        """Return the fraction of the fitted times within an hour of each cell."""
        distances = compute_circular_distances(cells[:, None], self.quantiles, SECONDS_PER_DAY)
        neighbor_counts = np.count_nonzero(distances <= SECONDS_PER_DAY / 24, axis=1)
        fractions = neighbor_counts / len(self.quantiles)
        return np.where(np.isnan(cells), super().compute_frequencies(cells), fractions)

    def compute_typical_cells(self, cells: FloatArray) -> FloatArray:
        """Return each group's medoid, or NaN if most cells are missing."""
        distances = compute_circular_distances(
            cells[:, :, None], cells[:, None, :], SECONDS_PER_DAY
        )
        distance_sums = np.where(np.isnan(cells), np.inf, np.nansum(distances, axis=2))
        medoids = cells[np.arange(len(cells)), distance_sums.argmin(axis=1)]
        return np.where(np.isnan(super().compute_typical_cells(cells)), np.nan, medoids)


def compute_quantile_edges(quantiles: FloatArray, bin_count: int) -> FloatArray:
    """Return the edges of up to `bin_count` equal-frequency bins. Ties leave at least two bins."""
    edges = np.quantile(quantiles, np.arange(1, bin_count) / bin_count, method="inverted_cdf")
    below_maximum = quantiles[quantiles < quantiles[-1]]
    max_edge = below_maximum[-1] if len(below_maximum) else quantiles[0]
    return np.unique(np.minimum(edges, max_edge))


def compute_circular_distances(
    left: FloatArray, right: FloatArray | float, period: float
) -> FloatArray:
    """Return the shorter arc between coordinates on a circle of circumference `period`."""
    differences = left - right
    return np.abs(differences - period * np.rint(differences / period))


def encode_unparseable(texts: Sequence[str], unseen: UnseenValues) -> FloatArray:
    """Return a NaN with a nonzero payload for each of `texts`, and add them to `unseen`."""
    codes = np.array(
        [int(-hash_unseen_value(text)) & NAN_PAYLOAD_MASK | 1 for text in texts], np.int64
    )
    unseen.update(zip((-codes).astype(float).tolist(), texts, strict=True))
    return (np.array(np.nan).view(np.int64) | codes).view(float)


def extract_unparseable_codes(cells: FloatArray) -> IntArray:
    """Return the NaN payload of each unparseable cell, and 0 for every other cell."""
    payloads = np.asarray(cells, float).view(np.int64) & NAN_PAYLOAD_MASK
    return np.where(np.isnan(cells), payloads, 0)


def _build_binary_search_sql(cell: str, edges: FloatArray, first_bin: int = 0) -> str:
    """Return nested CASE expressions for `first_bin` plus the number of `edges` below `cell`."""
    if not len(edges):
        return str(first_bin)
    middle = len(edges) // 2
    lower = _build_binary_search_sql(cell, edges[:middle], first_bin)
    upper = _build_binary_search_sql(cell, edges[middle + 1 :], first_bin + middle + 1)
    return f"CASE WHEN {cell} <= {quote_literal(edges[middle])} THEN {lower} ELSE {upper} END"
