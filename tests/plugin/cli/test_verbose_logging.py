"""Logging of stages and SQL statements, in the library and with --verbose."""

import io
import logging
import re

import duckdb
import pytest
from rich.console import Console
from rich.progress import Progress

from rowdist import progress
from rowdist.cli import main
from rowdist.cli.arguments import build_parser
from rowdist.cli.verbose_logging import log_to_console

RECORD_PATTERN = re.compile(r"^\[ *(\d+\.\d\d)s\] (\w+) ([\w.]+): (.*)$", re.MULTILINE)


@pytest.fixture
def database_path(orders, tmp_path):
    path = str(tmp_path / "shop.duckdb")
    with duckdb.connect(path) as connection:
        connection.from_df(orders[["product", "channel"]]).create("orders")
    return path


@pytest.mark.parametrize(
    "command", ["demo", "fit", "outliers", "mistakes", "cluster", "neighbors", "report"]
)
def test_every_command_accepts_verbose(command):
    argv = [command] if command == "demo" else [command, "orders.csv"]
    assert build_parser().parse_args([*argv, "--verbose"]).verbose
    assert not build_parser().parse_args(argv).verbose


def test_stages_and_sql_are_printed_to_stderr_only_with_verbose(database_path, capsys):
    assert main(["fit", database_path, "--verbose"]) == 0
    verbose_output = capsys.readouterr()
    records = RECORD_PATTERN.findall(verbose_output.err)
    stages = [message for _, level, _, message in records if level == "INFO"]
    assert stages == ["Reading the columns", "Counting", "Learning"]
    assert ("DEBUG", "rowdist.sql") in {(level, name) for _, level, name, _ in records}
    elapsed_seconds = [float(record[0]) for record in records]
    assert elapsed_seconds == sorted(elapsed_seconds)
    assert elapsed_seconds[-1] > 0

    assert main(["fit", database_path]) == 0
    default_output = capsys.readouterr()
    assert default_output.out == verbose_output.out
    assert not RECORD_PATTERN.search(default_output.err)
    logger = logging.getLogger("rowdist")
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)


def test_verbose_redacts_passwords_and_escapes_control_characters(database_path, capsys):
    forged_record = "[   1.00s] INFO rowdist.progress: Forged"
    query = f"FROM orders WHERE product NOT IN ('\x1b[2J[/x]\n{forged_record}', 'password=secret1')"
    assert main(["fit", database_path, "--query", query, "--verbose"]) == 0
    stderr = capsys.readouterr().err
    assert "\\x1b[2J[/x]" in stderr
    assert "password=***" in stderr
    assert "\x1b" not in stderr
    assert "secret1" not in stderr
    assert f"\n{forged_record}" not in stderr


@pytest.mark.slow
def test_verbose_demo_logs_the_stages_of_every_task(capsys):
    assert main(["demo", "--verbose"]) == 0
    records = RECORD_PATTERN.findall(capsys.readouterr().err)
    stages = [message for _, level, _, message in records if level == "INFO"]
    assert [stages.count(stage) for stage in ("Counting", "Checking", "Choosing k")] == [1, 1, 1]


def test_stage_is_logged_once_per_run_unless_suppressed(caplog):
    with caplog.at_level(logging.INFO, "rowdist"):
        for fraction in (0, 0.5, 0.5, 1, None):
            progress.report_progress("First", fraction)
            with progress.register_listener(None):
                progress.report_progress("Nested")
        for fraction in (0.5, 1, 0.5, 1):
            progress.report_progress("Second", fraction)
    assert caplog.record_tuples == [
        ("rowdist.progress", logging.INFO, stage) for stage in ("First", "Second", "Second")
    ]


def test_record_erases_progress_bar_and_redraws_it_below():
    stream = io.StringIO()
    console = Console(file=stream, force_terminal=True, force_interactive=True, highlight=False)
    with log_to_console(console), Progress(console=console, auto_refresh=False) as progress_bar:
        progress_bar.add_task("Bar")
        start = stream.tell()
        logging.getLogger("rowdist.progress").info("Stage")
        record_line, bar_line = stream.getvalue()[start:].split("\n")
    assert record_line.startswith("\r\x1b[2K")  # carriage return, then erase the line
    assert record_line.endswith("rowdist.progress: Stage")
    assert "Bar" in bar_line
