"""The options of `fit` that select columns and declare their types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rowdist_sql.aggregation.statistics import ColumnStatistics
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.features.columns import ExclusionReason
from rowdist_sql.readers.dataframes import to_category_texts
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES, Field, ParseFormat
from rowdist_sql.schema.table import Table


@dataclass(frozen=True)
class ColumnOptions:
    """The column options of `fit`. A column that they name is not excluded automatically."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ordinal: Mapping[str, Sequence[object]] = field(default_factory=dict)

    @property
    def declared_columns(self) -> list[str]:
        """The columns with a declared type, once per declaration."""
        return [*self.categorical, *self.numeric, *self.ordinal]

    @property
    def named_columns(self) -> set[str]:
        """The columns that any option but `exclude` names."""
        return {*self.declared_columns, *(self.columns or ())}

    def get_option(self, name: str) -> str:
        """Return the most specific option that names the column, or "" if none does."""
        options = ("ordinal", "numeric", "categorical", "columns")
        return next((option for option in options if name in (getattr(self, option) or ())), "")

    def validate_columns(self, table: Table) -> None:
        """Raise a RowdistError if a named column is not in `table`, or has two declared types."""
        for name in [*self.named_columns, *self.exclude]:
            table.get_field(name)
        declared = self.declared_columns
        if duplicates := {name for name in declared if declared.count(name) > 1}:
            raise RowdistError(
                f"Column {format_names(sorted(duplicates))} is given two kinds. "
                "Name it in only one of categorical, numeric and ordinal."
            )

    def find_excluded_columns(self, table: Table) -> dict[str, ExclusionReason]:
        """Return the reason for each column that is excluded regardless of its cells."""
        reasons = {}
        named_columns = self.named_columns
        for name, source in table.fields.items():
            if name in self.exclude or (self.columns is not None and name not in self.columns):
                reasons[name] = ExclusionReason.EXCLUDED
            elif name in named_columns:
                continue
            elif name in table.key:
                reasons[name] = ExclusionReason.KEY
            elif source.type == "nested":
                reasons[name] = ExclusionReason.NESTED
            elif source.type == "binary":
                reasons[name] = ExclusionReason.BINARY
        return reasons

    def apply_declared_type(self, name: str, source: Field, statistics: ColumnStatistics) -> Field:
        """Return `source` with any declared type, or raise if its type is still ambiguous."""
        if name in self.numeric:
            if source.type not in QUANTITATIVE_TYPES:
                source = _cast_to_number(name, source, statistics)
            source = replace(source, is_categorical=False, category_order=())
        elif name in self.categorical or name in self.ordinal:
            if source.parse_as and source.error_message:
                source = source.parse_as("text", ParseFormat())
            order = to_category_texts(list(self.ordinal.get(name, ())), source.type)
            source = replace(source, is_categorical=True, category_order=order)
        if source.error_message:
            raise RowdistError(source.error_message)
        return source


def _cast_to_number(name: str, source: Field, statistics: ColumnStatistics) -> Field:
    if source.parse_as:
        return source.parse_as("number", ParseFormat())
    non_numeric_value = statistics.find_non_numeric_value(name, source)
    if non_numeric_value is not None:
        raise RowdistError(
            f"Column {name!r} cannot be numeric: it holds {non_numeric_value!r}. "
            "Correct that, or leave the column categorical."
        )
    return Field(f"try_cast({source.sql} AS DOUBLE)", "number", is_inexact=True)
