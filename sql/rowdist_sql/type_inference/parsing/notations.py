"""Text notations of booleans, numbers, dates and times, with the SQL that parses each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rowdist_sql.queries import quote_literal, render_query
from rowdist_sql.schema.fields import FieldType

MISSING_MARKERS = (
    *("", "?", "-", "--", ".", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", r"\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("empty", "(empty)", "(blank)", "0000-00-00", "0000-00-00 00:00:00"),
)
"""The texts, in lower case, that denote a missing value in a column that is not text."""
OPPOSITE_CONVENTIONS = {".": ",", ",": ".", "day": "month", "month": "day"}
"""For each `Notation.convention`, the other one under which the same text may be valid."""


class Notation(NamedTuple):
    """One text format of a type. The SQL fields are templates in which {cell} is the text."""

    type: FieldType
    match_sql: str
    """Whether the cell is valid in this notation."""
    value_sql: str
    """The parsed value of a valid cell, which is NULL for a missing marker."""
    convention: str = ""
    """The decimal mark or the date order, if another notation parses the same text differently."""
    two_digit_year_sql: str = ""
    """The cell's year, if it has only two digits. `value_sql` then also takes {last_year}."""
    time_zone_sql: str = ""
    """If the notation has time zones: an offset such as '-08:00', 'UTC', or NULL for none."""
    prefilter_pattern: str = ""
    """If validity depends on the digits' values: a pattern that matches with any digits."""


def combine_notations(notations: Sequence[Notation]) -> Notation:
    """Return a notation that reads each cell by the first of `notations` that accepts it."""
    first = notations[0]
    if len(notations) == 1:
        return first

    def build_coalesce(expressions: list[str]) -> str:
        return f"coalesce({', '.join(filter(None, expressions))})" if any(expressions) else ""

    return Notation(
        "timestamp" if any(notation.type == "timestamp" for notation in notations) else first.type,
        " OR ".join(f"({notation.match_sql})" for notation in notations),
        build_coalesce(
            [f"if({notation.match_sql}, {notation.value_sql}, NULL)" for notation in notations]
        ),
        first.convention,
        build_coalesce([notation.two_digit_year_sql for notation in notations]),
        build_coalesce([notation.time_zone_sql for notation in notations]),
    )


def _build_match_sql(pattern: str) -> str:
    return f"regexp_full_match({{cell}}, '(?i){pattern}')"


def _build_cast_notation(
    field_type: FieldType, pattern: str, duckdb_type: str, text_sql: str = "{cell}"
) -> Notation:
    """Return the notation of the cells that match `pattern` and whose `text_sql` DuckDB casts."""
    value_sql = f"try_cast({text_sql} AS {duckdb_type})"
    match_sql = f"if({_build_match_sql(pattern)}, {value_sql} IS NOT NULL, false)"
    return Notation(field_type, match_sql, value_sql, prefilter_pattern=pattern)


def _build_number_notations(decimal_mark: str, thousands_mark: str) -> list[Notation]:
    """Return two notations: plain numbers, which parse quickly, and formatted numbers.

    A formatted number may have thousands separators, a currency or percent sign, and a trailing
    minus or parentheses if it is negative.
    """
    # Apostrophes and spaces group digits under either decimal mark.
    neutral_marks = r"''’ \x{00a0}\x{2009}\x{202f}"  # noqa: RUF001
    group_marks = f"[{thousands_mark}{neutral_marks}]"
    plain = rf"(\d+[{decimal_mark}]?\d*|[{decimal_mark}]\d+)(e[-+]?\d+)?"
    groups = rf"([{thousands_mark}]\d{{3}})+|([{neutral_marks}]\d{{3}})+"
    # Indian digit grouping, as in 12,34,567.
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal_mark == "." else ""
    digits = rf"({plain}|([1-9]\d{{0,2}}({groups}){lakhs})([{decimal_mark}]\d*)?)"
    amount = rf"(\p{{Sc}}\pZ?)?{digits}(\pZ?[\p{{Sc}}%])?"
    minus = r"[-\x{2212}]"
    infinite = "[-+]?inf(inity)?"
    positive = rf"\+?{amount}"
    negative = rf"{minus}{amount}|\p{{Sc}}{minus}{digits}|{amount}{minus}|\({amount}\)"
    formatted_sql = render_query(
        "parse_formatted_number",
        is_infinite=_build_match_sql(infinite),
        is_positive=_build_match_sql(positive),
        is_negative=_build_match_sql(negative),
        group_marks=group_marks,
        plain=plain,
    )
    with_decimal_point = "{cell}" if decimal_mark == "." else "replace({cell}, ',', '.')"
    plain_sql = f"try_cast({with_decimal_point} AS DOUBLE)"
    return [
        Notation("number", _build_match_sql(f"[-+]?{plain}|{infinite}"), plain_sql, decimal_mark),
        Notation(
            "number",
            _build_match_sql(f"{positive}|{negative}|{infinite}"),
            formatted_sql,
            decimal_mark,
        ),
    ]


