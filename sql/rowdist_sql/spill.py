"""Spilling to disk: data is appended to an anonymous temporary file, and read as memory maps."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from rowdist_sql.errors import RowdistError, get_first_line


class SpillFile:
    """An anonymous temporary file, deleted once it and all of its maps are garbage collected."""

    def __init__(self) -> None:
        with _translate_os_errors():
            self._file = tempfile.TemporaryFile(prefix="rowdist-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, _discard_file, self._file)

    def append_segment(self, write: Callable[[IO[bytes]], None]) -> range:
        """Call `write` at a page-aligned end of the file, and return the byte range it wrote."""
        with self._lock, _translate_os_errors():
            start = pad_file(self._file, mmap.ALLOCATIONGRANULARITY)
            write(self._file)
            if self._file.tell() == start:
                self._file.write(b"\0")  # mmap takes a length of 0 for the whole file
            self._file.flush()
            return range(start, self._file.tell())

    def map_segment(self, segment: range, *, writable: bool = False) -> mmap.mmap:
        """Map a result of `append_segment`. Changes to a `writable` map are private to it."""
        access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
        with _translate_os_errors():
            return mmap.mmap(self._file.fileno(), len(segment), offset=segment.start, access=access)


def spill_to_map(write: Callable[[IO[bytes]], None]) -> mmap.mmap:
    """Return a read-only map of what `write` writes to a new spill file."""
    file = SpillFile()
    return file.map_segment(file.append_segment(write))


def pad_file(file: IO[bytes], alignment: int) -> int:
    """Write zeros up to a multiple of `alignment` bytes, and return that offset."""
    file.write(bytes(-file.tell() % alignment))
    return file.tell()


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries a failed write, which was already reported
        file.close()


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RowdistError(
            f"Cannot write rows to the temporary directory {tempfile.gettempdir()!r}: "
            f"{error.strerror or get_first_line(error)}. "
            "Free space there, or set TMPDIR to another."
        ) from error
