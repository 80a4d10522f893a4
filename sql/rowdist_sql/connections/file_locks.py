"""Preservation of the process's locks on a database file that the user has open.

Closing any descriptor of a file releases all of the process's POSIX locks on it. Another process
could then write concurrently with the user's connection, and one of them would lose rows.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def read_first_bytes(path: Path, byte_count: int) -> bytes:
    """Read the start of a file, through a descriptor that is already open if there is one."""
    for descriptor in _find_open_descriptors(path):
        with suppress(OSError):  # the descriptor is write-only
            return os.pread(descriptor, byte_count, 0)
    with path.open("rb") as file:
        return file.read(byte_count)


def restore_lock(path: Path) -> None:
    """Reacquire the lock on an attached file, which DuckDB releases when a second open fails."""
    for descriptor in _find_open_descriptors(path):
        import fcntl  # available on every system that has /dev/fd

        access_mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        lock_type = fcntl.LOCK_SH if access_mode == os.O_RDONLY else fcntl.LOCK_EX
        with suppress(OSError):
            fcntl.lockf(descriptor, lock_type | fcntl.LOCK_NB)


def _find_open_descriptors(path: Path) -> Iterator[int]:
    file_status = path.stat()
    for entry in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # the descriptor was closed after the listing
            if os.path.samestat(os.fstat(int(entry.name)), file_status):
                yield int(entry.name)
