"""The kernel cache tolerates any state of its directory, and does not affect other numba code.

Each case needs a new process, so it runs the fastest-compiling kernel in a copy of the package.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rowdist

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")

# The vectors have one numeric dimension with one bin of slope 2, so a distance is 2 * |x - 1|.
KERNEL_SCRIPT = """
import numpy as np
from rowdist.kernels.pair_distance import compute_distances_to_vector
parameters, layout = np.array([2.0]), np.array([[0, 0, 1, 0]])
print(compute_distances_to_vector(parameters, layout, np.array([[4.0], [0.5]]), np.ones(1)))
"""
EXPECTED_STDOUT = "[6. 1.]\n"
CACHED_NOTICE = "rowdist: compiling for this machine, once (a few seconds)\n"
UNCACHED_NOTICE = (
    "rowdist: compiling for this machine (a few seconds). "
    "To do it only once, set NUMBA_CACHE_DIR to a directory that only you can write to.\n"
)


class Installation:
    """A copy of the package, and an empty home directory."""

    def __init__(self, root):
        self.root, self.package, self.home = root, root / "site" / "rowdist", root / "home"
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(rowdist.__file__).parent, self.package, ignore=ignore)
        self.home.mkdir()

    def run_script(self, code=KERNEL_SCRIPT, **variables):
        """Run `code` in a subprocess, assert its exit status and stdout, and return its stderr."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("NUMBA_", "XDG_"))
        }
        path = [str(self.package.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        overrides = {"HOME": str(self.home), "PYTHONPATH": os.pathsep.join(path)}
        command = [sys.executable, "-c", code]
        if os.name == "posix" and os.geteuid() == 0:
            # Root ignores permissions. Another user might be unable to read this Python, so the
            # child stays root and loses its privileges.
            command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *command]
        process = subprocess.run(
            command,
            env=inherited | overrides | variables,
            cwd=self.root,
            capture_output=True,
            text=True,
        )
        assert (process.returncode, process.stdout) == (0, EXPECTED_STDOUT), process.stderr
        return process.stderr

    def list_cache_files(self):
        return list(self.root.rglob("*.kernel"))


@pytest.fixture
def installation(tmp_path):
    yield Installation(tmp_path)
    for directory in tmp_path.rglob("*/"):
        directory.chmod(0o755)


def make_read_only(directory):
    for path in [directory, *directory.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)


def test_import_does_not_change_numba_state(installation):
    setup_script = """
import operator, os, numba
from numba.core import event
from numba.core.typing.templates import builtin_registry
from numba.experimental import jitclass

def get_state():
    settings = {name: value for name, value in vars(numba.config).items() if name.isupper()}
    listeners = {name: list(items) for name, items in event._registered.items() if items}
    operators = [f for f, _ in builtin_registry.globals if f in (operator.add, operator.mul)]
    return settings, listeners, operators, dict(os.environ)

numba.njit(lambda: 0)()  # numba registers its own operators on first use
before = get_state()
import rowdist.kernels.clustering, rowdist.kernels.mover_distance, rowdist.kernels.neighbor_search
"""
    check_script = """
assert get_state() == before
names = {}
exec("def double(x): return x * 2 + 0", names)
assert numba.njit(names["double"])(2) == 4

@jitclass([("size", numba.int64)])
class Box:
    def __init__(self, size):
        self.size = size

assert Box(3).size == 3
"""
    assert installation.run_script(setup_script + KERNEL_SCRIPT + check_script) == CACHED_NOTICE


def test_compiles_only_on_first_run_or_source_change(installation):
    assert installation.run_script() == CACHED_NOTICE
    assert installation.run_script() == ""
    with (installation.package / "kernels" / "simd.py").open("a") as source:
        source.write("# changed\n")
    assert installation.run_script() == CACHED_NOTICE
    assert len(installation.list_cache_files()) == 1


@pytest.mark.parametrize("statement", ["sys.stderr = None", "sys.stderr.close()"])
def test_compilation_notice_tolerates_missing_stderr(installation, statement):
    assert installation.run_script(f"import sys; {statement}" + KERNEL_SCRIPT) == ""


def test_corrupt_cache_file_is_replaced(installation):
    installation.run_script()
    [file] = installation.list_cache_files()
    original = file.read_bytes()
    # Zeroed machine code still unpickles, so only the checksum detects it.
    for corrupted in original[: len(original) // 2], original[:500] + bytes(500) + original[1000:]:
        file.write_bytes(corrupted)
        assert installation.run_script() == CACHED_NOTICE
    assert installation.run_script() == ""


@posix_only
def test_runs_uncached_without_writable_directory(installation):
    make_read_only(installation.root)
    assert installation.run_script() == UNCACHED_NOTICE
    assert not installation.list_cache_files()


@posix_only
def test_read_only_package_caches_in_home_directory(installation):
    make_read_only(installation.package)
    assert installation.run_script() == CACHED_NOTICE
    [file] = installation.list_cache_files()
    assert file.is_relative_to(installation.home)


@posix_only
def test_prebuilt_read_only_cache_is_used(installation):
    installation.run_script()
    make_read_only(installation.root)
    assert installation.run_script() == ""


@posix_only
def test_failed_cache_write_is_ignored(installation):
    limit_script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    stderr = installation.run_script(limit_script + KERNEL_SCRIPT, PYTHONDONTWRITEBYTECODE="1")
    assert stderr == CACHED_NOTICE


@posix_only
def test_world_writable_cache_is_not_used(installation):
    environment = {"NUMBA_CACHE_DIR": str(installation.root / "cache")}
    installation.run_script("import os; os.umask(0)" + KERNEL_SCRIPT, **environment)
    [file] = installation.list_cache_files()
    assert file.is_relative_to(installation.root / "cache")
    assert installation.run_script(**environment) == ""
    file.chmod(0o666)
    assert installation.run_script(**environment) == CACHED_NOTICE
    file.parent.chmod(0o777)
    modified_time = file.stat().st_mtime_ns
    assert installation.run_script(**environment) == UNCACHED_NOTICE
    assert file.stat().st_mtime_ns == modified_time
