"""A batch of rows with its variable codes and group keys, cached for all detectors to share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rowdist.conditional.backoff import BackoffHierarchy, ConditionalDistribution
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.conditional.variables import Variable
from rowdist.formatting.values import format_exact
from rowdist.kernels.group_counts import rank_keys
from rowdist.kernels.runtime import map_in_parallel
from rowdist_sql.arrays import BoolArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

INITIAL_HASH_TABLE_SIZE = 4096  # one slot per row would not fit in the CPU cache
# Up to this ratio of key space size to row count, a dense lookup table is faster than hashing.
MAX_DENSE_KEYS_PER_ROW = 4


class DistinctKeys(NamedTuple):
    """The distinct (key, is_counted) pairs of a batch in one hierarchy."""

    inverse_indices: IntArray
    """For each row: its index into the other arrays."""
    target_codes: IntArray
    is_counted: BoolArray
    level_keys: list[IntArray]
    """One array per level, coarsest first."""


class BatchContext:
    """Some encoded rows, and the fitted distributions against which they are evaluated."""

    def __init__(
        self,
        encoder: TableEncoder,
        rows: EncodedRows,
        distributions: Sequence[ConditionalDistribution],
        is_counted: BoolArray | None = None,
    ) -> None:
        self.encoder = encoder
        self.rows = rows
        self.distributions = distributions
        self._code_cache: dict[Variable, IntArray] = {}
        self._distinct_key_cache: dict[BackoffHierarchy, tuple[IntArray, IntArray]] = {}
        self.is_counted = self._find_counted_rows() if is_counted is None else is_counted
        """Whether each row is treated as a training row, and so left out of its own groups."""

    def get_codes(self, variable: Variable) -> IntArray:
        """Return each row's code for `variable`. The array is cached and must not be modified."""
        if variable not in self._code_cache:
            self._code_cache[variable] = variable.encode_rows(self.encoder, self.rows)
        return self._code_cache[variable]

    def compute_keys(
        self, distribution: ConditionalDistribution, hierarchy: BackoffHierarchy
    ) -> IntArray:
        predictor_codes = [self.get_codes(predictor) for predictor in hierarchy.predictors]
        return hierarchy.pack_keys(predictor_codes, self.get_codes(distribution.target))

    def describe_cell(self, feature_index: int, row_index: int) -> str:
        """Return a cell's column name and value, such as "town Boaz"."""
        column_index = self.encoder.get_column_index(feature_index)
        cells = self.rows.cells[row_index]
        value = self.encoder.decode_value(column_index, cells, self.rows.unseen)
        return f"{self.encoder.names[column_index]} {format_exact(value)}"

    def count_keys(
        self, distribution: ConditionalDistribution, hierarchy: BackoffHierarchy
    ) -> tuple[IntArray, IntArray]:
        """Return the batch's sorted distinct keys and the number of rows with each."""
        keys = self.compute_keys(distribution, hierarchy)
        if hierarchy.key_space_size <= len(keys):
            counts = np.bincount(keys)
            return np.flatnonzero(counts), counts[counts > 0]
        if hierarchy.key_space_size <= np.iinfo(np.int32).max:
            keys = keys.astype(np.int32)  # sorts twice as fast
        keys, counts = np.unique(keys, return_counts=True)
        return keys.astype(np.int64), counts

    def _find_counted_rows(self) -> BoolArray:
        """Return a mask of the rows whose keys all occur in the fitted counts.

        Deciding by content gives a row the same result in the fit and in `apply`.
        """
        is_counted = np.ones(len(self.rows), bool)

        def exclude_unseen_rows(distribution: ConditionalDistribution) -> None:
            for hierarchy in distribution.conditioned_hierarchies:
                keys, inverse_indices = self._get_distinct_keys(distribution, hierarchy)
                key_indices = np.searchsorted(hierarchy.keys, keys)
                is_unseen = hierarchy.keys.take(key_indices, mode="clip") != keys
                if is_unseen.any():
                    is_counted[is_unseen[inverse_indices]] = False

        map_in_parallel(exclude_unseen_rows, self.distributions, len(self.rows))
        return is_counted

    def select_rows(self, row_indices: IntArray) -> "BatchContext":
        return BatchContext(
            self.encoder, self.rows[row_indices], self.distributions, self.is_counted[row_indices]
        )

    def iter_distinct_keys(
        self, distribution: ConditionalDistribution
    ) -> Iterator[tuple[BackoffHierarchy, DistinctKeys]]:
        """Yield each hierarchy that has predictors, with the batch's distinct keys in it."""
        for hierarchy in distribution.conditioned_hierarchies:
            keys, inverse_indices = self._get_distinct_keys(distribution, hierarchy)
            is_counted = np.ones(len(keys), bool)
            if not self.is_counted.all():
                # Rows with one key may differ in `is_counted`, so pack it into the lowest bit.
                pairs, inverse_indices = _factorize_keys(
                    2 * inverse_indices + self.is_counted, 2 * len(keys)
                )
                keys, is_counted = keys[pairs // 2], pairs % 2 == 1
            target_codes = keys % hierarchy.target_code_count
            level_keys = hierarchy.compute_level_keys(keys)
            yield hierarchy, DistinctKeys(inverse_indices, target_codes, is_counted, level_keys)

    def _get_distinct_keys(
        self, distribution: ConditionalDistribution, hierarchy: BackoffHierarchy
    ) -> tuple[IntArray, IntArray]:
        if hierarchy not in self._distinct_key_cache:
            self._distinct_key_cache[hierarchy] = _factorize_keys(
                self.compute_keys(distribution, hierarchy), hierarchy.key_space_size
            )
        return self._distinct_key_cache[hierarchy]

    def list_peer_groups(
        self, distribution: ConditionalDistribution, row_indices: IntArray
    ) -> list[list[PeerGroup]]:
        """Return for each row its marginal group, followed by its groups that have peers."""
        target_codes = self.get_codes(distribution.target)[row_indices]
        keyed_levels = [(distribution.marginal_level, target_codes)]
        for hierarchy in distribution.conditioned_hierarchies:
            keys = self.compute_keys(distribution, hierarchy)[row_indices]
            keyed_levels += zip(hierarchy.levels, hierarchy.compute_level_keys(keys), strict=True)

        is_counted = self.is_counted[row_indices]
        groups_by_row: list[list[PeerGroup]] = [[] for _ in row_indices]
        for level, keys in keyed_levels:
            # Rows with the same key and `is_counted` share one PeerGroup.
            pairs, inverse_indices = np.unique(2 * keys + is_counted, return_inverse=True)
            statistics = level.compute_statistics(pairs // 2, pairs % 2 == 1)
            records = np.transpose(
                [
                    pairs // 2,
                    statistics.peer_counts,
                    statistics.match_counts,
                    statistics.competitor_counts,
                    statistics.competitor_codes,
                ]
            ).tolist()
            distinct_groups = [PeerGroup(self.encoder, level, *record) for record in records]
            has_peers = (statistics.peer_counts > 0) | (not level.predictors)
            rows = np.flatnonzero(has_peers[inverse_indices])
            for row, index in zip(rows.tolist(), inverse_indices[rows].tolist(), strict=True):
                groups_by_row[row].append(distinct_groups[index])
        return groups_by_row


def _factorize_keys(keys: IntArray, key_space_size: int) -> tuple[IntArray, IntArray]:
    """Return `np.unique(keys, return_inverse=True)`, sorting only the distinct keys."""
    if len(keys) == 1:
        return keys, np.zeros(1, np.int64)
    if key_space_size <= MAX_DENSE_KEYS_PER_ROW * len(keys):
        return rank_keys(keys, key_space_size)
    codes, distinct_keys = pd.factorize(keys, size_hint=INITIAL_HASH_TABLE_SIZE)
    order = np.argsort(distinct_keys)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return distinct_keys[order], ranks[codes]
