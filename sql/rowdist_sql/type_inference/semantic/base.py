"""The input and the result of a type rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rowdist_sql.aggregation.statistics import ColumnStatistics, NumericRange
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import Feature
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES, Field, FieldType
from rowdist_sql.type_inference.semantic.column_options import ColumnOptions

# The fraction of a column's cells that must match a semantic type. The others may be errors.
MIN_CONFORMING_FRACTION = 0.99


@dataclass(frozen=True, eq=False)
class InferenceContext:
    """The fields, options and statistics of all columns in use. Statistics are queried lazily."""

    fields: Mapping[str, Field]
    options: ColumnOptions
    statistics: ColumnStatistics

    @cached_property
    def quantitative_fields(self) -> dict[str, Field]:
        """The numbers, dates and times that neither source nor user declared as categorical."""
        return {
            name: field
            for name, field in self.fields.items()
            if field.type in QUANTITATIVE_TYPES and not field.is_categorical
        }

    @cached_property
    def ranges(self) -> dict[str, NumericRange]:
        """The range of each quantitative column, over all rows."""
        ranges = self.statistics.compute_ranges(list(self.quantitative_fields.items()))
        return dict(zip(self.quantitative_fields, ranges, strict=True))

    def get_sample(self, name: str) -> FloatArray:
        """Return a quantitative column's sample, with NaN if missing. All samples are aligned."""
        return self._samples[name]

    def get_sorted_finite(self, name: str) -> FloatArray:
        """Return the finite numbers of `get_sample(name)` in ascending order."""
        return self._sorted_samples[name]

    def list_columns(self, *types: FieldType) -> list[str]:
        """Return the quantitative columns of `types`, except those that the user declared numeric.

        They are sorted by content, so that their names break no tie.
        """
        names = (name for name in self._sorted_names if self.fields[name].type in types)
        return [name for name in names if name not in self.options.numeric]

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(
            self.quantitative_fields,
            key=lambda name: (self.get_sorted_finite(name).tobytes(), name),
        )

    @cached_property
    def _sorted_samples(self) -> dict[str, FloatArray]:
        samples = self.statistics.sample_sorted_finite(list(self.quantitative_fields.items()))
        return dict(zip(self.quantitative_fields, samples, strict=True))

    @cached_property
    def _samples(self) -> dict[str, FloatArray]:
        samples = self.statistics.sample_numbers(list(self.quantitative_fields.items()))
        return dict(zip(self.quantitative_fields, samples, strict=True))


FeatureSpecs = list[tuple[type[Feature], FeatureTransform]]


class InferredType(NamedTuple):
    """The features that a rule derives from a column."""

    features: FeatureSpecs
    """The first is the primary feature. With none, the column is excluded as an identifier."""
    description: str = ""
    """For display only: what the summary adds to the description of the primary feature."""


IDENTIFIER_TYPE = InferredType([])

TypeRule = Callable[[str, InferenceContext], InferredType | None]
"""Given a column's name, returns its type, or None to defer to the next rule."""
