"""Relations between a row's cells, as quantities that are 1 where they hold and 0 elsewhere."""

from dataclasses import dataclass

import numpy as np

from rowdist.conditional.quantities import Quantity
from rowdist_sql.arrays import BoolArray, FloatArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

RELATIVE_TOLERANCE = 3e-7  # covers the storage of a few terms as float32
MAX_FLOAT_ERROR = 0.004  # a larger difference is never attributed to storage as float32
FLOAT64_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Equation(Quantity):
    """Whether the cell, the *result*, equals `factor` times a sum or a product of other cells."""

    is_product: bool
    positive_term_indices: tuple[int, ...]
    """The features that are added or multiplied."""
    negative_term_indices: tuple[int, ...] = ()
    """The features that are subtracted, or divided by."""
    factor: float = 1
    """For a mean, the reciprocal of the number of terms. For a product, a power of ten."""
    tolerance: float = 0
    """The largest absolute difference that rounding explains."""

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.feature_index, *self.positive_term_indices, *self.negative_term_indices

    def compute_values(self, rows: EncodedRows) -> FloatArray:
        results, predictions = rows.cells[:, self.feature_index], self.predict_results(rows.cells)
        is_defined = ~np.isnan(results) & np.isfinite(predictions)
        return np.where(is_defined, is_close(results, predictions, self.tolerance), np.nan)

    def predict_results(self, cells: FloatArray) -> FloatArray:
        """Evaluate the right-hand side on `cells`, of shape (rows, features)."""
        combine, invert = (np.multiply, np.divide) if self.is_product else (np.add, np.subtract)
        predictions = np.full(len(cells), float(self.is_product))
        with np.errstate(all="ignore"):
            for i in self.positive_term_indices:
                combine(predictions, cells[:, i], out=predictions)
            for i in self.negative_term_indices:
                invert(predictions, cells[:, i], out=predictions)
            return np.asarray(self.factor * predictions)

    def solve_for_column(self, feature_index: int, cells: FloatArray) -> FloatArray:
        """Return for each row the cell of `feature_index` that satisfies the equation, or NaN."""
        if feature_index == self.feature_index:
            return self.predict_results(cells)
        neutral_cells = cells.copy()
        neutral_cells[:, feature_index] = self.is_product
        results, others = cells[:, self.feature_index], self.predict_results(neutral_cells)
        sign = 1 if feature_index in self.positive_term_indices else -1
        with np.errstate(all="ignore"):
            if self.is_product:
                solutions = (results / others) ** sign
            else:
                solutions = sign * (results - others) / self.factor
        return np.where(np.isfinite(solutions), solutions, np.nan)

    def format_name(self, encoder: TableEncoder) -> str:
        operator, inverse_operator = (" * ", " / ") if self.is_product else (" + ", " - ")
        names = [feature.name for feature in encoder.features]
        expression = operator.join(names[i] for i in self.positive_term_indices)
        expression += "".join(inverse_operator + names[i] for i in self.negative_term_indices)
        if self.factor > 1:
            expression += f" * {self.factor:g}"
        elif self.factor < 1:
            expression = expression if self.is_product else f"({expression})"
            expression += f" / {1 / self.factor:g}"
        suffix = f" to within {self.tolerance:g}" if self.tolerance else ""
        return f"{names[self.feature_index]} = {expression}{suffix}"


@dataclass(frozen=True)
class Inequality(Quantity):
    """Whether the cell is at least the cell of `lower_index`."""

    lower_index: int

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.feature_index, self.lower_index

    def compute_values(self, rows: EncodedRows) -> FloatArray:
        return np.asarray(np.heaviside(self.compute_gaps(rows.cells), 1))

    def compute_gaps(self, cells: FloatArray) -> FloatArray:
        """Return the upper cell minus the lower one for each row of `cells`."""
        with np.errstate(all="ignore"):
            return cells[:, self.feature_index] - cells[:, self.lower_index]

    def compute_relative_gaps(self, cells: FloatArray) -> FloatArray:
        """Return each row's gap over the sum of its two magnitudes."""
        with np.errstate(all="ignore"):
            magnitudes = np.abs(cells[:, self.feature_index]) + np.abs(cells[:, self.lower_index])
            return np.asarray(self.compute_gaps(cells) / magnitudes)

    def format_name(self, encoder: TableEncoder, verb: str = "") -> str:
        upper, lower = (encoder.features[i] for i in self.feature_indices)
        comparison = "no less than" if upper.type == "number" else "no earlier than"
        return f"{upper.name}{verb} {comparison} {lower.name}"


def is_close(values: FloatArray, predictions: FloatArray, tolerance: float) -> BoolArray:
    """Return whether `values` are within `tolerance` of `predictions`, up to float error."""
    with np.errstate(all="ignore"):
        magnitudes = np.minimum(np.abs(values), np.finfo(float).max)
        float_errors = np.minimum(RELATIVE_TOLERANCE * magnitudes, MAX_FLOAT_ERROR)
        float_errors += FLOAT64_RELATIVE_TOLERANCE * (magnitudes + tolerance)
        return np.asarray(np.abs(values - predictions) <= tolerance + float_errors)
