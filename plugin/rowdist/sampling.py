"""Selection of the rows that a task holds in memory: all, or a seeded sample of a large table.

Rows are sampled by their content, so results do not depend on row order.
"""

import numpy as np

from rowdist.distance.metric import Metric
from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.aggregation.sampling import draw_sorted_positions
from rowdist_sql.arrays import IntArray
from rowdist_sql.errors import validate_number
from rowdist_sql.features.encoded_rows import EncodedBatch, EncodedRows

MAX_UNSAMPLED_ROW_COUNT = 500_000
SAMPLE_SIZE = 100_000


def sample_by_content(metric: Metric, engine: Engine, seed: int) -> IntArray:
    """Return the sorted indices of all rows or, above MAX_UNSAMPLED_ROW_COUNT, of a sample."""
    validate_number("seed", seed, 0, is_integer=True)
    if engine.row_count <= MAX_UNSAMPLED_ROW_COUNT:
        return np.arange(engine.row_count)
    engine.prepare_columns(metric.names)
    return draw_sorted_positions(engine, metric.names, SAMPLE_SIZE, seed)


def read_batch(metric: Metric, engine: Engine, row_indices: IntArray | None = None) -> EncodedBatch:
    """Return the encoded rows and keys at the sorted `row_indices`, or of the whole table."""
    batches = metric.encoder.scan_batches(engine, row_indices, include_keys=True)
    return EncodedBatch.concatenate_batches(batches)


def select_sampled_rows(batch: EncodedRows, offset: int, row_indices: IntArray) -> EncodedRows:
    """Return the rows of `batch`, which starts at table row `offset`, that are in the sample.

    `row_indices` is sorted, and indexes the whole table.
    """
    start, stop = row_indices.searchsorted([offset, offset + len(batch)])
    if stop - start == len(batch):
        return batch
    return batch.select_rows(row_indices[start:stop] - offset)
