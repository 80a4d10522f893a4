"""Discrete variables: each maps a row to an integer code that can be counted.

Codes below FIRST_VALUE_CODE are reserved for unusable, missing and unseen values (see
kernels/group_counts.py).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np

from rowdist.conditional.quantities import Quantity
from rowdist.formatting.values import format_exact
from rowdist.kernels.group_counts import (
    FIRST_VALUE_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    UNUSABLE_CODE,
    quantize_numbers,
)
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray, StringArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.features.numeric import extract_unparseable_codes
from rowdist_sql.type_inference.semantic.sentinels import SentinelTransform

FALSE_CODE, TRUE_CODE = FIRST_VALUE_CODE, FIRST_VALUE_CODE + 1  # the codes of a boolean variable
FLOAT32_RELATIVE_ERROR = 2e-7  # of a value that was stored as float32 at some point
# Caps that tolerance, in units of the last decimal, so that a large amount's cents still count.
MAX_ROUNDING_ERROR = 1e-3


class Variable(ABC):
    """A discrete function of a row, used as the target or a predictor of a distribution."""

    @property
    @abstractmethod
    def feature_indices(self) -> tuple[int, ...]:
        """The features that the variable reads. The first is the one that it describes."""

    @property
    def code_count(self) -> int:
        """The exclusive upper bound of the codes. The default is that of a boolean variable."""
        return TRUE_CODE + 1

    @abstractmethod
    def encode_rows(self, encoder: TableEncoder, rows: EncodedRows) -> IntArray:
        """Return one code per row."""

    def decode_value(self, encoder: TableEncoder, code: int) -> Any:
        """Return the value that `code` represents, or None if it is not a single value."""
        return None

    def describe_code(self, encoder: TableEncoder, code: int) -> str:
        """Return the condition that `code` represents, such as "town Boaz"."""
        name = encoder.features[self.feature_indices[0]].name
        if code == MISSING_CODE:
            return f"no {name}"
        return f"{name} {format_exact(self.decode_value(encoder, code))}"


@dataclass(frozen=True, eq=False)
class CategoricalVariable(Variable):
    """A categorical feature, with one code per value."""

    feature_index: int
    values: tuple[str | None, ...]
    """The feature's vocabulary, then the counted table's values that the encoder never saw."""
    unseen_codes: FloatArray
    """The sorted, negative cell codes of those additional values."""

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return (self.feature_index,)

    @property
    def code_count(self) -> int:
        return FIRST_VALUE_CODE + len(self.values)

    @cached_property
    def texts(self) -> StringArray:
        """The text of each code; empty for the reserved codes and for None."""
        return np.array([*[""] * FIRST_VALUE_CODE, *(text or "" for text in self.values)], object)

    def encode_rows(self, encoder: TableEncoder, rows: EncodedRows) -> IntArray:
        cells = rows.cells[:, self.feature_index]
        codes = cells.astype(np.int64) + FIRST_VALUE_CODE
        unseen_rows = np.flatnonzero(cells < 0)
        if len(unseen_rows):
            offsets = np.searchsorted(self.unseen_codes, cells[unseen_rows])
            is_known = np.append(self.unseen_codes, 0)[offsets] == cells[unseen_rows]
            first_additional_code = self.code_count - len(self.unseen_codes)
            codes[unseen_rows] = np.where(is_known, first_additional_code + offsets, UNSEEN_CODE)
        return _encode_missing_cells(codes, encoder, rows, self.feature_index)

    def get_cell_texts(self, rows: EncodedRows, row_indices: IntArray) -> StringArray:
        """Return the text of the cell in each of `row_indices`, including unseen values."""
        cells = rows.cells[row_indices, self.feature_index]
        texts: StringArray = self.texts[FIRST_VALUE_CODE + cells.clip(0).astype(np.int64)]
        texts[cells < 0] = [rows.unseen[cell] or "" for cell in cells[cells < 0].tolist()]
        return texts

    def decode_value(self, encoder: TableEncoder, code: int) -> Any:
        # The text may be outside the feature's vocabulary, so it is decoded as an unseen value.
        text = self.values[code - FIRST_VALUE_CODE]
        return encoder.features[self.feature_index].decode_cell(-1, {-1: text})


@dataclass(frozen=True, eq=False)
class QuantizedVariable(Variable):
    """A quantity with one code per quantization point and per open interval around the points.

    Relative to FIRST_VALUE_CODE, code 2i + 1 is `points[i]` and code 2i is the interval below it.
    """

    quantity: Quantity
    points: FloatArray
    """The quantization points, sorted."""

    def __post_init__(self) -> None:
        # Kernels do no bounds checking, so a corrupt saved file must be rejected here.
        if not len(self.points):
            raise ValueError("QuantizedVariable.points must not be empty")

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.quantity.feature_indices

    @property
    def code_count(self) -> int:
        return FIRST_VALUE_CODE + 2 * len(self.points) + 1

    def encode_rows(self, encoder: TableEncoder, rows: EncodedRows) -> IntArray:
        values = np.array(self.quantity.compute_values(rows))
        codes = quantize_numbers(values, self.points)
        return _encode_undefined_values(codes, values, encoder, rows, self.feature_indices)

    def find_enclosing_points(self, code: int) -> tuple[int, int]:
        """Return the indices of the nearest points at or below, and at or above, `code`.

        Points with many digits are skipped where possible, since the result is shown to users.
        """
        lower_index = max((code - FIRST_VALUE_CODE - 1) // 2, 0)
        upper_index = min((code - FIRST_VALUE_CODE) // 2, len(self.points) - 1)
        downward, upward = range(lower_index, -1, -1), range(upper_index, len(self.points))
        return (
            next((i for i in downward if has_few_digits(self.points[i])), lower_index),
            next((i for i in upward if has_few_digits(self.points[i])), upper_index),
        )

    def get_point_code(self, point_index: Any) -> Any:
        """Return the code of `point_index`, which is an integer or an array of integers."""
        return FIRST_VALUE_CODE + 2 * point_index + 1

    def is_point_code(self, code: int) -> bool:
        return code > FIRST_VALUE_CODE and (code - FIRST_VALUE_CODE) % 2 == 1

    def decode_value(self, encoder: TableEncoder, code: int) -> Any:
        point_index, is_point = divmod(code - FIRST_VALUE_CODE, 2)
        return self.quantity.decode_value(encoder, self.points[point_index]) if is_point else None

    def describe_code(self, encoder: TableEncoder, code: int) -> str:
        point_index, is_point = divmod(code - FIRST_VALUE_CODE, 2)
        if is_point or code == MISSING_CODE:
            return super().describe_code(encoder, code)
        # Each slice has one point, or none for an unbounded interval.
        lower, upper = self.points[:point_index][-1:], self.points[point_index:][:1]
        bounds = [f"over {self.quantity.format_bound(encoder, point, 1)}" for point in lower]
        bounds += [f"under {self.quantity.format_bound(encoder, point, -1)}" for point in upper]
        return f"{self.quantity.format_name(encoder)} {' but '.join(bounds)}"


@dataclass(frozen=True, eq=False)
class BinnedVariable(Variable):
    """A quantity in a few bins, each of which includes its lower edge."""

    quantity: Quantity
    edges: FloatArray
    """The sorted interior edges. The first and last bins are unbounded."""
    is_integer: bool
    """Whether the bins hold integers only, so that any other value is unusable."""

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.quantity.feature_indices

    @property
    def code_count(self) -> int:
        return FIRST_VALUE_CODE + len(self.edges) + 1

    def encode_rows(self, encoder: TableEncoder, rows: EncodedRows) -> IntArray:
        values = np.ascontiguousarray(self.quantity.compute_values(rows))
        if self.is_integer:
            values = np.where(values == np.floor(values), values, np.nan)
        bin_indices = np.zeros(len(rows), np.int8)
        for edge in self.edges:  # faster than binary search for so few edges
            bin_indices += values >= edge
        codes = FIRST_VALUE_CODE + bin_indices.astype(np.int64)
        return _encode_undefined_values(codes, values, encoder, rows, self.feature_indices)

    def describe_code(self, encoder: TableEncoder, code: int) -> str:
        if code == MISSING_CODE:
            return super().describe_code(encoder, code)
        bin_index = code - FIRST_VALUE_CODE
        # Each slice has one edge, or none for an unbounded bin.
        lower, upper = self.edges[:bin_index][-1:], self.edges[bin_index:][:1]
        if self.is_integer and len(lower) and len(upper):
            return self.quantity.format_range(encoder, lower[0], upper[0] - 1)
        bounds = [f"at least {self.quantity.format_bound(encoder, edge, -1)}" for edge in lower]
        bounds += [f"under {self.quantity.format_bound(encoder, edge, -1)}" for edge in upper]
        return f"{self.quantity.format_name(encoder)} {' but '.join(bounds)}"


@dataclass(frozen=True, eq=False)
class PresenceVariable(Variable):
    """Whether a cell has a usable value: not missing, not a sentinel and not unparseable."""

    feature_index: int

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return (self.feature_index,)

    def encode_rows(self, encoder: TableEncoder, rows: EncodedRows) -> IntArray:
        return np.where(has_no_value(encoder, rows, self.feature_index), FALSE_CODE, TRUE_CODE)


@dataclass(frozen=True, eq=False)
class PrecisionVariable(Variable):
    """Whether a number has at most `decimal_count` decimals."""

    feature_index: int
    decimal_count: int

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return (self.feature_index,)

    def encode_rows(self, encoder: TableEncoder, rows: EncodedRows) -> IntArray:
        cells = rows.cells[:, self.feature_index]
        codes = FALSE_CODE + is_rounded(cells, self.decimal_count)
        return np.where(np.isfinite(cells), codes, UNUSABLE_CODE)


def has_few_digits(value: float) -> bool:
    """Return whether 12 significant digits represent `value` exactly."""
    return float(f"{value:.12g}") == value


def is_rounded(values: FloatArray, decimal_count: int) -> BoolArray:
    """Return whether each value has at most `decimal_count` decimals, up to float32 error."""
    with np.errstate(all="ignore"):
        rounded = np.round(values, decimal_count)
        tolerance = np.minimum(
            FLOAT32_RELATIVE_ERROR * np.abs(values), MAX_ROUNDING_ERROR / 10**decimal_count
        )
        was_float32 = rounded.astype(np.float32) == values
        return np.asarray((np.abs(values - rounded) <= tolerance) | was_float32)


def has_no_value(encoder: TableEncoder, rows: EncodedRows, feature_index: int) -> BoolArray:
    return encoder.features[feature_index].is_missing(rows.cells[:, feature_index])


def is_unusable_value(
    encoder: TableEncoder,
    rows: EncodedRows,
    feature_index: int,
    row_indices: IntArray | EllipsisType = ...,
) -> BoolArray:
    """Return whether each cell holds a sentinel or unparseable text, rather than being empty."""
    is_unusable = extract_unparseable_codes(rows.cells[row_indices, feature_index]) > 0
    for derived_index in encoder.feature_ranges[encoder.get_column_index(feature_index)][1:]:
        derived_feature = encoder.features[derived_index]
        if derived_feature.transform.preserves_value and derived_feature.values:
            is_unusable |= ~derived_feature.is_missing(rows.cells[row_indices, derived_index])
    return is_unusable


def is_sentinel_value(encoder: TableEncoder, rows: EncodedRows, feature_index: int) -> BoolArray:
    """Return whether each cell holds one of its column's sentinels."""
    for derived_index in encoder.feature_ranges[encoder.get_column_index(feature_index)]:
        if isinstance(encoder.features[derived_index].transform, SentinelTransform):
            return ~has_no_value(encoder, rows, derived_index)
    return np.zeros(len(rows), bool)


