"""The import error for a host library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def report_missing_extra(extra: str) -> Iterator[None]:
    """Re-raise a ModuleNotFoundError in the block with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"rowdist_integrations.{extra} needs {error.name!r}. "
            f"Install it with: pip install 'rowdist[{extra}]'",
            name=error.name,
        ) from error
