"""Read permissions of a source's files, which bound the permissions of every output."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from rowdist_sql.connections.duckdb_connections import Connection
from rowdist_sql.connections.locations import Location, split_glob_path
from rowdist_sql.connections.sql_logging import add_sql_logging


class ReadRestriction(NamedTuple):
    """A file that not every user can read."""

    group_id: int | None
    """The group that can read it, or None if only its owner can."""


def find_read_restrictions(location: Location | None) -> frozenset[ReadRestriction]:
    """Return the restrictions of the files behind `location`. A server has none."""
    restrictions = set()
    for path in _list_paths(location):
        with suppress(OSError):  # the reader reports a missing file
            status = path.stat()
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                if not status.st_mode & stat.S_IRGRP:
                    restrictions.add(ReadRestriction(None))
                elif not status.st_mode & stat.S_IROTH:
                    restrictions.add(ReadRestriction(status.st_gid))
    return frozenset(restrictions)


def restrict_mode(path: Path, restrictions: Iterable[ReadRestriction]) -> None:
    """Clear the group and other bits of `path` that any of `restrictions` does not allow."""
    status = path.stat()
    mode = stat.S_IMODE(status.st_mode)
    for restriction in restrictions:
        mode &= ~stat.S_IRWXO
        if restriction.group_id != status.st_gid:
            mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(status.st_mode):
        path.chmod(mode)


def _list_paths(location: Location | None) -> list[Path]:
    """Return the files and directories that hold the data of `location`."""
    if location is None:
        return []
    if isinstance(location, Path):
        if partitioned := split_glob_path(location):
            directory, pattern = partitioned
            return [location, *directory.glob(pattern)]
        return [location]
    if isinstance(location, Connection):
        with suppress(duckdb.Error), add_sql_logging(location.cursor()) as cursor:
            query = "SELECT path FROM duckdb_databases() WHERE path IS NOT NULL"
            return [Path(path) for (path,) in cursor.execute(query).fetchall()]
        return []
    database = location.url.database
    return [Path(database)] if location.name == "sqlite" and database else []