def describe_predictors(encoder: TableEncoder, predictors: list[Variable]) -> str:
    """Return the names of the columns that `predictors` read, such as "town and year"."""
    names = (encoder.features[i].name for variable in predictors for i in variable.feature_indices)
    *leading_names, last_name = dict.fromkeys(names)
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name


def _encode_missing_cells(
    codes: IntArray, encoder: TableEncoder, rows: EncodedRows, feature_index: int
) -> IntArray:
    """Set `codes` to MISSING_CODE or UNUSABLE_CODE where the feature has no value."""
    row_indices = np.flatnonzero(has_no_value(encoder, rows, feature_index))
    if len(row_indices):
        is_unusable = is_unusable_value(encoder, rows, feature_index, row_indices)
        codes[row_indices] = np.where(is_unusable, UNUSABLE_CODE, MISSING_CODE)
    return codes


def _encode_undefined_values(
    codes: IntArray,
    values: FloatArray,
    encoder: TableEncoder,
    rows: EncodedRows,
    feature_indices: tuple[int, ...],
) -> IntArray:
    """Return `codes`, which may be modified, with a reserved code where `values` is NaN.

    It is MISSING_CODE for an empty cell of a single-feature quantity, and otherwise UNUSABLE_CODE.
    """
    is_undefined = np.isnan(values)
    if not is_undefined.any():
        return codes
    codes[is_undefined] = UNUSABLE_CODE
    if len(feature_indices) == 1:
        return _encode_missing_cells(codes, encoder, rows, feature_indices[0])
    return codes
