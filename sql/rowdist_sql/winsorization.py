"""Winsorization, so that a few extreme values cannot change a scale, a grid or a baseline."""

from typing import Any

import numpy as np

from rowdist_sql.arrays import FloatArray

TAIL_FRACTION = 0.005  # of the sample, at each end


def compute_trimmed_range(sorted_values: FloatArray) -> tuple[Any, Any]:
    """Return the quantiles at TAIL_FRACTION from each end, rounded inward to order statistics."""
    last_index = len(sorted_values) - 1
    tail_count = min(int(np.ceil(TAIL_FRACTION * last_index)), last_index // 2)
    return sorted_values[tail_count], sorted_values[-1 - tail_count]


def clip_tails(sorted_values: FloatArray) -> FloatArray:
    """Clip `sorted_values` to their trimmed range.

    If only the tails vary, that range is a single value. It is then widened by the median nonzero
    deviation, so that the result is not constant.
    """
    low, high = compute_trimmed_range(sorted_values)
    if low == high:
        deviations = np.abs(sorted_values[sorted_values != low] - low)
        if len(deviations):
            margin = np.quantile(deviations, 0.5, method="lower")
            low, high = low - margin, high + margin
    return sorted_values.clip(low, high)
