"""A table's rows as one float matrix, and the batches in which an encoder yields them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rowdist_sql.arrays import FloatArray, HashArray, IntArray
from rowdist_sql.features import Feature, UnseenValues
from rowdist_sql.features.numeric import extract_unparseable_codes

HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, as in Fibonacci hashing


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Rows that a `TableEncoder` encoded. Its metric accepts them as any `data` argument."""

    cells: FloatArray
    """Shape (rows, features): the encoded cells. Each `Feature` subclass defines its encoding."""
    unseen: UnseenValues = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, indices: Any) -> "EncodedRows":
        return EncodedRows(self.cells[indices], self.unseen)

    def select_rows(self, indices: IntArray) -> "EncodedRows":
        """Return `self[indices]`, but preserve a column-major layout, which is faster to scan."""
        if not self.cells.flags.f_contiguous:
            return self[indices]
        return EncodedRows(self.cells.T.take(indices, axis=1).T, self.unseen)

    def drop_unused_unseen(self) -> "EncodedRows":
        """Return a copy whose `unseen` holds only the codes that occur in these rows."""
        if not self.unseen:
            return EncodedRows(np.array(self.cells))
        candidate_codes = np.append(self.cells, -extract_unparseable_codes(self.cells))
        used_codes = np.intersect1d(list(self.unseen), candidate_codes).tolist()
        return EncodedRows(np.array(self.cells), {code: self.unseen[code] for code in used_codes})

    def hash_rows(self, features: Sequence[Feature]) -> HashArray:
        """Return a hash of each row's content, independent of column order and names."""
        hashes = np.zeros(len(self), np.uint64)
        for i in sorted(range(len(features)), key=lambda i: features[i].sort_key):
            hashes ^= self.cells[:, i].view(np.uint64)
            hashes ^= hashes >> 32
            hashes *= HASH_MULTIPLIER
        return hashes

    @staticmethod
    def concatenate_rows(batches: Iterable["EncodedRows"]) -> "EncodedRows":
        """Return the rows of all `batches` in order. A column-major layout is preserved."""
        batches = list(batches)
        if len(batches) == 1:
            return batches[0]
        cells = np.concatenate([batch.cells.T for batch in batches], axis=1).T
        unseen = {code: text for batch in batches for code, text in batch.unseen.items()}
        return EncodedRows(cells, unseen)


class EncodedBatch(NamedTuple):
    """Consecutive encoded rows of a table, with their keys and source text if requested."""

    rows: EncodedRows
    keys: pa.Table | None
    notes: Sequence[str]
    """Warnings about the unparseable cells of the whole table."""
    raw_texts: pa.Table | None = None
    """The source text of the columns that were parsed from text."""

    @staticmethod
    def concatenate_batches(batches: Iterable["EncodedBatch"]) -> "EncodedBatch":
        rows, keys, notes, raw_texts = zip(*batches, strict=True)
        return EncodedBatch(
            EncodedRows.concatenate_rows(rows),
            concatenate_optional_tables(keys),
            notes[0],
            concatenate_optional_tables(raw_texts),
        )


def concatenate_optional_tables(tables: Sequence[pa.Table | None]) -> pa.Table | None:
    """Concatenate `tables`, which are either all tables or all None."""
    return None if tables[0] is None else pa.concat_tables(tables)
