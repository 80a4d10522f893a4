"""Numeric functions of a row: a single cell, or the residual of a sum or product of cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rowdist.formatting.values import format_exact
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.schema.fields import SECONDS_PER_DAY

TIME_UNIT_NAMES = {SECONDS_PER_DAY: "days", 3600: "hours", 60: "minutes", 1: "seconds"}
ROUNDING_TOLERANCE_STEPS = 50  # in units of a formula's last decimal


@dataclass(frozen=True)
class Quantity:
    """The value of one numeric feature. Subclasses derive other values from it."""

    feature_index: int

    @property
    def feature_indices(self) -> tuple[int, ...]:
        """The features that the quantity reads, with `feature_index` first."""
        return (self.feature_index,)

    def compute_values(self, rows: EncodedRows) -> FloatArray:
        """Return one value per row, or NaN where the quantity is undefined."""
        return rows.cells[:, self.feature_index]

    def format_name(self, encoder: TableEncoder) -> str:
        return encoder.features[self.feature_index].name

    def format_subject(self, encoder: TableEncoder) -> str:
        """Return the name as the subject of a rule, with any condition on the rows it covers."""
        return self.format_name(encoder)

    def format_range(self, encoder: TableEncoder, lower_bound: float, upper_bound: float) -> str:
        """Return a phrase such as "age from 30 to 45", or "age 30" if the bounds are equal."""
        name = self.format_name(encoder)
        lower_text = self.format_bound(encoder, lower_bound, -1)
        upper_text = self.format_bound(encoder, upper_bound, 1)
        if lower_text != upper_text:
            return f"{name} from {lower_text} to {upper_text}"
        separator = " = " if len(self.feature_indices) > 1 else " "
        return f"{name}{separator}{lower_text}"

    def format_bound(self, encoder: TableEncoder, value: float, side: int) -> str:
        """Format `value` as a lower bound (`side` -1), an upper bound (1) or a point (0)."""
        return format_exact(self.decode_value(encoder, value))

    def decode_value(self, encoder: TableEncoder, cell: float) -> Any:
        return encoder.features[self.feature_index].decode_cell(cell)

    def solve_for_cell(
        self, expected_value: float, interval_width: float, cells: FloatArray
    ) -> float:
        """Return the cell for which the quantity equals `expected_value` in the row `cells`.

        Return NaN if `interval_width`, that of the expected range, is too large to imply one cell.
        """
        return np.nan if interval_width else expected_value

    def compute_rounding_error(self, cells: FloatArray, decimal_count: int) -> FloatArray | float:
        """Return the error due to rounding the cell to `decimal_count`; relative for a product."""
        return 0


@dataclass(frozen=True)
class NonModalQuantity(Quantity):
    """The cell's value, undefined where it equals the column's dominant value `mode`."""

    mode: float

    def compute_values(self, rows: EncodedRows) -> FloatArray:
        cells = super().compute_values(rows)
        return np.where(cells == self.mode, np.nan, cells)

    def format_subject(self, encoder: TableEncoder) -> str:
        return f"{self.format_name(encoder)}, unless {self.format_bound(encoder, self.mode, 0)},"


@dataclass(frozen=True)
class Formula(Quantity):
    """The cell minus a signed sum of other cells, or divided by a product of other cells."""

    is_product: bool
    positive_term_indices: tuple[int, ...]
    """The features that are added or multiplied to predict the cell."""
    negative_term_indices: tuple[int, ...]
    """The features that are subtracted, or divided by, to predict the cell."""
    unit_seconds: int = 0
    """For an interval between two dates, the seconds per unit. Otherwise 0."""
    decimal_count: int = 12
    """The number of decimals to which the result is rounded."""
    is_integer: bool = False
    """Whether the result is an integer without rounding."""

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.feature_index, *self.positive_term_indices, *self.negative_term_indices

    @property
    def tolerance(self) -> float:
        """The largest variation in the result that rounding alone explains."""
        if self.is_integer or self.unit_seconds:
            return 0
        return ROUNDING_TOLERANCE_STEPS * 10.0**-self.decimal_count

    def compute_values(self, rows: EncodedRows) -> FloatArray:
        with np.errstate(all="ignore"):
            cells = super().compute_values(rows)
            predictions = self._evaluate_terms(rows.cells)
            if self.is_product:
                residuals = cells / predictions
            else:
                residuals = (cells - predictions) / (self.unit_seconds or 1)
            rounded = np.round(residuals, self.decimal_count) + 0.0  # turns -0.0 into 0.0
            # Rounding overflows for a residual so large that it has no decimals.
            rounded = np.where(np.isfinite(rounded), rounded, residuals)
            return np.where(np.isfinite(residuals), rounded, np.nan)

    def format_name(self, encoder: TableEncoder) -> str:
        inverse_operator, operator = (" / ", " * ") if self.is_product else (" - ", " + ")
        name = super().format_name(encoder)
        for i in self.positive_term_indices:
            name += inverse_operator + encoder.features[i].name
        for i in self.negative_term_indices:
            name += operator + encoder.features[i].name
        return f"{name} ({TIME_UNIT_NAMES[self.unit_seconds]})" if self.unit_seconds else name

    def format_bound(self, encoder: TableEncoder, value: float, side: int) -> str:
        # Widen a bound by half a rounding step, so that it also holds for unrounded results.
        margin = 0 if self.is_integer else side * 10.0**-self.decimal_count / 2
        return format_exact(round(float(value) + margin, self.decimal_count + 1))

    def solve_for_cell(
        self, expected_value: float, interval_width: float, cells: FloatArray
    ) -> float:
        if interval_width > self.tolerance:
            return np.nan
        prediction = float(self._evaluate_terms(cells))
        if self.is_product:
            return expected_value * prediction
        return expected_value * (self.unit_seconds or 1) + prediction

    def compute_rounding_error(self, cells: FloatArray, decimal_count: int) -> FloatArray | float:
        if self.is_integer or not decimal_count:
            return 0
        step = 10.0**-decimal_count
        if self.is_product:
            return step / np.maximum(np.abs(cells[:, self.feature_index]), step)
        return step

    def solve_for_feature(self, feature_index: int) -> "Formula":
        """Return the same relation, rearranged to predict the term `feature_index`."""
        same_side = (self.feature_index, *self.negative_term_indices)
        opposite_side = self.positive_term_indices
        if feature_index not in same_side:
            same_side, opposite_side = opposite_side, same_side
        negative_terms = tuple(i for i in same_side if i != feature_index)
        return Formula(feature_index, self.is_product, opposite_side, negative_terms)

    def _evaluate_terms(self, cells: FloatArray) -> FloatArray:
        """Predict the cell from its terms. `cells` has shape (features,) or (rows, features)."""
        positive_terms = cells[..., list(self.positive_term_indices)]
        negative_terms = cells[..., list(self.negative_term_indices)]
        if self.is_product:
            return np.asarray(positive_terms.prod(axis=-1) / negative_terms.prod(axis=-1))
        return np.asarray(positive_terms.sum(axis=-1) - negative_terms.sum(axis=-1))
