"""Terminal output: results on standard output, progress and warnings on standard error."""

import io
import sys
import warnings
from contextlib import ExitStack
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from rowdist import progress
from rowdist.cli.verbose_logging import log_to_console
from rowdist.formatting.summaries import Summary
from rowdist.formatting.values import escape_unprintable
from rowdist_sql.errors import RowdistWarning

PIPED_WIDTH = 160  # characters per line, for a stream that is not a terminal
# The minimum time between progress lines, which replace the bar if stderr is not a terminal.
PROGRESS_INTERVAL_SECONDS = 10


class Terminal:
    """A context manager that displays a command's output, with control characters escaped.

    It shows progress while it is open. It records warnings, and prints them as notes on a
    successful exit, except those that were already printed with the result. With `verbose`, it
    also prints the log to standard error.
    """

    def __init__(self, *, verbose: bool = False) -> None:
        self._is_verbose = verbose

    def __enter__(self) -> Self:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._stdout = _create_console(stderr=False)
        self._stderr = _create_console(stderr=True)
        self._printed_lines: set[str] = set()

        self._progress_bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._stderr,
            transient=True,
            redirect_stdout=False,
            disable=not self._stderr.is_terminal,
        )
        self._task_id = self._progress_bar.add_task("Reading", total=None)
        self._last_progress_seconds = 0.0

        self._exit_stack = ExitStack()
        self._warnings = self._exit_stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", RowdistWarning)
        if self._is_verbose:
            self._exit_stack.enter_context(log_to_console(self._stderr))
        self._exit_stack.enter_context(progress.register_listener(self._update_progress))
        self._exit_stack.enter_context(self._progress_bar)
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        self._exit_stack.close()
        if exception_type is not None:
            return
        unique_notes = dict.fromkeys(str(warning.message) for warning in self._warnings or ())
        for note in unique_notes:
            if note not in self._printed_lines:
                self._stderr.print(f"Note: {escape_unprintable(note)}", soft_wrap=True)

    def print_line(self, line: str, style: str = "") -> None:
        """Print `line` to standard output in the rich `style`, without wrapping it."""
        self._progress_bar.stop()
        self._printed_lines.add(line)
        self._stdout.print(escape_unprintable(line), style=style, soft_wrap=True)

    def print_verbatim(self, text: str) -> None:
        """Print machine-readable `text`. Control characters are escaped only on a terminal."""
        self._progress_bar.stop()
        if self._stdout.is_terminal:
            text = "\n".join(map(escape_unprintable, text.split("\n")))
        print(text)

    def show_summary(self, summary: Summary) -> None:
        """Print the title, table and notes of `summary`, with numeric columns right-aligned."""
        self.print_line(summary.title, "bold")
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        cells = summary.format_table()
        for name, dtype in zip(cells.columns, summary.table.dtypes, strict=True):
            is_numeric = dtype.kind in "iuf"
            table.add_column(
                name, justify="right" if is_numeric else "left", overflow="fold", no_wrap=is_numeric
            )
        for row in cells.itertuples(index=False):
            table.add_row(*row)
        if len(cells):
            self._stdout.print(table)
        for note in summary.notes:
            self.print_line(note)
        self._stdout.print()

    def _update_progress(self, description: str, completed_fraction: float | None) -> None:
        task = self._progress_bar.tasks[0]
        # The total exceeds 1 because rich stops the timer of a task that reaches its total.
        task.total = None if completed_fraction is None else 1.001
        self._progress_bar.update(
            self._task_id, description=description, completed=completed_fraction or 0
        )
        self._progress_bar.start()

        elapsed_seconds = task.elapsed or 0
        is_line_due = elapsed_seconds > self._last_progress_seconds + PROGRESS_INTERVAL_SECONDS
        if self._progress_bar.disable and is_line_due:
            self._last_progress_seconds = elapsed_seconds
            suffix = "" if completed_fraction is None else f": {completed_fraction:.0%}"
            self._stderr.print(description + suffix)


def _create_console(*, stderr: bool) -> Console:
    """Create a console that prints text literally: no markup, emoji codes or highlighting."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)
