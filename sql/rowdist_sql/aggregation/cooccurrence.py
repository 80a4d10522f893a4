"""Co-occurrence counts: the contingency table of every pair of features.

One scan maps each cell to its bin index, and packs the indices of a block of a few features into
one small integer code. Each pair of blocks is then one GROUP BY, which NumPy marginalizes to every
pair of features. DuckDB counts every stored table, and NumPy only a small frame in memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rowdist_sql.arrays import FloatArray, IntArray, build_slices
from rowdist_sql.features import Feature
from rowdist_sql.queries import render_query
from rowdist_sql.schema.stores import ArrowStore
from rowdist_sql.schema.table import Table, build_select_list

MAX_BLOCK_CODE_COUNT = 127  # two blocks and their NULLs then index a perfect hash table of 14 bits
MAX_BLOCK_FEATURE_COUNT = 8  # a constant feature adds no codes, but it adds an array axis
BLOCKS_PER_QUERY = 50
# Up to this many rows, planning a GROUP BY takes longer than running it, so pairs share one.
MAX_UNNESTED_ROW_COUNT = 8192
CHUNK_BIN_COUNT = 64  # matrix rows per step, so that the temporary floats stay in the CPU cache


@dataclass(frozen=True, eq=False)
class CooccurrenceCounts:
    """The only input of a learner. The matrices of a table's partitions add up to the table's."""

    features: Sequence[Feature]
    matrix: IntArray
    """Symmetric, of shape (bins, bins), with the bins of all features concatenated."""

    @cached_property
    def bin_slices(self) -> list[slice]:
        """For each feature, its rows of `matrix`."""
        return build_slices([feature.bin_count for feature in self.features])

    @cached_property
    def feature_indices(self) -> IntArray:
        """For each row of `matrix`, the index of its feature."""
        bin_counts = [feature.bin_count for feature in self.features]
        return np.repeat(np.arange(len(self.features)), bin_counts)

    @cached_property
    def row_count(self) -> int:
        return int(self.get_marginal_counts(0).sum())

    def get_marginal_counts(self, i: int) -> IntArray:
        """Return the row count of each bin of feature `i`."""
        return self.matrix.diagonal()[self.bin_slices[i]]

    def get_joint_counts(self, i: int, j: int) -> IntArray:
        """Return the contingency table of shape (bins of feature `i`, bins of feature `j`)."""
        return self.matrix[self.bin_slices[i], self.bin_slices[j]]

    def aggregate_by_feature(self, bin_values: FloatArray) -> FloatArray:
        """Sum `bin_values` (..., bins) within each feature, giving (..., features)."""
        return np.add.reduceat(bin_values, [span.start for span in self.bin_slices], axis=-1)

    def aggregate_by_feature_pair(self, bin_matrix: FloatArray) -> FloatArray:
        """Sum `bin_matrix` (bins, bins) within each pair of features."""
        return self.aggregate_by_feature(self.aggregate_by_feature(bin_matrix).T).T

    @cached_property
    def association(self) -> FloatArray:
        """Shape (features, features): `compute_corrected_association`, with a zero diagonal."""
        # chi2 = row_count * (sum(joint**2 / (row marginal * column marginal)) - 1)
        marginals = np.maximum(self.matrix.diagonal(), 1)
        ratio_sums = np.empty((len(marginals), len(self.features)))
        for start in range(0, len(ratio_sums), CHUNK_BIN_COUNT):
            chunk = slice(start, start + CHUNK_BIN_COUNT)
            ratios = np.square(self.matrix[chunk], dtype=float) / marginals
            ratio_sums[chunk] = self.aggregate_by_feature(ratios / marginals[chunk, None])
        chi2 = self.row_count * (self.aggregate_by_feature(ratio_sums.T).T - 1)
        degrees = [np.count_nonzero(self.get_marginal_counts(i)) - 1 for i in range(len(chi2))]
        association = compute_corrected_association(
            (chi2 + chi2.T) / 2, np.outer(degrees, degrees), self.row_count
        )
        np.fill_diagonal(association, 0)
        return association


def compute_corrected_association(
    chi2: FloatArray, degrees_of_freedom: FloatArray | IntArray, row_count: int
) -> FloatArray:
    """Return Pearson's squared contingency coefficient, in [0, 1), corrected for chance.

    The correction subtracts the mean and two standard deviations of `chi2` under independence.
    """
    excess = np.maximum(chi2 - degrees_of_freedom - 2 * np.sqrt(2 * degrees_of_freedom), 0)
    phi_squared = np.where(degrees_of_freedom > 0, excess / row_count, 0)
    return np.asarray(phi_squared / (1 + phi_squared))


def is_small_frame(table: Table) -> bool:
    """Return whether `table` is a small frame in memory, and not a file or a database table."""
    return type(table.store) is ArrowStore and table.is_small  # a subclass spools a file


def count_cooccurrences(
    table: Table, features: Sequence[Feature], cells: Sequence[str]
) -> CooccurrenceCounts:
    """Count the rows of `table` in every pair of bins. `cells[i]` is the SQL of `features[i]`."""
    blocks = _group_into_blocks([feature.bin_count for feature in features])
    shapes = [[features[i].bin_count for i in block] for block in blocks]
    code_slices = build_slices([math.prod(shape) for shape in shapes])
    bin_slices = build_slices([sum(shape) for shape in shapes])
    marginalizers = [_build_marginalizer(shape) for shape in shapes]
    matrix = np.zeros((bin_slices[-1].stop, bin_slices[-1].stop), np.int64)
    count_codes = _count_codes_in_numpy if is_small_frame(table) else _count_codes_in_duckdb
    for i, code_counts in enumerate(count_codes(table, features, cells, blocks, code_slices)):
        for j in range(i, len(blocks)):
            joint_counts = marginalizers[j](marginalizers[i](code_counts[:, code_slices[j]]).T)
            matrix[bin_slices[j], bin_slices[i]] = joint_counts
            matrix[bin_slices[i], bin_slices[j]] = joint_counts.T
    return CooccurrenceCounts(features, matrix)


def _count_codes_in_duckdb(
    table: Table,
    features: Sequence[Feature],
    cells: Sequence[str],
    blocks: list[list[int]],
    code_slices: list[slice],
) -> Iterator[FloatArray]:
    """Yield, for each block, joint counts of shape (its codes, the codes of all blocks).

    The entries of earlier blocks are 0. Floats hold any count exactly, and multiply fastest.
    """
    block_codes = [_build_block_code_sql(features, block) for block in blocks]
    is_short = len(table) <= MAX_UNNESTED_ROW_COUNT
    if is_short:  # one list per row, since a slice is faster to unnest than a new list
        pairs = zip(code_slices, block_codes, strict=True)
        block_codes = [f"[{', '.join(f'{span.start} + {code}::INTEGER' for span, code in pairs)}]"]
    pack_query = render_query(
        "pack_bins",
        blocks=build_select_list(block_codes),
        cells=build_select_list(cells),
        relation=table.relation,
    )
    build_queries = _build_unnested_queries if is_short else _build_pair_queries
    with table.create_temporary_table(pack_query) as packed, table.open_connection() as connection:
        for i, codes in enumerate(code_slices):
            code_counts = np.zeros((codes.stop - codes.start, code_slices[-1].stop))
            for query in build_queries(packed, i, code_slices):
                first_codes, second_codes, counts = connection.execute(query).fetchnumpy().values()
                code_counts[first_codes, second_codes] = counts
            yield code_counts


def _build_pair_queries(packed: str, i: int, code_slices: list[slice]) -> list[str]:
    """Return queries with one GROUP BY for each pair of blocks (i, j) with j >= i."""
    pair_queries = [
        render_query("cooccurrence_counts", packed=packed, first=i, second=j, offset=codes.start)
        for j, codes in enumerate(code_slices[i:], i)
    ]
    return [
        "\nUNION ALL\n".join(pair_queries[start : start + BLOCKS_PER_QUERY])
        for start in range(0, len(pair_queries), BLOCKS_PER_QUERY)
    ]


def _build_unnested_queries(packed: str, i: int, code_slices: list[slice]) -> list[str]:
    """Return one query with a single GROUP BY, for the same rows as `_build_pair_queries`."""
    offset = code_slices[i].start
    return [
        render_query("cooccurrence_counts_unnested", packed=packed, position=i + 1, offset=offset)
    ]


def _count_codes_in_numpy(
    table: Table,
    features: Sequence[Feature],
    cells: Sequence[str],
    blocks: list[list[int]],
    code_slices: list[slice],
) -> Iterator[FloatArray]:
    """Yield the same arrays as `_count_codes_in_duckdb`."""
    columns = table.fetch_columns(cells)
    block_codes = [
        np.ravel_multi_index(
            [features[i].compute_bin_indices(columns[i]) for i in block],
            [features[i].bin_count for i in block],
        )
        for block in blocks
    ]
    for i, codes in enumerate(code_slices):
        code_count = codes.stop - codes.start
        code_counts = np.zeros((code_slices[-1].stop, code_count))
        for j in range(i, len(blocks)):
            pair_codes = block_codes[j] * code_count + block_codes[i]
            pair_counts = code_counts[code_slices[j]].reshape(-1)  # a view
            pair_counts[:] = np.bincount(pair_codes, minlength=len(pair_counts))
        yield code_counts.T


def _group_into_blocks(bin_counts: Sequence[int]) -> list[list[int]]:
    """Split the feature indices into consecutive blocks with few combinations of bins."""
    blocks: list[list[int]] = []
    for i, bin_count in enumerate(bin_counts):
        if (
            blocks
            and bin_count * math.prod(bin_counts[j] for j in blocks[-1]) <= MAX_BLOCK_CODE_COUNT
            and len(blocks[-1]) < MAX_BLOCK_FEATURE_COUNT
        ):
            blocks[-1].append(i)
        else:
            blocks.append([i])
    return blocks


def _build_marginalizer(shape: Sequence[int]) -> Callable[[FloatArray], FloatArray]:
    """Return a function that sums (a block's codes, n) to (the bins of its features, n)."""
    if len(shape) == 1:
        return np.asarray
    bins_by_code = np.indices(shape).reshape(len(shape), -1)
    one_hot = [np.eye(size)[bins] for size, bins in zip(shape, bins_by_code, strict=True)]
    return partial(np.matmul, np.hstack(one_hot).T)


def _build_block_code_sql(features: Sequence[Feature], block: Sequence[int]) -> str:
    """Return SQL that packs the bin indices of `block` as `np.ravel_multi_index` does."""
    code = "0"
    for i in block:
        bin_index = features[i].build_bin_sql(f"cells._{i}")
        code = f"({code} * {features[i].bin_count} + {bin_index})"
    return f"{code}::USMALLINT"
