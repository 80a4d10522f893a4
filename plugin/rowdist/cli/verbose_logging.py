"""The logging configuration of --verbose. The library itself installs no handler."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from rowdist.formatting.values import escape_unprintable
from rowdist_sql.errors import redact_passwords


class _ConsoleHandler(logging.Handler):
    """A handler that prints through a rich console, which keeps its progress bar below the log."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._start_seconds = time.monotonic()

    def format(self, record: logging.LogRecord) -> str:
        """Prefix the message with the elapsed time, the level and the logger's name.

        Continuation lines are indented, so that text in a statement cannot pass for a record.
        """
        elapsed_seconds = time.monotonic() - self._start_seconds
        lines = redact_passwords(record.getMessage()).strip().split("\n")
        message = "\n    ".join(map(escape_unprintable, lines))
        return f"[{elapsed_seconds:7.2f}s] {record.levelname} {record.name}: {message}"

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(self.format(record), soft_wrap=True)


@contextmanager
def log_to_console(console: Console) -> Iterator[None]:
    """Print every record of the `rowdist` logger hierarchy to `console`, within the context."""
    logger = logging.getLogger("rowdist")
    handler, previous_level = _ConsoleHandler(console), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)
