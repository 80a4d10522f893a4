"""Counting the keys of conditional distributions over a whole table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.kernels.runtime import map_in_parallel
from rowdist_sql.aggregation.key_counts import merge_key_counts
from rowdist_sql.arrays import build_slices
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

KEYS_PER_BLOCK = 1 << 22  # rows * hierarchies processed at once, which bounds memory

KeyCounter = Callable[[EncodedRows], Iterator[pa.Table]]
"""A function from rows to tables of partial counts, with the columns `key` and `rows`."""


def count_distributions(
    encoder: TableEncoder,
    distributions: list[ConditionalDistribution],
    rows: EncodedRows,
    row_count: int,
    count_table_keys: Callable[[KeyCounter], pa.Table],
) -> list[ConditionalDistribution]:
    """Return copies of `distributions` that hold the counts of the table's `row_count` rows.

    If `rows` is only a sample, `count_table_keys` is called to apply a KeyCounter to the whole
    table and sum its results.
    """
    if not distributions:
        return []
    key_counter = partial(_iter_key_counts, encoder, distributions)
    if len(rows) == row_count:
        return _attach_counts(distributions, merge_key_counts(key_counter(rows)))
    return _attach_counts(distributions, count_table_keys(key_counter))


def iter_blocks(
    rows: EncodedRows, distributions: list[ConditionalDistribution]
) -> Iterator[tuple[slice, EncodedRows]]:
    """Split `rows` into equal blocks that have at most about KEYS_PER_BLOCK keys."""
    hierarchy_count = sum(len(distribution.hierarchies) for distribution in distributions)
    block_count = 1 + len(rows) * hierarchy_count // KEYS_PER_BLOCK
    for i in range(block_count):
        block = slice(len(rows) * i // block_count, len(rows) * (i + 1) // block_count)
        yield block, rows[block]


def _iter_key_counts(
    encoder: TableEncoder, distributions: list[ConditionalDistribution], rows: EncodedRows
) -> Iterator[pa.Table]:
    """Yield a (key, rows) table per block, with the hierarchies' key spaces concatenated."""
    pairs = [
        (distribution, hierarchy)
        for distribution in distributions
        for hierarchy in distribution.hierarchies
    ]
    key_ranges = build_slices(hierarchy.key_space_size for _, hierarchy in pairs)

    def count_hierarchy_keys(batch: BatchContext, i: int) -> pa.Table:
        keys, counts = batch.count_keys(*pairs[i])
        return pa.table({"key": key_ranges[i].start + keys, "rows": counts})

    for _, block_rows in iter_blocks(rows, distributions):
        batch = BatchContext(encoder, block_rows, distributions, np.ones(len(block_rows), bool))
        yield pa.concat_tables(
            map_in_parallel(
                partial(count_hierarchy_keys, batch), range(len(pairs)), len(block_rows)
            )
        )


def _attach_counts(
    distributions: list[ConditionalDistribution], key_counts: pa.Table
) -> list[ConditionalDistribution]:
    """Return copies in which each hierarchy holds its part of the summed `_iter_key_counts`."""
    order = np.argsort(key_counts["key"].to_numpy())
    keys, counts = (key_counts[name].to_numpy()[order] for name in ("key", "rows"))
    counted_distributions = []
    key_offset = 0
    for distribution in distributions:
        hierarchies = []
        for hierarchy in distribution.hierarchies:
            start, stop = np.searchsorted(keys, [key_offset, key_offset + hierarchy.key_space_size])
            hierarchies.append(
                replace(hierarchy, keys=keys[start:stop] - key_offset, counts=counts[start:stop])
            )
            key_offset += hierarchy.key_space_size
        counted_distributions.append(replace(distribution, hierarchies=hierarchies))
    return counted_distributions
