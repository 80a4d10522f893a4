"""Values that type inference encoded as sentinels only because they are far from all others.

Unless such a value is frequent, it is a value out of range rather than a placeholder.
"""

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist_sql.arrays import FloatArray
from rowdist_sql.type_inference.semantic.sentinels import (
    SentinelTransform,
    is_sentinel_date,
    is_sentinel_number,
)

# A sentinel is intentional if it exceeds both this row count and this fraction of the rows.
MAX_ACCIDENTAL_COUNT, MAX_ACCIDENTAL_FRACTION = 3, 0.005


def extract_isolated_values(batch: BatchContext, feature_index: int) -> FloatArray:
    """Return each row's isolated value in the column of `feature_index`, or NaN."""
    encoder, values = batch.encoder, np.full(len(batch.rows), np.nan)
    is_number = encoder.features[feature_index].type == "number"
    is_conventional = is_sentinel_number if is_number else is_sentinel_date
    for i in encoder.feature_ranges[encoder.get_column_index(feature_index)]:
        feature = encoder.features[i]
        if not isinstance(feature.transform, SentinelTransform):
            continue
        max_count = max(MAX_ACCIDENTAL_COUNT, MAX_ACCIDENTAL_FRACTION * feature.row_count)
        for code, text in enumerate(feature.values):
            if text is not None and feature.counts[code] <= max_count:
                value = np.array([float(text)])
                if np.isfinite(value[0]) and not is_conventional(value)[0]:
                    values[batch.rows.cells[:, i] == code] = value[0]
    return values
