"""Logging of SQL statements at DEBUG level, on the logger `rowdist.sql`.

Only the text of a statement is logged, with passwords redacted: never its bound parameters, COPY
data or results. Literals in the text, such as a column's frequent categories, do appear.
"""

import logging
from collections.abc import Iterator
from typing import Any, Self, TypeVar, cast

from rowdist_sql.errors import redact_passwords

LOGGER = logging.getLogger("rowdist.sql")

# Methods of a DuckDB connection or a DB-API cursor whose first argument is a statement.
_STATEMENT_METHODS = frozenset({"execute", "executemany", "sql", "copy"})
# Methods that run the statement of the same name.
_TRANSACTION_METHODS = frozenset({"begin", "commit", "rollback"})

_Handle = TypeVar("_Handle")


def is_sql_logging_enabled() -> bool:
    return LOGGER.isEnabledFor(logging.DEBUG)


def log_statement(statement: str) -> None:
    """Log `statement`, escaping control characters other than newlines for the terminal."""
    characters = [
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in redact_passwords(statement)
    ]
    LOGGER.debug("%s", "".join(characters))


def add_sql_logging(handle: _Handle) -> _Handle:
    """Return a proxy that logs the statements run on a DuckDB connection or a DB-API cursor.

    If logging is disabled, return `handle` itself, so that statements have no overhead.
    """
    if isinstance(handle, _LoggingProxy) or not is_sql_logging_enabled():
        return handle
    return cast("_Handle", _LoggingProxy(handle))


class _LoggingProxy:
    """A delegating wrapper, because DuckDB's connection has no hook and cannot be subclassed."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._handle, name)
        if not callable(attribute):
            return attribute

        def call_method(*arguments: Any, **options: Any) -> Any:
            if name in _STATEMENT_METHODS:
                log_statement(str(arguments[0]))
            elif name in _TRANSACTION_METHODS:
                log_statement(name.upper())
            result = attribute(*arguments, **options)
            return self if result is self._handle else result  # chained calls are logged too

        return call_method

    def __iter__(self) -> Iterator[Any]:
        yield from self._handle

    def __enter__(self) -> Self:
        self._handle.__enter__()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._handle.__exit__(*exception_info)
