"""Migrations of saved records from each older format version to the next, one per module.

A migration's constants, type names and keys are those of the two formats that it connects. They
must never be imported from, or updated to match, the current code.
"""

from collections.abc import Callable
from typing import Any

from rowdist.serialization.archive import Record
from rowdist.serialization.migrations import from_version_1, from_version_2

# By source version: the function that converts one record to the next version.
MIGRATIONS = {1: from_version_1.migrate_record, 2: from_version_2.migrate_record}


def migrate_content(content: Record, source_version: int, target_version: int) -> Record:
    """Return a file's `content` converted from `source_version` to `target_version`."""
    for version in range(source_version, target_version):
        content = _map_records(MIGRATIONS[version], content)
    return content


def _map_records(function: Callable[[Record], Record], value: Any) -> Any:
    """Return `value` with `function` applied to every record in it, innermost first."""
    if isinstance(value, list):
        return [_map_records(function, item) for item in value]
    if not isinstance(value, Record):
        return value
    fields = {key: _map_records(function, item) for key, item in value.fields.items()}
    return function(Record(value.type, fields))
