"""Samples that depend on a table's content, and not on its row order, column order or names.

Rows are hashed by their cells. A sample of encoded rows takes the smallest seeded hashes, and a
sample of an engine's rows takes a seeded choice of ranks in the order of the hashes.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.arrays import HashArray, IntArray, sort_hash_indices
from rowdist_sql.features import Feature
from rowdist_sql.features.encoded_rows import HASH_MULTIPLIER, EncodedRows
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES
from rowdist_sql.schema.table import Table


def draw_indices(count: int, size: int, seed: int = 0) -> IntArray:
    """Return up to `size` distinct indices below `count`, in random order."""
    return np.random.default_rng(seed).choice(count, min(size, count), replace=False)


def slice_evenly(count: int, size: int) -> slice:
    """Return a slice of at most `size` evenly spaced items out of `count`.

    The items must be in an order that their content determines.
    """
    return slice(None, None, 1 + count // size)


def argsort_rows(rows: EncodedRows, features: Sequence[Feature]) -> IntArray:
    """Return the indices that sort encoded rows by their hashes."""
    return sort_hash_indices(rows.hash_rows(features))


def draw_row_indices(
    rows: EncodedRows, features: Sequence[Feature], size: int, seed: int = 0
) -> IntArray:
    """Return the indices of up to `size` encoded rows, in random order."""
    return select_smallest_keys(compute_sampling_keys(rows, features), size, seed)


def compute_sampling_keys(rows: EncodedRows, features: Sequence[Feature]) -> HashArray:
    """Return a hash for each row. Copies of a row get different ones, so each is drawn alone."""
    hashes = rows.hash_rows(features)
    order = sort_hash_indices(hashes)
    sorted_hashes = hashes[order]
    ranks = np.arange(len(rows), dtype=np.uint64)
    is_first_copy = np.r_[True, sorted_hashes[1:] != sorted_hashes[:-1]][: len(rows)]
    copy_numbers = ranks - np.maximum.accumulate(ranks * is_first_copy)
    hashes[order] = _mix_bits(sorted_hashes) + copy_numbers
    return hashes


def select_smallest_keys(keys: HashArray, size: int, seed: int = 0) -> IntArray:
    """Return the indices of the `size` smallest `keys`, after mixing each with `seed`.

    This is a bottom-k sample: changing one row of the table changes at most one row of the sample.
    """
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    priorities = _mix_bits(keys ^ salt)
    if size >= len(keys):
        return np.argsort(priorities)
    smallest = np.argpartition(priorities, size)[:size]
    return smallest[np.argsort(priorities[smallest])]


def _mix_bits(values: HashArray) -> HashArray:
    """Apply a bijection under which similar `values` give unrelated results."""
    for _ in range(2):
        values = (values ^ (values >> 32)) * np.uint64(HASH_MULTIPLIER)
    return np.asarray(values ^ (values >> 32))


def draw_rows(
    rows: EncodedRows, features: Sequence[Feature], size: int, seed: int = 0
) -> EncodedRows:
    """Return up to `size` encoded rows, in random order."""
    return rows[draw_row_indices(rows, features, size, seed)]


def draw_positions(engine: Engine, names: Sequence[str], size: int, seed: int = 0) -> IntArray:
    """Return the positions of up to `size` of the engine's rows, in random order.

    Only the columns in `names` determine the sample. With none, all rows are equal.
    """
    ranks = draw_indices(engine.row_count, size, seed)
    if not names:
        return ranks
    cells = [_build_cell_sql(engine.table, name) for name in sort_columns(engine, names)]
    row_hash = f"(hash({', '.join(cells)}) >> 1)::BIGINT"
    return engine.find_indices_by_hash_rank(names, row_hash, ranks)


def draw_sorted_positions(
    engine: Engine, names: Sequence[str], size: int, seed: int = 0
) -> IntArray:
    """Return `draw_positions` in ascending order. A table of at most `size` rows is not read."""
    if engine.row_count <= size:
        return np.arange(engine.row_count)
    return np.sort(draw_positions(engine, names, size, seed))


def sort_columns(engine: Engine, names: Sequence[str]) -> list[str]:
    """Return `names` sorted by a checksum of each column's cells.

    Columns with equal checksums hold the same values, so they are compared by the rows in which
    those occur. Names only order the columns that this leaves interchangeable.
    """
    cells = {name: _build_cell_sql(engine.table, name) for name in sorted(names)}
    checksums = _compute_checksums(engine, names, list(cells.values()))
    distinct_count = 0
    while distinct_count < len(set(checksums)) < len(cells):
        distinct_count = len(set(checksums))
        checksums = _compute_checksums(engine, names, list(cells.values()), checksums)
    return [name for _, name in sorted(zip(checksums, cells, strict=True))]


def _build_cell_sql(table: Table, name: str) -> str:
    """Return SQL for a value that equal cells share, whatever type stores them."""
    field = table.get_field(name)
    return field.number_sql if field.type in QUANTITATIVE_TYPES else field.text_sql


def _compute_checksums(
    engine: Engine, names: Sequence[str], cells: Sequence[str], previous: Sequence[int] = ()
) -> list[int]:
    """Sum the hashes of each of `cells`. With `previous` checksums, each hash includes its row."""
    hashes = [f"hash({cell}) AS _{i}" for i, cell in enumerate(cells)]
    salted = [
        f"(hash(xor(_{i}, {salt}::UBIGINT)) >> 16)::BIGINT" for i, salt in enumerate(previous)
    ]
    row_hash = f"hash(list_sum([{', '.join(salted)}]))" if previous else "0::UBIGINT"
    sums = [f"sum((hash(xor(_{i}, _row)) >> 33)::INTEGER)::BIGINT" for i in range(len(cells))]
    clauses = ", ".join(sums), row_hash, ", ".join(hashes)
    if clauses not in engine.checksums:
        partial_sums = engine.map_partitions(names, partial(_query_checksums, *clauses))
        engine.checksums[clauses] = [
            sum(filter(None, column.to_pylist())) for column in partial_sums.columns
        ]
    return engine.checksums[clauses]


def _query_checksums(sums: str, row_hash: str, hashes: str, table: Table) -> pa.Table:
    subquery = f"SELECT *, {row_hash} AS _row FROM (SELECT {hashes} FROM {table.relation})"
    return table.run_query(f"SELECT {sums} FROM ({subquery})")
