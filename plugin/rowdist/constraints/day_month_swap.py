"""The date that results from exchanging a date's day and month."""

import numpy as np

from rowdist_sql.arrays import FloatArray
from rowdist_sql.schema.fields import SECONDS_PER_DAY, SECONDS_PER_YEAR

MAX_ABSOLUTE_SECONDS = 8000 * SECONDS_PER_YEAR


def swap_day_and_month(seconds: FloatArray) -> FloatArray:
    """Return each date swapped, at the same time of day; NaN if that is no other valid date."""
    is_valid = np.abs(seconds) < MAX_ABSOLUTE_SECONDS
    days = (np.where(is_valid, seconds, 0) // SECONDS_PER_DAY).astype(np.int64).view("M8[D]")
    months, years = days.astype("M8[M]"), days.astype("M8[Y]")
    day_offsets, month_offsets = (days - months).astype(np.int64), (months - years).astype(np.int64)
    swapped_days = (years.astype("M8[M]") + day_offsets).astype("M8[D]") + month_offsets
    is_valid &= (day_offsets < 12) & (day_offsets != month_offsets)
    shifts = (swapped_days - days).astype(np.int64) * SECONDS_PER_DAY
    return np.where(is_valid, seconds + shifts, np.nan)
