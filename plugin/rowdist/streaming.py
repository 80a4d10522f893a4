"""Batchwise computation of one value per row, for tables of any size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowdist import progress, sampling
from rowdist.distance.metric import Metric
from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.arrays import IntArray
from rowdist_sql.features.encoded_rows import EncodedRows, concatenate_optional_tables
from rowdist_sql.readers.sources import Data
from rowdist_sql.spill import spill_to_map

BatchFunction = Callable[[EncodedRows], NDArray[Any]]
"""Returns one value for each row of a batch."""
RowCollector = Callable[[Iterable[EncodedRows], int], EncodedRows]
"""Consumes all batches of a table, given its row count, and returns the rows to retain."""


class ScanResult(NamedTuple):
    """The output of `scan_table`."""

    values: NDArray[Any]
    keys: pa.Table | None
    rows: EncodedRows
    """The rows that the collector retained."""
    notes: Sequence[str]
    """The reader's notes on the whole table."""


def map_batches(metric: Metric, data: Data | EncodedRows, function: BatchFunction) -> NDArray[Any]:
    """Encode `data` in batches, and return the concatenated values of `function`."""
    return np.concatenate([function(rows) for rows in metric.encoder.encode_batches(data)])


def scan_table(
    metric: Metric,
    engine: Engine,
    function: BatchFunction,
    description: str,
    collect_rows: RowCollector,
) -> ScanResult:
    """Apply `function` to every batch, reporting progress under `description`.

    Values and keys come from the same pass, so they stay aligned if the row order is unstable.
    """
    values, keys, notes = [], [], []

    def process_batches() -> Iterator[EncodedRows]:
        for batch in metric.encoder.scan_batches(engine, include_keys=True):
            with progress.register_listener(None):  # suppresses the progress within a batch
                values.append(function(batch.rows))
            keys.append(batch.keys)
            notes.append(batch.notes)
            progress.report_progress(description, sum(map(len, values)) / max(engine.row_count, 1))
            yield batch.rows

    rows = collect_rows(process_batches(), engine.row_count)
    return ScanResult(np.concatenate(values), concatenate_optional_tables(keys), rows, notes[0])


def collect_all_rows(batches: Iterable[EncodedRows], row_count: int) -> EncodedRows:
    """Concatenate the batches in memory or, for a large table, in a memory-mapped spill file."""
    if row_count <= sampling.MAX_UNSAMPLED_ROW_COUNT:
        return EncodedRows.concatenate_rows(batches)
    unseen: dict[float, str | None] = {}

    def write_cells(file: IO[bytes]) -> None:
        for rows in batches:
            file.write(np.ascontiguousarray(rows.cells).data)
            unseen.update(rows.unseen)

    return EncodedRows(np.frombuffer(spill_to_map(write_cells)).reshape(row_count, -1), unseen)


def collect_rows_at(
    batches: Iterable[EncodedRows], row_count: int, row_indices: IntArray
) -> EncodedRows:
    """Return the rows at the sorted `row_indices`. `row_count` is only for `RowCollector`."""
    selected, offset = [], 0
    for rows in batches:
        selected.append(sampling.select_sampled_rows(rows, offset, row_indices))
        offset += len(rows)
    return EncodedRows.concatenate_rows(selected)
