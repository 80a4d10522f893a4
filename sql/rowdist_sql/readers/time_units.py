"""Durations and pandas periods, which Parquet stores as integers.

Their unit is only in the file's Arrow schema, which DuckDB ignores.
"""

import json
from functools import lru_cache
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from rowdist_sql.errors import RowdistError

# The SQL operation that converts each Arrow time unit to microseconds.
_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "* 1", "ns": "// 1000"}


class TimeUnit(NamedTuple):
    """How to interpret the stored values of one column of one part."""

    description: str
    """The column's temporal type, if any. Parts may differ in `template`, but not in this."""
    template: str = ""
    """SQL that converts the stored integer {0}. Empty if DuckDB reads the column correctly."""


def get_time_unit(field: pa.Field) -> TimeUnit:
    """Return the unit of `field`, which is `TimeUnit("")` unless it needs special handling."""
    if pa.types.is_duration(field.type):
        return TimeUnit("durations", f"to_microseconds({{0}} {_TO_MICROSECONDS[field.type.unit]})")
    if frequency := _get_period_frequency(field):
        return TimeUnit("periods", _build_period_start(field.name, frequency))
    if pa.types.is_timestamp(field.type) and field.type.tz:
        return TimeUnit("timestamps with a time zone")
    return TimeUnit("")


def _get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a pandas period column, or None for any other column.

    Until pandas has registered the extension type, Arrow exposes it only as field metadata.
    """
    if getattr(field.type, "extension_name", "") == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


@lru_cache
def _build_period_start(name: str, frequency: str) -> str:
    """Return a template for the start of a period, which is linear in the period's ordinal."""
    try:
        starts = pd.PeriodIndex.from_ordinals(range(8), freq=frequency).to_timestamp()
    except ValueError:  # a frequency that this version of pandas does not know
        pass
    else:
        origin = f"TIMESTAMP '{starts[0]}'"
        if starts.is_month_start.all():
            months = starts.year * 12 + starts.month
            if month_step := months[1] - months[0]:
                return f"{origin} + to_months(({{0}} * {month_step})::INTEGER)"
        steps = set(starts[1:] - starts[:-1])
        if len(steps) == 1:
            nanoseconds = steps.pop().value
            scale = f"* {nanoseconds // 1000}" if nanoseconds >= 1000 else _TO_MICROSECONDS["ns"]
            return f"{origin} + to_microseconds({{0}} {scale})"
    raise RowdistError(
        f"Column {name!r} holds periods of the unsupported frequency {frequency!r}. "
        "Convert it with to_timestamp() before saving the file."
    )
