"""Hive partition columns, which a dataset stores in directory names such as year=2024."""

import datetime as dt
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from rowdist_sql.connections.locations import split_glob_path
from rowdist_sql.errors import RowdistError
from rowdist_sql.queries import quote_literal

_NULL_VALUES = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # no leading zeros, so that a code stays text


def parse_partitions(source: Path, part: Path) -> dict[str, str | None]:
    """Return the percent-decoded `name=value` directories between `source` and its `part`."""
    location = split_glob_path(source)
    if not location:
        return {}
    root, _ = location
    partitions: dict[str, str | None] = {}
    for directory in part.parent.relative_to(root).parts:
        name, separator, value = (
            unquote(text, errors="backslashreplace") for text in directory.partition("=")
        )
        if name in partitions:
            raise RowdistError(
                f"Partition {name!r} appears twice in the path {str(part)!r}. Rename one directory."
            )
        if name and separator:
            partitions[name] = None if value in _NULL_VALUES else value
    return partitions


def build_partition_list(values: Sequence[str | None]) -> str:
    """Return SQL for `values` as a list of integers, of dates, or else of text."""
    present_values = {value for value in values if value is not None}
    if all(_INTEGER.fullmatch(value) and abs(int(value)) < 2**63 for value in present_values):
        element_type = "BIGINT"
    elif all(map(_is_date, present_values)):
        element_type = "DATE"
    else:
        element_type = "VARCHAR"
    elements = ", ".join("NULL" if value is None else quote_literal(value) for value in values)
    return f"[{elements}]::{element_type}[]"


def _is_date(value: str) -> bool:
    try:
        dt.datetime.strptime(value, "%Y-%m-%d")
    except ValueError:
        return False
    return True
