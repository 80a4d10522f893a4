"""The description of a source column: its type, and SQL for its cells as text or as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from duckdb.sqltypes import DuckDBPyType

from rowdist_sql.queries import quote_literal

FieldType = Literal[
    "text", "boolean", "number", "date", "timestamp", "time", "interval", "nested", "binary"
]

# The DuckDB type ids of each field type, separated by spaces. Any other id is text.
_DUCKDB_TYPES: dict[FieldType, str] = {
    "boolean": "boolean",
    "number": "tinyint smallint integer bigint hugeint utinyint usmallint uinteger ubigint "
    "uhugeint bignum float double decimal",
    "date": "date",
    "timestamp": "timestamp timestamp_s timestamp_ms timestamp_ns timestamptz_ns",
    "time": "time time_ns",
    "interval": "interval",
    "nested": "list array struct tuple map union variant",
    "binary": "blob bit geometry",
}
_FIELD_TYPES = {
    type_id: field_type
    for field_type, type_ids in _DUCKDB_TYPES.items()
    for type_id in type_ids.split()
}
# DuckDB's functions reject these types or overflow on them in nanoseconds, so they are cast first.
_TIMESTAMP_CASTS = {
    "timestamp_s": "TIMESTAMP",
    "timestamp_ms": "TIMESTAMP",
    "timestamptz_ns": "TIMESTAMPTZ",
}
# Sentinel for `Field.storage_type`: the values were stored with less precision than the source's.
ROUNDED_STORAGE_TYPE = "rounded"
# Sentinel for `Field.storage_type`: `sql` is already a DOUBLE, whatever the field's type.
_NUMBER_STORAGE_TYPE = "number_sql"
QUANTITATIVE_TYPES = ("number", "date", "timestamp", "time", "interval")
MIN_EPOCH_SECONDS = -62_135_596_800  # the start of year 1
MAX_EPOCH_SECONDS = 253_402_300_799  # the end of year 9999
SECONDS_PER_DAY = 86_400
SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
TRIMMED = "trimmed"
"""The `ParseFormat.convention` of a file's text: outer spaces are removed, and empty is NULL."""


@dataclass(frozen=True)
class ParseFormat:
    """The inferred format of a text column's values. An attribute is empty if undetermined."""

    convention: str = ""
    """The decimal separator; 'day' or 'month', whichever comes first in dates; or TRIMMED."""
    unit: str = ""
    """A percent or currency sign, or 'serial' if dates are written as spreadsheet serials."""
    max_year: int = 0
    """The latest year that a two-digit year denotes."""


@dataclass(frozen=True)
class Field:
    """A column of a table, described by SQL expressions over the table's relation."""

    sql: str
    """An expression for the cell, in its storage type."""
    type: FieldType
    is_inexact: bool = False
    """Whether a cell may be fractional, NaN or infinite."""
    storage_type: str = ""
    """The DuckDB type id of `sql`, if the source declares a type."""
    is_categorical: bool = False
    """Whether the source declares a category: a pandas Categorical, or a foreign key."""
    category_order: tuple[str, ...] = ()
    """The categories of an ordered Categorical, in order and as text."""
    time_zone: str = ""
    """For time-zone-aware cells, the name of the zone or an offset such as '-08:00'."""
    raw_text_sql: str = ""
    """For a cell that was parsed from text, an expression for that text."""
    parse_format: ParseFormat = ParseFormat()
    unparseable_sql: str = ""
    """If some cells do not parse, an expression for their text that is NULL for other cells."""
    sentinel_sql: str = ""
    """If sentinels were removed, an expression for their values that is NULL for other cells."""
    note: str = ""
    """A message for the user about how the column was read."""
    error_message: str = ""
    """For a file's column that cannot be used unless the user declares its type, the reason."""
    parse_as: "Callable[[FieldType, ParseFormat], Field] | None" = None
    """Parses a file's column with a fit's type and format, or raises an error that names cells."""

    @classmethod
    def from_duckdb_type(
        cls, sql: str, duckdb_type: DuckDBPyType, raw_text_sql: str = ""
    ) -> "Field":
        type_id = duckdb_type.id
        field_type = _FIELD_TYPES.get(type_id.split()[0], "text")  # ignores "with time zone"
        is_inexact = type_id in ("float", "double", "decimal")
        zone = "UTC" if type_id in ("timestamp with time zone", "timestamptz_ns") else ""
        return cls(sql, field_type, is_inexact, type_id, time_zone=zone, raw_text_sql=raw_text_sql)

    @classmethod
    def from_number_sql(cls, number_sql: str, field_type: FieldType) -> "Field":
        """Return the field whose `number_sql` property is the given DOUBLE expression."""
        return cls(number_sql, field_type, is_inexact=True, storage_type=_NUMBER_STORAGE_TYPE)

    def remove_sentinels(self, sentinels: Sequence[float]) -> "Field":
        """Return a copy in which cells equal to one of `sentinels` are missing."""
        if not sentinels:
            return self
        is_sentinel = f"{self.number_sql} IN ({', '.join(map(quote_literal, sentinels))})"
        return replace(
            self,
            sql=f"if({is_sentinel}, NULL, {self.sql})",
            sentinel_sql=f"if({is_sentinel}, {self.number_sql}, NULL)",
        )

    @property
    def number_sql(self) -> str:
        """The cell as a DOUBLE, with temporal types in seconds. Missing values and NaN are NULL."""
        if self.storage_type == _NUMBER_STORAGE_TYPE:
            return self.sql
        if self.type in ("date", "timestamp") and not self.parse_as:  # parsed dates are finite
            cell = self.sql
            if self.storage_type in _TIMESTAMP_CASTS:
                cell += f"::{_TIMESTAMP_CASTS[self.storage_type]}"
            infinity = f"if({cell} > DATE '1970-01-01', 'inf', '-inf')::DOUBLE"
            return f"if(isinf({cell}), {infinity}, epoch({cell}))"
        if self.type in ("date", "timestamp", "time", "interval"):
            return f"epoch({self.sql})"
        return f"nullif({self.sql}::DOUBLE, 'nan')" if self.is_inexact else f"{self.sql}::DOUBLE"

    @property
    def text_sql(self) -> str:
        """The cell as a category label. Equal values have equal text in every storage type."""
        if self.unparseable_sql:
            return f"coalesce({self._parsed_text_sql}, {self.unparseable_sql})"
        return self._parsed_text_sql

    @property
    def _parsed_text_sql(self) -> str:
        if self.type not in QUANTITATIVE_TYPES:
            return f'({self.sql}::VARCHAR COLLATE "binary")'
        if self.type == "number" and not self.is_inexact:
            return f"{self.sql}::VARCHAR"
        cell = self.sql if self.type == "number" else self.number_sql
        is_integer = f"{cell} = trunc({cell}) AND abs({cell}) < 1e30"
        return f"if({is_integer}, try_cast({cell} AS HUGEINT)::VARCHAR, {self.number_sql}::VARCHAR)"
