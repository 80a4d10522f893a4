"""A write that is interrupted by a kill, a full disk or a server failure changes nothing."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

import rowdist
from support.paths import REPOSITORY_ROOT
from support.servers import SERVERS, Database, get_server_url, select_databases
from support.writers import ROW_TUPLES, write_rows

pytestmark = pytest.mark.slow


# A script that pauses after sending half of its rows, so that a test can kill it or its server.
WRITER_SCRIPT = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv, rowdist
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers import result_schema, table_loading, targets

def wait_for_input():
    print("halfway", flush=True)
    sys.stdin.readline()

def add_pause(iter_batches):
    def iter_paused_batches(rows, dialect):
        yield from iter_batches(rows[: len(rows) // 2], dialect)
        wait_for_input()
        yield from iter_batches(rows[len(rows) // 2 :], dialect)
    return iter_paused_batches

def write_half_of_csv(rows, file, options, write_csv=pyarrow.csv.write_csv):
    write_csv(rows[: len(rows) // 2], file, options)
    wait_for_input()

target, name, row_count = sys.argv[1:]
table_loading._iter_row_batches = add_pause(table_loading._iter_row_batches)
pyarrow.csv.write_csv = write_half_of_csv
noise = np.random.default_rng(0).bytes(500 * int(row_count))
rows = pa.table({"reason": [noise[i : i + 500].hex() for i in range(0, len(noise), 500)]})
columns = ("row", "score", "reason")
schema = result_schema.ResultSchema("test", layouts=[columns], known_columns=frozenset(columns))
try:
    targets.write_results(
        rows, target, name or None, replace=True, provenance=Provenance(), schema=schema
    )
except rowdist.RowdistError as error:
    sys.exit(f"refused: {error}")
"""


def limit_file_size(size):
    """Return a `preexec_fn` that limits every file to `size` bytes, to simulate a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def start_writer(target, name, row_count=40_000, **options):
    command = [sys.executable, "-c", WRITER_SCRIPT, str(target), name, str(row_count)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes, **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_table_unchanged(database):
    assert len(rowdist.table(database.source, "scores")) == 2
    assert database.run("SELECT * FROM scores") == ROW_TUPLES
    assert database.list_tables() == ["scores"]


def test_killed_writer_preserves_existing_table(database):
    write_rows(database.source, "scores")
    size = Path(database.source).stat().st_size if database.system == "duckdb" else 0
    with start_writer(database.source, "scores", 400_000 if size else 40_000) as process:
        if size:  # DuckDB writes in one statement: kill it once the file starts to grow
            wait_until(lambda: Path(database.source).stat().st_size > size)
        else:
            assert process.stdout.readline() == "halfway\n"
        process.kill()
    assert_table_unchanged(database)


def test_killed_writer_preserves_existing_file(tmp_path):
    write_rows(tmp_path / "out.csv")
    expected = (tmp_path / "out.csv").read_text()
    with start_writer(tmp_path / "out.csv", "", 1000) as process:
        assert process.stdout.readline() == "halfway\n"
        process.kill()
    assert (tmp_path / "out.csv").read_text() == expected
    assert len(list(tmp_path.iterdir())) == 1 or not hasattr(os, "O_TMPFILE")


def assert_writer_failed(process):
    with process:
        assert process.communicate("\n")[1].splitlines()[-1].startswith("refused: Cannot write")


@select_databases("duckdb", "sqlite")
def test_full_disk_preserves_existing_table(database):
    write_rows(database.source, "scores")
    assert_writer_failed(
        start_writer(database.source, "scores", 10_000, preexec_fn=limit_file_size(2 << 20))
    )
    assert_table_unchanged(database)


@select_databases("duckdb", "sqlite")
def test_full_disk_leaves_no_new_database(database, tmp_path):
    assert_writer_failed(
        start_writer(database.source, "scores", 10_000, preexec_fn=limit_file_size(2 << 20))
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", ["out.csv", "out.parquet"])
def test_full_disk_preserves_existing_file(tmp_path, file):
    write_rows(tmp_path / file)
    expected = (tmp_path / file).read_bytes()
    assert_writer_failed(
        start_writer(tmp_path / file, "", 10_000, preexec_fn=limit_file_size(2 << 20))
    )
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]


@pytest.fixture(scope="module")
def disposable_servers():
    """Start two more servers, with files limited to 24 MB, and yield their environment."""
    get_server_url("postgresql")
    script = REPOSITORY_ROOT / ".ci" / "servers"
    command = [script, "sh", "-c", "env | grep ^ROWDIST_TEST_; cat"]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    set_limit = limit_file_size(24 << 20)
    with subprocess.Popen(command, text=True, preexec_fn=set_limit, **pipes) as process:
        yield dict(process.stdout.readline().strip().split("=", 1) for _ in range(3))


def is_server_available(database):
    try:
        return database.run("SELECT 1")
    except sa.exc.OperationalError:
        time.sleep(0.1)
        return False


@pytest.mark.parametrize("system", SERVERS)
@pytest.mark.parametrize("failure_mode", ["killed", "full"])
def test_server_failure_preserves_existing_table(disposable_servers, system, failure_mode):
    database = Database(system, disposable_servers[f"ROWDIST_TEST_{system.upper()}"])
    write_rows(database.source, "scores", replace=True)
    process = start_writer(database.source, "scores", 40_000 if failure_mode == "full" else 4000)
    if failure_mode == "killed":
        assert process.stdout.readline() == "halfway\n"
        pid = int(
            Path(disposable_servers["ROWDIST_TEST_SERVERS"], system, "pid").read_text().split()[0]
        )
        # On SIGQUIT, PostgreSQL terminates all of its processes without a checkpoint.
        os.kill(pid, signal.SIGQUIT if system == "postgresql" else signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{pid}").exists())
    assert_writer_failed(process)
    wait_until(lambda: is_server_available(database))
    assert_table_unchanged(database)
