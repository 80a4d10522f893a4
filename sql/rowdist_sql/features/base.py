"""The abstract `Feature`, and the conversions that all feature types share."""

import datetime as dt
import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.schema.fields import MAX_EPOCH_SECONDS, MIN_EPOCH_SECONDS, Field, FieldType

UnseenValues = dict[float, str | None]
"""The text of each value that the fit never saw, by its negative code."""

MIN_IDENTIFIER_ROW_COUNT = 50  # fewer rows may all be distinct by chance
MAX_ROWS_PER_IDENTIFIER = 5  # rows that may share one identifier, such as an order's lines


@dataclass(frozen=True, eq=False, kw_only=True)
class Feature(ABC):
    """One transform of one column, with its marginal distribution in the fitted table.

    An encoded cell is one float. For counting, cells are grouped into `bin_count` bins.
    """

    semantic_type: ClassVar[str]
    """Shown in summaries, and hashed to order the columns: changing it changes results."""
    is_ordered: ClassVar[bool]
    """Whether it has `quantiles` and `bin_edges`. Missing cells then have the last bin."""

    name: str
    """The name of the source column."""
    transform: FeatureTransform
    type: FieldType
    row_count: int
    missing_count: int
    column_rank: int = 0
    """The column's rank in the canonical order of `aggregation.column_order`."""

    quantiles: FloatArray = field(default_factory=lambda: np.zeros(0))
    """Evenly spaced order statistics of the finite cells, from the minimum to the maximum."""
    bin_edges: FloatArray = field(default_factory=lambda: np.zeros(0))
    """The inner boundaries of the bins. A number on a boundary is in the lower bin."""
    values: tuple[str | None, ...] = ()
    """The categories as text, by descending count or in declared order. None is missing."""
    counts: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The row count of each of `values`."""
    frequent_count: int = 0
    """The number of leading `values` that have one bin each. The others share one bin."""

    @property
    def has_infrequent_bin(self) -> bool:
        return len(self.values) > self.frequent_count

    @cached_property
    def repeated_value_count(self) -> int:
        """The number of categories that occur in more than one row."""
        return int(np.count_nonzero(self.counts > 1))

    @cached_property
    def is_identifier_like(self) -> bool:
        """Whether most present cells hold a category that only a few rows share."""
        rare_row_count = self.counts[self.counts <= MAX_ROWS_PER_IDENTIFIER].sum()
        present_count = self.row_count - self.missing_count
        return bool(
            rare_row_count >= MIN_IDENTIFIER_ROW_COUNT and 2 * rare_row_count > present_count
        )

    @cached_property
    def missing_code(self) -> float:
        """The encoding of a missing cell."""
        if not self.values:
            return np.nan
        return self.values.index(None) if self.missing_count else hash_unseen_value(None)

    def is_missing(self, cells: FloatArray) -> BoolArray:
        return np.asarray(np.isnan(cells) | (cells == self.missing_code))

    @property
    def missing_bin_mask(self) -> BoolArray:
        """Shape (bin_count,): true for the bin, if any, that holds only missing cells."""
        if not self.values:
            return np.arange(self.bin_count) > len(self.bin_edges)
        bin_values = enumerate(self.values[: self.bin_count])
        return np.array([i < self.frequent_count and value is None for i, value in bin_values])

    @property
    def sort_key(self) -> tuple[int, str, str]:
        """The order of summation, which makes rounding independent of the table's column order."""
        transform_name = "" if self.transform == FeatureTransform() else self.transform.name
        return self.column_rank, self.name, transform_name

    @property
    @abstractmethod
    def bin_count(self) -> int: ...

    @property
    @abstractmethod
    def description(self) -> str:
        """The feature type as the summary shows it."""

    @staticmethod
    @abstractmethod
    def get_cell_sql(source: Field) -> str:
        """Return the SQL that selects `source` in the form that this feature type encodes."""

    @abstractmethod
    def build_bin_sql(self, cell: str) -> str:
        """Return SQL for the bin index of `cell`, an expression from `get_cell_sql`."""

    @abstractmethod
    def compute_bin_indices(self, cells: pa.Array) -> IntArray:
        """Return what `build_bin_sql` would, for `cells` that `get_cell_sql` selected."""

    @abstractmethod
    def encode_cells(self, cells: pa.Array, unseen: UnseenValues) -> FloatArray:
        """Encode `cells` that `get_cell_sql` selected, and add any new categories to `unseen`."""

    @abstractmethod
    def _decode_value(self, cell: float, unseen: UnseenValues) -> object: ...

    def decode_cell(self, cell: float, unseen: UnseenValues | None = None) -> Any:
        """Return an encoded cell as a value for display, or None if it is missing."""
        value = self._decode_value(cell, unseen or {})
        return None if value is None else self.transform.format_value(value)

    def decode_texts(
        self, cells: FloatArray, unseen: UnseenValues | None = None
    ) -> list[str | None]:
        """Return the text of each encoded cell of a categorical feature."""
        unseen = unseen or {}
        return [
            self.values[int(code)] if code >= 0 else unseen.get(code) for code in cells.tolist()
        ]

    @abstractmethod
    def list_representative_cells(self) -> FloatArray:
        """Return encoded cells that cover the feature's fitted values."""

    @abstractmethod
    def find_infrequent_cells(self, cells: FloatArray) -> FloatArray:
        """Return the distinct categories among `cells` that their bin index does not identify."""

    @abstractmethod
    def compute_frequencies(self, cells: FloatArray) -> FloatArray:
        """Return, for each cell, the fraction of the fitted rows with a similar value."""

    @abstractmethod
    def compute_typical_cells(self, cells: FloatArray) -> FloatArray:
        """Reduce `cells` (groups, members), sorted within each group, to one cell per group."""


def hash_unseen_value(text: str | None) -> float:
    """Return the negative code of an unseen category, which is -1 for a missing one.

    The code is equal in every process. It has 52 bits, so a float holds it exactly.
    """
    if text is None:
        return -1.0
    hash_bytes = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return -2.0 - (int.from_bytes(hash_bytes) >> 12)


def to_python_value(field_type: FieldType, number: float) -> object:
    """Convert `number` to `field_type`. A time outside the years 1 to 9999 stays a number."""
    # The extra second admits the last microsecond of 9999, which a double rounds up.
    is_valid_time = MIN_EPOCH_SECONDS <= number <= MAX_EPOCH_SECONDS + 1
    if field_type == "number" or not is_valid_time:
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    duration = dt.timedelta(seconds=min(number, MAX_EPOCH_SECONDS))
    if field_type == "interval":
        return duration
    timestamp = pd.Timestamp(dt.datetime(1970, 1, 1) + duration)
    if field_type == "timestamp":
        return timestamp
    return timestamp.date() if field_type == "date" else timestamp.time()
