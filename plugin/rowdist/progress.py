"""Progress reporting for long-running stages.

Every update goes to the registered listener, and the start of each stage is logged at INFO level
on the logger `rowdist.progress`. Nothing is displayed without a listener or a logging handler.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LOGGER = logging.getLogger(__name__)

# Receives a stage's description and its completed fraction, which is None if unknown.
ProgressListener = Callable[[str, float | None], None]


def _ignore_progress(description: str, completed_fraction: float | None) -> None:
    """Do nothing. Unlike a listener of None, this default does not suppress logging."""


_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=_ignore_progress)
_previous_update: ContextVar[tuple[str, float | None]] = ContextVar("update", default=("", None))


def report_progress(description: str, completed_fraction: float | None = None) -> None:
    """Report that the stage `description` is `completed_fraction` (0 to 1) done."""
    listener = _listener.get()
    if listener is None:
        return
    if _starts_stage(description, completed_fraction):
        LOGGER.info("%s", description)
    _previous_update.set((description, completed_fraction))
    listener(description, completed_fraction)


def _starts_stage(description: str, completed_fraction: float | None) -> bool:
    """Return whether an update has a new description, or restarts the previous stage."""
    previous_description, previous_fraction = _previous_update.get()
    if description != previous_description:
        return True
    if completed_fraction is None or previous_fraction is None:
        return False
    return completed_fraction < previous_fraction or completed_fraction == previous_fraction == 1


@contextmanager
def register_listener(listener: ProgressListener | None) -> Iterator[None]:
    """Send progress to `listener` within the context. None suppresses it, and its logging."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
