"""The SQL syntax of each database for converting and testing cells, and for literals."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from rowdist_sql.errors import RowdistError, build_unknown_name_error

SqlExpression = sa.ColumnElement[Any]

SQLITE_MAX_ARGUMENT_COUNT = 100  # per function call
# Besides the space, the digit group separators that no locale uses as a decimal mark.
GROUP_MARKS = "'\u00a0\u2009\u202f\u2019"
# Text with any other character is escaped as numeric codes, so that no server setting, character
# set or driver can interpret a backslash, a percent sign or a colon.
_SAFE_TEXT_PATTERN = re.compile(r"[\w .,;'\"/()&+<>=#@!*-]*", re.ASCII)


@dataclass(frozen=True)
class SqlDialect:
    """The syntax and capabilities of one database system."""

    display_name: str
    sqlalchemy_name: str
    """The SQLAlchemy dialect that renders its statements."""
    templates: Mapping[str, str]
    """Format strings with the operands {0} and {1}, by field type or operation.

    A type's template converts a cell to a double, with times in seconds, or to text that compares
    bytewise. A type or operation without a template is not supported.

    `normalize_group_marks` replaces each of GROUP_MARKS with a space. A dialect without regular
    expressions has `grouped_number` instead, which converts a number that has such marks.
    `bind_number` evaluates {0} with the name bound_number for {1}. It is for dialects that limit
    the nesting depth of an expression.

    `is_<type>` tests that a cell has that type. It is omitted where the type's template raises an
    error for any other. `error` raises the message {0} when the cell {1} is evaluated."""
    escape_text: Callable[[str], str]
    """Returns a literal for arbitrary text."""
    infinity_sql: str
    minimum_function: str = "least"
    is_dynamically_typed: bool = False
    """Whether any column can hold text, which each type's template then parses."""
    supports_arrays: bool = False
    """Whether an array literal can be indexed."""
    supports_array_search: bool = False
    """Whether array_position and width_bucket search an array literal."""
    supports_exclude: bool = False
    """Whether SELECT * EXCLUDE (...) omits columns."""

    def render_sql(self, sql: sa.ClauseElement) -> str:
        # With named parameters, SQLAlchemy leaves percent signs as they are.
        dialect = sa.URL.create(self.sqlalchemy_name).get_dialect()(paramstyle="named")  # type: ignore[call-arg]
        return str(sql.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))

    def apply_template(self, template_name: str, *operands: SqlExpression) -> SqlExpression:
        sql = self.templates[template_name].format(*map(self.render_sql, operands))
        return sa.literal_column(sql, sa.Double)

    def build_condition(self, template_name: str, *operands: SqlExpression) -> SqlExpression:
        return sa.type_coerce(self.apply_template(template_name, *operands), sa.Boolean)

    def build_text_literal(self, value: str) -> SqlExpression:
        is_safe = _SAFE_TEXT_PATTERN.fullmatch(value)
        return sa.literal(value) if is_safe else sa.literal_column(self.escape_text(value))

    def build_number_literal(self, value: float) -> SqlExpression:
        """Return a literal with an exponent, which makes it a double and not a decimal."""
        digits = repr(abs(float(value))) if math.isfinite(value) else self.infinity_sql
        exponent = "e0" if math.isfinite(value) and "e" not in digits else ""
        return sa.literal_column(f"{'-' if value < 0 else ''}{digits}{exponent}", sa.Double)

    def build_unsupported_error(self, column_name: str, reason: str) -> RowdistError:
        return RowdistError(
            f"Column {column_name!r} cannot be expressed in {self.display_name}: {reason}. "
            "Convert or exclude it and fit again, or label the rows with apply."
        )


def _share_template(names: str, template: str) -> dict[str, str]:
    """Map each of the space-separated `names` to `template`."""
    return dict.fromkeys(names.split(), template)


def _build_duckdb_type_test(pattern: str) -> str:
    return f"regexp_full_match(typeof({{0}}), '{pattern}')"


