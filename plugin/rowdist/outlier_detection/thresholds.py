"""Conversion of a fraction of rows to flag into a score threshold."""

from numbers import Real

import numpy as np

from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import RowdistError

MAX_FLAG_FRACTION = 0.5


def validate_flag_fraction(fraction: object) -> None:
    """Raise RowdistError unless `fraction` is a number in (0, MAX_FLAG_FRACTION]."""
    is_in_range = isinstance(fraction, Real) and 0 < float(fraction) <= MAX_FLAG_FRACTION
    if isinstance(fraction, bool) or not is_in_range:
        raise RowdistError(
            f"flag must be a fraction of the rows above 0 and at most {MAX_FLAG_FRACTION}, "
            f"not {fraction!r}. One in a hundred is flag=0.01, or --flag 1%."
        )


def compute_threshold(scores: FloatArray, fraction: float) -> tuple[float, list[str]]:
    """Return the threshold that `fraction` of the scores, and at least one, exceed, and notes.

    Scores that tie at the boundary are not flagged. If that leaves fewer than half of the
    requested rows, a note says so.
    """
    target_count = max(round(fraction * len(scores)), 1)
    max_unflagged = np.partition(scores, -target_count - 1)[-target_count - 1]
    flagged = scores[scores > max_unflagged]
    threshold = float((max_unflagged + flagged.min()) / 2 if len(flagged) else max_unflagged)
    note = (
        f"{np.count_nonzero(scores == max_unflagged):,} rows tie just below the threshold, so "
        f"{len(flagged):,} are flagged where the share asks for {target_count:,}."
    )
    return threshold, [note] if 2 * len(flagged) < target_count else []
