"""Atomic replacement of files."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rowdist_sql.connections.permissions import (
    ReadRestriction,
    find_read_restrictions,
    restrict_mode,
)
from rowdist_sql.errors import RowdistError


@contextmanager
def write_atomically(path: Path, restrictions: Iterable[ReadRestriction]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block succeeds.

    Its mode satisfies `restrictions`, and is no wider than that of the file that it replaces.
    """
    final_path = Path(os.path.realpath(path))
    temporary_path = final_path.with_name(f".{final_path.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    write_path = temporary_path
    try:
        with ExitStack() as stack:
            # On Linux, write to an anonymous file, so that a killed process leaves nothing behind.
            with suppress(AttributeError, OSError):
                proc_descriptor = os.open("/proc/self/fd", os.O_RDONLY)
                stack.callback(os.close, proc_descriptor)
                descriptor = os.open(final_path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
                stack.callback(os.close, descriptor)
                write_path = Path(f"/proc/self/fd/{descriptor}")
            write_path.touch()
            if final_path.exists() and hasattr(os, "chown"):
                with suppress(PermissionError):  # then `restrict_mode` clears the group's bits
                    os.chown(write_path, -1, final_path.stat().st_gid)
            restrictions = {*restrictions, *find_read_restrictions(final_path)}
            restrict_mode(write_path, restrictions)
            yield write_path
            with write_path.open("rb+") as file:
                os.fsync(file.fileno())
            if final_path.exists():
                shutil.copymode(final_path, write_path)
                restrict_mode(write_path, restrictions)
            if write_path != temporary_path:
                os.link(write_path.name, temporary_path, src_dir_fd=proc_descriptor)
        temporary_path.replace(final_path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise RowdistError(
            f"Cannot write {str(final_path)!r}: {reason}. Nothing was changed."
        ) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