def _build_postgresql_type_test(type_names: str) -> str:
    """Return a template that tests for `type_names`. coalesce resolves a domain to its base."""
    types = ", ".join(f"'{name}'" for name in type_names.split())
    return f"(pg_typeof(coalesce({{0}}, NULL)) = ANY(CAST(ARRAY[{types}] AS regtype[])))"


def _build_mysql_pattern_test(pattern: str) -> str:
    return f"(CONVERT({{0}} USING utf8mb4) REGEXP '{pattern}')"


def _escape_duckdb_text(text: str) -> str:
    return f"decode(unhex('{text.encode().hex()}'))"


def _escape_sqlite_text(text: str) -> str:
    chunks = (
        text[start : start + SQLITE_MAX_ARGUMENT_COUNT]
        for start in range(0, len(text), SQLITE_MAX_ARGUMENT_COUNT)
    )
    calls = (f"char({', '.join(str(ord(character)) for character in chunk)})" for chunk in chunks)
    return f"({' || '.join(calls)})"


def _escape_postgresql_text(text: str) -> str:
    if "\0" in text:  # PostgreSQL text cannot hold NUL, so no cell equals it
        return "NULL"
    return "E'" + "".join(f"\\U{ord(character):08x}" for character in text) + "'"


_LOCAL_SECONDS = "CAST(extract(epoch FROM timezone({1}, to_timestamp({0}))) AS DOUBLE PRECISION)"
_NAN_TO_NULL = "nullif(CAST({0} AS DOUBLE PRECISION), 'NaN')"
_INFINITY = "CAST('Infinity' AS DOUBLE PRECISION)"
# SQLite would round a fraction of a second, so it is removed and added back.
_SQLITE_SECONDS = (
    "CASE WHEN {0} GLOB '[0-9][0-9][0-9][0-9]-*' THEN "
    "strftime('%s', substr({0}, 1, 19) || ltrim(substr({0}, 20), '.0123456789')) "
    "+ CASE substr({0}, 20, 1) WHEN '.' THEN CAST(substr({0}, 20) AS REAL) ELSE 0.0 END END"
)
# The mark is the first character after the leading digits. Formatting the integer part with that
# mark must reproduce the text.
_SQLITE_MARK = "substr(ltrim({0}, '+-0123456789'), 1, 1)"
_SQLITE_UNGROUPED = f"replace({{0}}, {_SQLITE_MARK}, '')"
_SQLITE_GROUPED_NUMBER = (
    f"CASE WHEN instr({_escape_sqlite_text(' ' + GROUP_MARKS)}, {_SQLITE_MARK}) "
    f"AND replace(printf('%,d', {_SQLITE_UNGROUPED}), ',', {_SQLITE_MARK}) "
    "= ltrim(substr({0}, 1, instr({0} || '.', '.') - 1), '+') "
    "AND {0} NOT GLOB '*.*[^0-9]*' AND {0} NOT GLOB '+[-+]*' "
    f"THEN CAST({_SQLITE_UNGROUPED} AS REAL) END"
)
_DUCKDB_NORMALIZED_MARKS = (
    f"translate({{0}}, {_escape_duckdb_text(GROUP_MARKS)}, '{' ' * len(GROUP_MARKS)}')"
)
# Unlike a literal, an escape in a regular expression is valid in every server encoding.
_POSTGRESQL_MARK_ESCAPES = "".join(rf"\\u{ord(mark):04x}" for mark in GROUP_MARKS)
_POSTGRESQL_NORMALIZED_MARKS = (
    f"""regexp_replace({{0}} COLLATE "C", E'[{_POSTGRESQL_MARK_ESCAPES}]', ' ', 'g')"""
)
_MYSQL_NORMALIZED_MARKS = (
    f"regexp_replace(CONVERT({{0}} USING utf8mb4), "
    f"_utf8mb4 X'5b{GROUP_MARKS.encode().hex()}5d', ' ')"  # 5b and 5d are brackets
)
_MYSQL_SECONDS = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 1e6)"
_WHITESPACE = "(' ' || chr(9) || chr(10) || chr(13) || chr(160))"
_INTEGER_PATTERN = "^(0|-?[1-9][0-9]*)$"
_TIME_PATTERN = "[0-9]+:[0-9][0-9](:[0-9][0-9]([.][0-9]+)?)?"
_DUCKDB_INTEGERS = "U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM"
_DUCKDB_DATES = "DATE|TIMESTAMP(_[MN]?S| WITH TIME ZONE)?"
_DUCKDB_TIMES = "TIME(_NS| WITH TIME ZONE)?|INTERVAL"
_DUCKDB_NOT_TEXT = _build_duckdb_type_test(
    f"BOOLEAN|FLOAT|DOUBLE|DECIMAL[(].*|.*]|{_DUCKDB_INTEGERS}|{_DUCKDB_DATES}|{_DUCKDB_TIMES}"
)
_POSTGRESQL_DATES, _POSTGRESQL_TIMES = "date timestamp timestamptz", "time timetz interval"
_POSTGRESQL_NOT_TEXT = _build_postgresql_type_test(
    f"bool int2 int4 int8 float4 float8 numeric money {_POSTGRESQL_DATES} {_POSTGRESQL_TIMES}"
)
_MYSQL_TIMESTAMP_PATTERN = f"^[0-9]{{{{4}}}}-[0-9][0-9]-[0-9][0-9]([ T]{_TIME_PATTERN})?$"
_MYSQL_NOT_TEXT = "CHARSET({0}) = 'binary'"
_MYSQL_NUMERAL = _build_mysql_pattern_test("^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)? *$")

