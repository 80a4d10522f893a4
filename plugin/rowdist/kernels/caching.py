"""A disk cache of compiled kernels, so that only the first run waits for the compiler.

numba's built-in cache raises when no directory is writable, executes corrupt files and other
users' files, and misses a change to a callee in another module. Here a missing, stale, corrupt or
untrusted file is a cache miss: the kernel is compiled, and the file is replaced if possible.
"""

import hashlib
import os
import pickle
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

# Python executes the bytecode in this directory, so it is as trusted as the package itself.
_PYCACHE = Path(__file__).parent / "__pycache__"
_KERNEL_SOURCES = sorted(
    source.read_bytes()
    for source in resources.files("rowdist.kernels").iterdir()
    if source.name.endswith(".py")
)
# Part of every checksum, so that a change to any kernel or to the compiler invalidates the cache.
_CODE_VERSION = repr((_KERNEL_SOURCES, numba.__version__, llvmlite.__version__)).encode()
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One kernel's cache. Each signature has a file: a checksum, then the pickled machine code."""

    def __init__(self, kernel_name: str) -> None:
        self._kernel_name = kernel_name

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None on a cache miss, after which numba compiles it."""
        context.refresh()  # loads the symbols that the cached code links to, as numba's cache does
        file_name = self._build_file_name(signature, context.codegen())
        for directory in _list_cache_directories():
            if pickled := _read_cache_file(directory / file_name):
                return compiler.CompileResult._rebuild(context, *pickle.loads(pickled))
        _print_compilation_notice()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it embeds addresses from this process
            return
        if directory := _find_writable_directory():
            file_name = self._build_file_name(signature, compiled.codegen)
            _write_cache_file(directory / file_name, serialize.dumps(compiled._reduce()))

    def _build_file_name(self, signature: Any, codegen: Any) -> str:
        """Return a name that omits `_CODE_VERSION`, so that an upgrade overwrites stale files."""
        target = repr((signature, codegen.magic_tuple(), sys.version))
        return f"{self._kernel_name}.{_compute_short_hash(target)}.kernel"


def _list_cache_directories() -> list[Path]:
    """Return the candidate cache directories in order of preference."""
    if not _KERNEL_SOURCES:  # a frozen executable has no sources with which to detect stale code
        return []
    subdirectory = f"rowdist-{_compute_short_hash(str(_PYCACHE))}"  # one per installation
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, subdirectory)]
    user_directory = Path(user_cache_dir("numba", appauthor=False), subdirectory)
    if not user_directory.is_absolute():  # the user has no home directory, so "~" is unexpanded
        return [_PYCACHE]
    return [_PYCACHE, user_directory]


def _find_writable_directory() -> Path | None:
    for directory in _list_cache_directories():
        with suppress(OSError):
            directory.mkdir(0o755, parents=True, exist_ok=True)
            if directory == _PYCACHE or _is_trusted(directory.lstat()):
                tempfile.TemporaryFile(dir=directory).close()
                return directory
    return None


def _is_trusted(status: os.stat_result) -> bool:
    """Return whether only the current user and root can write to the file or directory."""
    if sys.platform == "win32":  # mode bits there do not describe other users' access
        return True
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (0, os.geteuid()) and not others_can_write


def _read_cache_file(path: Path) -> bytes | None:
    """Return the pickled kernel, or None if the file is missing, untrusted, corrupt or stale."""
    is_in_package = path.parent == _PYCACHE
    with suppress(OSError):
        if not (is_in_package or _is_trusted(path.parent.lstat())):
            return None
        with path.open("rb") as file:
            # The open file is checked too, since the directory may be replaced after its check.
            if not (is_in_package or _is_trusted(os.fstat(file.fileno()))):
                return None
            checksum, pickled = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _compute_checksum(path, pickled):
            return pickled
    return None


def _write_cache_file(path: Path, pickled: bytes) -> None:
    """Write non-atomically. The checksum detects a file cut short by a full disk or a race."""
    with suppress(OSError):
        path.unlink(missing_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.write(_compute_checksum(path, pickled) + pickled)


def _compute_checksum(path: Path, pickled: bytes) -> bytes:
    return hashlib.sha256(_CODE_VERSION + path.name.encode() + pickled).digest()


def _compute_short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


@cache  # prints once per process
def _print_compilation_notice() -> None:
    if _find_writable_directory():
        notice = "rowdist: compiling for this machine, once (a few seconds)"
    else:
        notice = (
            "rowdist: compiling for this machine (a few seconds). "
            "To do it only once, set NUMBA_CACHE_DIR to a directory that only you can write to."
        )
    if sys.stderr is not None:  # print(file=None) would write to stdout
        with suppress(OSError, ValueError):  # a broken pipe, or a closed stream
            print(notice, file=sys.stderr)
