"""Spreadsheet date serials: days since 1899-12-30, with the time of day as a fraction."""

import datetime as dt
import re

from rowdist_sql.type_inference.parsing.notations import Notation

EPOCH = dt.date(1899, 12, 30)
SERIAL_UNIT = "serial"
"""The `ParseFormat.unit` of a date column that has serials."""
SERIAL_PATTERN = r"[1-9]\d{4}([.,]\d+)?"

# Half-open ranges of accepted serials, for columns with and without formatted dates.
RANGE_AMONG_DATES = (10_000, 73_051)  # 1927 to 2099
RANGE_WITHOUT_DATES = (25_569, 54_789)  # 1970 to 2049, above SAS's and Unix's current day counts

_DATE_WORD = "(date|datum|fecha|datetime|timestamp)"
_DATE_NAME_PATTERN = re.compile(
    rf"^{_DATE_WORD}\b(?!.* (id|key|count)$)|(?<! to )\b{_DATE_WORD}$|datum$|ed (at|on)$"
)


def is_date_name(name: str) -> bool:
    """Return whether the column name `name`, such as OrderDate or created_at, denotes a date."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()
    return bool(_DATE_NAME_PATTERN.search(words))


def build_serial_notation(bounds: tuple[int, int], *, has_time: bool) -> Notation:
    """Return the notation of the serials within the half-open range `bounds`."""
    days = "try_cast(replace({cell}, ',', '.') AS DOUBLE)"
    in_range = f"{days} >= {bounds[0]} AND {days} < {bounds[1]}"
    match_sql = f"if(regexp_full_match({{cell}}, '{SERIAL_PATTERN}'), {in_range}, false)"
    if has_time:
        value_sql = f"TIMESTAMP '{EPOCH}' + to_seconds(round({days} * 86400))"
    else:
        value_sql = f"DATE '{EPOCH}' + {days}::INTEGER"
    return Notation(
        "timestamp" if has_time else "date", match_sql, f"if({match_sql}, {value_sql}, NULL)"
    )
