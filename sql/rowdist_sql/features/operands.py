"""The inputs and SQL operations from which a `FeatureTransform` builds its expression.

A transform combines them with standard SQL (arithmetic, comparisons and CASE), so that one
definition serves both DuckDB, here, and the dialects of `rowdist_sql.export`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from rowdist_sql.queries import quote_literal
from rowdist_sql.schema.fields import SECONDS_PER_DAY, Field

UTC_OFFSET_PATTERN = re.compile(r"([-+])(\d\d):(\d\d)")


class SqlOperands(ABC):
    """One column's cell as SQL text, and the operations whose syntax depends on the dialect.

    An argument may be any expression. A result needs no parentheses around it.
    """

    @property
    @abstractmethod
    def value(self) -> str:
        """The cell in a type that holds it exactly. A sentinel is NULL."""

    @property
    @abstractmethod
    def number(self) -> str:
        """The cell as a double, with times in seconds. A sentinel or NaN is NULL."""

    @property
    @abstractmethod
    def sentinel(self) -> str:
        """The cell as a double if it is a sentinel, and otherwise NULL."""

    @abstractmethod
    def get_column_number(self, name: str) -> str:
        """Return the `number` of the column `name`, in the same row."""

    @abstractmethod
    def build_literal(self, number: float) -> str: ...

    @abstractmethod
    def build_floor(self, number: str) -> str: ...

    @abstractmethod
    def build_remainder(self, number: str, divisor: int) -> str:
        """Return the remainder of a finite `number` that is not negative."""

    @abstractmethod
    def build_modulo(self, number: str, divisor: int) -> str:
        """Return `number` wrapped into [0, divisor), or NULL if it is infinite."""

    @abstractmethod
    def build_integer_modulo(self, number: str, divisor: int) -> str:
        """Return `build_modulo` of a whole `number`. In DuckDB, the result is a BIGINT."""

    @abstractmethod
    def convert_nan_to_null(self, number: str) -> str: ...

    @abstractmethod
    def convert_yyyymmdd_to_days(self, number: str) -> str:
        """Return the days from 1970 to a date such as 20240131, or NULL if it is invalid."""

    def convert_to_local_seconds(self, seconds: str, time_zone: str) -> str:
        """Return the local time of an instant. Both are in seconds since 1970.

        `time_zone` is a name, an offset such as "-08:00", or "" for a time that is already local.
        """
        if time_zone in ("", "UTC"):
            return seconds
        if offset := UTC_OFFSET_PATTERN.fullmatch(time_zone):
            sign, hours, minutes = offset.groups()
            return f"({seconds} {sign} {3600 * int(hours) + 60 * int(minutes)})"
        return self._convert_to_named_zone(seconds, time_zone)

    @abstractmethod
    def _convert_to_named_zone(self, seconds: str, time_zone: str) -> str: ...


class DuckDBOperands(SqlOperands):
    """The operands of the field `source`, among all `fields` of a table that rowdist reads."""

    def __init__(self, source: Field, fields: Mapping[str, Field]) -> None:
        self._source = source
        self._fields = fields

    @property
    def value(self) -> str:
        return self._source.sql

    @property
    def number(self) -> str:
        return self._source.number_sql

    @property
    def sentinel(self) -> str:
        return self._source.sentinel_sql

    def get_column_number(self, name: str) -> str:
        return self._fields[name].number_sql

    def build_literal(self, number: float) -> str:
        return quote_literal(number)

    def build_floor(self, number: str) -> str:
        return f"floor({number})"

    def build_remainder(self, number: str, divisor: int) -> str:
        return f"(({number}) % {divisor})"

    def build_modulo(self, number: str, divisor: int) -> str:
        return self.convert_nan_to_null(f"(({number}) % {divisor} + {divisor}) % {divisor}")

    def build_integer_modulo(self, number: str, divisor: int) -> str:
        return f"((try_cast({number} AS BIGINT) % {divisor} + {divisor}) % {divisor})"

    def convert_nan_to_null(self, number: str) -> str:
        return f"nullif({number}, 'nan')"

    def convert_yyyymmdd_to_days(self, number: str) -> str:
        date = f"try_strptime(try_cast({number} AS BIGINT)::VARCHAR, '%Y%m%d')"
        return f"(epoch({date}) / {SECONDS_PER_DAY})"

    def convert_to_local_seconds(self, seconds: str, time_zone: str) -> str:
        if not self._source.time_zone:  # a timestamp without a zone is already local
            return seconds
        return super().convert_to_local_seconds(seconds, time_zone)

    def _convert_to_named_zone(self, seconds: str, time_zone: str) -> str:
        return f"try(epoch(timezone({quote_literal(time_zone)}, to_timestamp({seconds}))))"
