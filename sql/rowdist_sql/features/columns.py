"""A source column as a fit read it, and the transforms that derive features from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from rowdist_sql.features.operands import DuckDBOperands, SqlOperands
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES, Field, FieldType, ParseFormat

# The weight of a transform that marks only a few cells. Its feature is nearly constant, so
# normalization scales it up several times.
INDICATOR_WEIGHT = 0.25


class ExclusionReason(StrEnum):
    """Why a fit does not use a column. The values are saved, and shown in `Metric.left_out`."""

    EXCLUDED = "excluded"
    KEY = "key"
    IDENTIFIER = "identifier"
    TEXT_LIMIT = "too much text"
    NESTED = "nested"
    BINARY = "binary"


# The reasons which imply that nearly every row has a distinct value.
UNIQUE_COLUMN_REASONS = (
    ExclusionReason.KEY,
    ExclusionReason.IDENTIFIER,
    ExclusionReason.TEXT_LIMIT,
)


@dataclass(frozen=True)
class Column:
    """How a fit read one source column, so that later tables are read in the same way."""

    name: str
    type: FieldType | None
    """None if every cell was missing."""
    parse_format: ParseFormat
    sentinels: tuple[float, ...]
    """The numbers that stand for a missing value. Dates are in seconds since 1970."""
    description: str
    """For display only: what the summary adds to the description of the primary feature."""
    option: str | None
    """The option of `fit` that named it, or "". None if its saved file did not record that."""
    is_stored_as_text: bool = False
    """Whether a frame or database stored its numbers or dates in a text column."""
    has_non_iso_dates: bool = False
    """Whether that text had dates or times in a notation other than ISO 8601."""


@dataclass(frozen=True)
class FeatureTransform:
    """A function from a column's cell to a feature's value. This base class is the identity.

    A subclass overrides `build_sql`, which serves fitting, scoring and `to_sql` alike.
    """

    name: ClassVar[str] = "cell"
    """Shown in summaries, and hashed to order the features: changing it changes results."""
    output_type: ClassVar[FieldType | None] = None
    """The type of the feature's values, or None for the column's type."""
    preserves_value: ClassVar[bool] = True
    """Whether the feature's values are the column's, so that they can be shown as the cell."""
    weight: ClassVar[float] = 1
    """The feature's weight, relative to a whole column."""
    is_date_derived: ClassVar[bool] = False
    """The calendar alone correlates such features, so they do not count as mutual predictors."""
    period: ClassVar[int] = 0
    """The number of values if they are cyclic integers, and otherwise 0."""

    def build_sql(self, operands: SqlOperands) -> str:
        """Return SQL for the feature's value: text, or a double with times in seconds."""
        return operands.value

    def build_field(self, sql: str, source: Field) -> Field:
        """Return the field that describes the DuckDB expression `sql` from `build_sql`."""
        field_type = self.output_type or source.type
        if field_type in QUANTITATIVE_TYPES:
            return Field.from_number_sql(sql, field_type)
        return Field(sql, field_type)

    def derive_field(self, source: Field, fields: Mapping[str, Field]) -> Field:
        """Return the feature's field, given its column's `source` and all columns' `fields`."""
        sql = self.build_sql(DuckDBOperands(source, fields))
        return source if sql == source.sql else self.build_field(sql, source)

    def format_value(self, value: object) -> object:
        """Return a value of the feature in the form that follows "<column> is" in a sentence."""
        return value