DIALECTS = {
    "duckdb": SqlDialect(
        "DuckDB",
        "postgresql",
        {
            "text": '(CAST({0} AS VARCHAR) COLLATE "binary")',
            **_share_template("number boolean nan_to_null", _NAN_TO_NULL),
            **_share_template(
                "date timestamp",
                "coalesce(epoch({0}), CAST(replace(CAST({0} AS VARCHAR), 'inity', '') AS DOUBLE))",
            ),
            **_share_template("time interval", "epoch({0})"),
            "local_seconds": f"try({_LOCAL_SECONDS})",
            "normalize_group_marks": _DUCKDB_NORMALIZED_MARKS,
            "matches": "regexp_matches({0}, {1})",
            "has_letter": "regexp_matches({0}, '[a-z]')",
            "is_text": f"(NOT {_DUCKDB_NOT_TEXT})",
            "is_integer": _build_duckdb_type_test(f"{_DUCKDB_INTEGERS}|DECIMAL[(][0-9]+, ?0[)]"),
            **_share_template("is_date is_timestamp", _build_duckdb_type_test(_DUCKDB_DATES)),
            **_share_template("is_time is_interval", _build_duckdb_type_test(_DUCKDB_TIMES)),
            "is_padded": f"({{0}} <> trim({{0}}, {_WHITESPACE}))",
            "error": "error({0})",
        },
        _escape_duckdb_text,
        _INFINITY,
        supports_arrays=True,
        supports_exclude=True,
    ),
    "sqlite": SqlDialect(
        "SQLite",
        "sqlite",
        {
            "text": "(CAST({0} AS TEXT) COLLATE BINARY)",
            "number": "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",
            "bind_number": "(SELECT {0} FROM (SELECT {1} AS bound_number))",
            "grouped_number": _SQLITE_GROUPED_NUMBER,
            "boolean": "CASE WHEN lower({0}) IN ('1', '1.0', 'true') THEN 1 "
            "WHEN lower({0}) IN ('0', '0.0', 'false') THEN 0 END",
            **_share_template("date timestamp", _SQLITE_SECONDS),
            "time": _SQLITE_SECONDS.format("('1970-01-01 ' || {0})"),
            "nan_to_null": "({0})",
            "is_text": "(typeof({0}) = 'text')",
            "is_integer": "(typeof({0}) = 'integer')",
            "is_padded": "({0} <> trim({0}, char(32, 9, 10, 13, 160)))",
            "has_letter": "({0} GLOB '*[a-z]*')",
        },
        _escape_sqlite_text,
        "9e999",
        minimum_function="min",
        is_dynamically_typed=True,
    ),
    "postgresql": SqlDialect(
        "PostgreSQL",
        "postgresql",
        {
            "text": '(CAST({0} AS TEXT) COLLATE "C")',
            **_share_template("number nan_to_null", _NAN_TO_NULL),
            "boolean": "CAST({0} AS INTEGER)",
            **_share_template(
                "date timestamp time interval", "CAST(extract(epoch FROM {0}) AS DOUBLE PRECISION)"
            ),
            "local_seconds": _LOCAL_SECONDS,
            "normalize_group_marks": _POSTGRESQL_NORMALIZED_MARKS,
            "matches": '({0} COLLATE "C" ~ {1})',
            "has_letter": """({0} COLLATE "C" ~ '[a-z]')""",
            "is_text": f"(NOT {_POSTGRESQL_NOT_TEXT})",
            "is_integer": f"""(CAST({{0}} AS TEXT) COLLATE "C" ~ '{_INTEGER_PATTERN}')""",
            **_share_template(
                "is_date is_timestamp", _build_postgresql_type_test(_POSTGRESQL_DATES)
            ),
            **_share_template(
                "is_time is_interval", _build_postgresql_type_test(_POSTGRESQL_TIMES)
            ),
            "is_padded": f"({{0}} <> btrim({{0}}, {_WHITESPACE}))",
            # A failed cast quotes its input. The cell keeps the planner from evaluating it early.
            "error": "CAST({0} || left(CAST({1} AS TEXT), 0) AS INTEGER)",
        },
        _escape_postgresql_text,
        _INFINITY,
        supports_arrays=True,
        supports_array_search=True,
    ),
    "mysql": SqlDialect(
        "MySQL",
        "mysql",
        {
            "text": "CAST(CONVERT({0} USING utf8mb4) AS BINARY)",
            **_share_template("number boolean", "({0} + 0e0)"),
            **_share_template("date timestamp", _MYSQL_SECONDS),
            **_share_template(
                "time interval", _MYSQL_SECONDS.format("TIMESTAMP('1970-01-01', {0})")
            ),
            "nan_to_null": "({0})",
            "normalize_group_marks": _MYSQL_NORMALIZED_MARKS,
            "matches": "({0} REGEXP {1})",
            "has_letter": "({0} REGEXP '[a-z]')",
            "is_text": f"(NOT {_MYSQL_NOT_TEXT})",
            "is_integer": _build_mysql_pattern_test(_INTEGER_PATTERN),
            **_share_template(  # MySQL converts any other text to a number, and 09:30:00 to 93000
                "is_number is_boolean",
                f"({_MYSQL_NOT_TEXT} AND LOCATE(':', {{0}}) = 0 OR {_MYSQL_NUMERAL})",
            ),
            **_share_template(
                "is_date is_timestamp",
                _build_mysql_pattern_test(_MYSQL_TIMESTAMP_PATTERN),
            ),
            **_share_template(
                "is_time is_interval", _build_mysql_pattern_test(f"^-?{_TIME_PATTERN}$")
            ),
            "is_padded": _build_mysql_pattern_test("^[[:space:]]|[[:space:]]$"),
        },
        lambda text: f"X'{text.encode().hex()}'",
        "1.7976931348623157e308",  # the largest double, since MySQL has no infinity
    ),
}


def get_dialect(name: str) -> SqlDialect:
    """Return the dialect `name`, or raise a RowdistError. "mariadb" is an alias of "mysql"."""
    dialect = DIALECTS.get("mysql" if name == "mariadb" else str(name))
    if dialect is None:
        raise build_unknown_name_error("dialect", name, DIALECTS)
    return dialect