_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_SPACE = r"[ \x{00a0}\x{202f}]"
_ZONE_HOURS = {
    **{"gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
"""UTC offsets of the European and RFC 5322 zone names. The SQL relies on all ending in 't'."""
_NAMED_ZONE = rf"z|utc|(utc|gmt)[-+]\d\d?(:?\d\d)?|{'|'.join(_ZONE_HOURS)}"
_ZONE = rf"{_NAMED_ZONE}|[-+]\d\d(:?\d\d)?"
_TIME_SUFFIX = rf"((t|,? ){_CLOCK}{_SPACE}?([ap]m( ({_ZONE}))?|{_ZONE})?)?"
_UTC_OFFSET_SQL = r"(regexp_extract({cell}, '([-+]\d\d?):?(\d\d)?$', ['hours', 'minutes']))"
"""Valid only for a cell with a time of day: a date alone may end in the same characters."""


def _build_lookup_sql(numbers: Mapping[str, int], key_sql: str) -> str:
    """Return SQL that looks up the lowercased `key_sql` in `numbers`, giving NULL if absent."""
    keys = ", ".join(map(quote_literal, numbers))
    return f"({list(numbers.values())})[list_position([{keys}], lower({key_sql}))]"


_ZONE_HOURS_SQL = _build_lookup_sql(_ZONE_HOURS, "regexp_extract({cell}, '(?i)[a-z]+$')")
_TIME_OF_DAY_SQL = render_query(
    "parse_time_of_day",
    clock=f"try_cast(regexp_extract({{cell}}, '{_CLOCK}') AS TIME)",
    zone=_UTC_OFFSET_SQL,
    named_hours=_ZONE_HOURS_SQL,
)


def _build_date_notation(
    pattern: str, formats: list[str], convention: str = "", parts: str = ""
) -> Notation:
    """Return the notation of dates that match `pattern`, with an optional time and time zone.

    `formats` are strptime formats of the date's components, separated by spaces. `parts` is SQL
    that produces this text; by default, the separators are replaced.
    """
    date = f"regexp_extract({{cell}}, '(?i)^({pattern})')"
    parts = parts or f"regexp_replace({date}, '[-/., ]+', ' ', 'g')"
    full_pattern = f"({pattern}){_TIME_SUFFIX}"
    short_year = ""
    if formats[0].endswith("%Y"):
        short_year = rf"try_cast(regexp_extract({parts}, ' (\d\d)$', 1) AS INTEGER)"
        parts = render_query("expand_two_digit_year", parts=parts, short_year=short_year)
    timestamp = f"try_strptime({parts}, {formats}) + {_TIME_OF_DAY_SQL}"
    value_sql = f"if({_build_match_sql(full_pattern)}, {timestamp}, NULL)"
    zone_sql = render_query("parse_time_zone", offset=_UTC_OFFSET_SQL, named_hours=_ZONE_HOURS_SQL)
    return Notation(
        "timestamp",
        match_sql=f"{value_sql} IS NOT NULL",
        value_sql=value_sql,
        convention=convention,
        two_digit_year_sql=short_year,
        time_zone_sql=zone_sql,
        prefilter_pattern=full_pattern,
    )


MONTH_WORD = r"[a-zA-Z\x{00c0}-\x{04ff}]{3,}"  # Latin, Greek or Cyrillic: \pL is slow to compile
_DAY_MONTH_YEAR = (
    rf"(\d\d?)(?:er|º)?[-./ ]+(?:de )?({MONTH_WORD})[-./, ]+(?:del? )?(\d{{4}}|\d\d)"
    r"(?: ?[r\x{0433}\x{0440}]\.?)?"  # "year" in Polish, Russian and Ukrainian
)
_MONTH_DAY_YEAR = rf"({MONTH_WORD})[-. ]+(\d\d?)[-., ]+(\d{{4}}|\d\d)"
_YEAR_MONTH_DAY = rf"(\d{{4}})\.? ({MONTH_WORD})\.? (\d\d?)\.?"
_MONTH_YEAR = rf"({MONTH_WORD})\.?[- ](?:de )?(\d{{4}})"
# Matches a date with any word in the position of the month.
LOCALIZED_OUTLINE = (
    f"({_DAY_MONTH_YEAR}|{_MONTH_DAY_YEAR}|{_YEAR_MONTH_DAY}){_TIME_SUFFIX}|{_MONTH_YEAR}"
)


def build_localized_notations(month_numbers: Mapping[str, int]) -> list[Notation]:
    """Return the notations of dates whose month is a key of `month_numbers`."""

    def join_parts(pattern: str, day: int, month: int, year: int) -> str:
        """Return SQL for 'day month year' from these groups of `pattern`. day=0 means the 1st."""
        day_text, word, year_text = (
            f"regexp_extract({{cell}}, '(?i)^{pattern}', {group})" for group in (day, month, year)
        )
        number = _build_lookup_sql(month_numbers, word)
        if not day:
            day_text = quote_literal("1")
        return f"({day_text} || ' ' || {number} || ' ' || {year_text})"

    group_numbers = {
        _DAY_MONTH_YEAR: (1, 2, 3),
        _MONTH_DAY_YEAR: (2, 1, 3),
        _YEAR_MONTH_DAY: (3, 2, 1),
    }
    first_day = f"try_strptime({join_parts(_MONTH_YEAR, 0, 1, 2)}, '%d %m %Y')::DATE"
    is_recent = "right({cell}, 4)[:2] IN ('19', '20')"
    period = f"if({_build_match_sql(_MONTH_YEAR)} AND {is_recent}, {first_day}, NULL)"
    return [
        *(
            _build_date_notation(pattern, ["%d %m %Y"], parts=join_parts(pattern, *groups))
            for pattern, groups in group_numbers.items()
        ),
        Notation("date", f"{period} IS NOT NULL", period, prefilter_pattern=_MONTH_YEAR),
    ]


_ISO_DATE = r"\d{4}-\d\d-\d\d"
_YEAR = r"(\d{4}|\d\d)"
_NUMERIC_DATE = rf"\d\d?[-/]\d\d?[-/]{_YEAR}"
_MONTH_NAME_FORMATS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
# A month or a quarter, parsed as its first day.
_PERIOD_SQL = render_query("parse_period")
_PERIOD_PATTERN = r"\d{4}(-\d\d|[- ]?q\d)|([a-z]{3,9}|q\d)[- ]\d{4}"
_TIME_PATTERN = f"{_CLOCK}{_SPACE}?([ap]m)?"
_TIME_SQL = f"if({_build_match_sql(_TIME_PATTERN)}, TIME '00:00' + {_TIME_OF_DAY_SQL}, NULL)"

INTEGER_NOTATION = Notation(
    "number", _build_match_sql(r"0|-?[1-9]\d{0,17}"), "try_cast({cell} AS BIGINT)"
)
"""Integers whose text is unchanged by parsing and formatting."""

# In order of priority: of the notations that parse equally many cells, the first is used.
NOTATIONS = (
    _build_cast_notation("boolean", "true|false", "BOOLEAN"),
    INTEGER_NOTATION,
    *_build_number_notations(".", thousands_mark=","),
    *_build_number_notations(",", thousands_mark="."),
    _build_cast_notation("date", _ISO_DATE, "DATE"),
    _build_cast_notation("timestamp", f"{_ISO_DATE}([t ]{_CLOCK})?", "TIMESTAMP"),
    _build_date_notation(r"\d{4}[-/.]\d\d?[-/.]\d\d?", ["%Y %m %d"]),
    _build_date_notation(r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d", ["%d %m %Y"]),
    _build_date_notation(
        rf"(\d\d?[-. ]+[a-z]{{3,9}}|[a-z]{{3,9}}[-. ]+\d\d?)[-., ]+{_YEAR}", _MONTH_NAME_FORMATS
    ),
    _build_date_notation(_NUMERIC_DATE, ["%d %m %Y"], "day"),
    _build_date_notation(_NUMERIC_DATE, ["%m %d %Y"], "month"),
    Notation("date", f"{_PERIOD_SQL} IS NOT NULL", _PERIOD_SQL, prefilter_pattern=_PERIOD_PATTERN),
    Notation("time", f"{_TIME_SQL} IS NOT NULL", _TIME_SQL, prefilter_pattern=_TIME_PATTERN),
    _build_cast_notation(
        "interval",
        r"[-+]?(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?|-?\d+ days?",
        "INTERVAL",
        "ltrim({cell}, '+')",  # as in an angle of +37:10:38.8
    ),
)
