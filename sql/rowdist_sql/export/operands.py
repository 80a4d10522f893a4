"""The operations from which a `FeatureTransform` builds its SQL, in an export dialect."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import sqlalchemy as sa

from rowdist_sql.export.dialects import SqlDialect, SqlExpression
from rowdist_sql.features.columns import Column
from rowdist_sql.features.operands import SqlOperands

DAYS_PER_MONTH = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
# The day number of 1970-01-01 in `_build_calendar_arithmetic`; 477 leap days precede it.
EPOCH_DAY_NUMBER = 365 * 1970 + 477 + 1


class DialectOperands(SqlOperands):
    """The operands of `column`, whose typed cell, including any sentinels, is `cell`.

    `columns` are all fitted columns, and `compile_column` returns the typed cell of any of them.
    """

    def __init__(
        self,
        dialect: SqlDialect,
        column: Column,
        cell: SqlExpression,
        columns: Mapping[str, Column],
        compile_column: Callable[[Column], SqlExpression],
    ) -> None:
        self._dialect = dialect
        self._column = column
        self._cell = cell
        self._columns = columns
        self._compile_column = compile_column

    @property
    def value(self) -> str:
        return self._remove_sentinels(self._column, self._cell)

    @property
    def number(self) -> str:
        return self.value

    @property
    def sentinel(self) -> str:
        is_sentinel = self._build_sentinel_test(self._column, self._cell)
        return self._dialect.render_sql(sa.case((is_sentinel, self._cell)))

    def get_column_number(self, name: str) -> str:
        column = self._columns[name]
        return self._remove_sentinels(column, self._compile_column(column))

    def build_literal(self, number: float) -> str:
        return self._dialect.render_sql(self._dialect.build_number_literal(number))

    def build_floor(self, number: str) -> str:
        # SQLAlchemy replaces SQLite's floor with a function that fails on NULL.
        return f"-ceil(-({number}))"

    def build_remainder(self, number: str, divisor: int) -> str:
        # The % operator of SQLite truncates fractions, and that of PostgreSQL rejects doubles.
        return f"({number} + {divisor} * ceil(({number}) / -{divisor}))"

    def build_modulo(self, number: str, divisor: int) -> str:
        return self.convert_nan_to_null(self.build_remainder(number, divisor))

    def build_integer_modulo(self, number: str, divisor: int) -> str:
        return self.build_modulo(number, divisor)

    def convert_nan_to_null(self, number: str) -> str:
        return self._dialect.templates["nan_to_null"].format(number)

    def convert_yyyymmdd_to_days(self, number: str) -> str:
        if template := self._dialect.templates.get("bind_number"):
            return template.format(self._build_calendar_arithmetic("bound_number"), number)
        return self._build_calendar_arithmetic(number)

    def _build_calendar_arithmetic(self, number: str) -> str:
        year = self.build_floor(f"{number} / 10000")
        month = self.build_remainder(self.build_floor(f"{number} / 100"), 100)
        day = self.build_remainder(number, 100)
        leap_day_count = self._count_leap_days(year)
        previous_leap_day_count = self._count_leap_days(f"({year} - 1)")
        february_length = f"{leap_day_count} - {previous_leap_day_count} + 28"
        month_length = _build_month_lookup(
            month, [DAYS_PER_MONTH[0], february_length, *DAYS_PER_MONTH[2:]]
        )
        month_start = _build_month_lookup(month, list(accumulate(DAYS_PER_MONTH[:-1], initial=0)))
        last_february_year = self.build_floor(f"({number} - 300) / 10000")
        past_leap_days = self._count_leap_days(last_february_year)
        days = f"{past_leap_days} + 365 * {year} + {month_start} + {day} - {EPOCH_DAY_NUMBER}"
        is_valid = f"{day} BETWEEN 1 AND {month_length} AND {year} BETWEEN 1000 AND 9999"
        return f"CASE WHEN {is_valid} THEN {days} END"

    def convert_to_local_seconds(self, seconds: str, time_zone: str) -> str:
        if time_zone not in ("", "UTC") and "local_seconds" not in self._dialect.templates:
            raise self._dialect.build_unsupported_error(
                self._column.name, f"it is compared in the time zone {time_zone}"
            )
        return super().convert_to_local_seconds(seconds, time_zone)

    def _convert_to_named_zone(self, seconds: str, time_zone: str) -> str:
        literal = self._dialect.render_sql(self._dialect.build_text_literal(time_zone))
        return self._dialect.templates["local_seconds"].format(seconds, literal)

    def _count_leap_days(self, year: str) -> str:
        """Return SQL for the number of leap years from the year 1 through `year`."""
        fourths, hundredths, four_hundredths = (
            self.build_floor(f"{year} / {period}") for period in (4, 100, 400)
        )
        return f"({fourths} - {hundredths} + {four_hundredths})"

    def _build_sentinel_test(self, column: Column, cell: SqlExpression) -> SqlExpression:
        return cell.in_(list(map(self._dialect.build_number_literal, column.sentinels)))

    def _remove_sentinels(self, column: Column, cell: SqlExpression) -> str:
        if column.sentinels:
            cell = sa.case((~self._build_sentinel_test(column, cell), cell))
        return self._dialect.render_sql(cell)


def _build_month_lookup(month: str, results: list[int | str]) -> str:
    """Return SQL for `results[month - 1]`, which is NULL unless `month` is from 1 to 12."""
    branches = " ".join(f"WHEN {i} THEN {result}" for i, result in enumerate(results, 1))
    return f"CASE {month} {branches} END"
