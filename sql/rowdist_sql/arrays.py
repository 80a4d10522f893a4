"""Aliases for NumPy array types, and array utilities."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.int64]
HashArray = NDArray[np.uint64]
BoolArray = NDArray[np.bool_]
StringArray = NDArray[np.object_]


def build_slices(sizes: Iterable[int]) -> list[slice]:
    """Return consecutive slices with the lengths in `sizes`, starting at index 0."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def count_sorted_values(sorted_values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct values and their counts, as `np.unique` does, without sorting again."""
    is_run_start = np.append(True, sorted_values[1:] != sorted_values[:-1])
    run_starts = np.flatnonzero(is_run_start[: len(sorted_values)])  # the input may be empty
    return sorted_values[run_starts], np.diff(run_starts, append=len(sorted_values))


def sort_hash_indices(hashes: IntArray | HashArray) -> IntArray:
    """Return the stable `np.argsort` of non-negative `hashes`, in a third of the time.

    The low bits of each hash are replaced by its index, so that a plain sort yields an almost
    correct permutation. A stable sort then fixes the few hashes that differ only in those bits.
    """
    index_mask = np.uint64((1 << len(hashes).bit_length()) - 1)
    packed = hashes.view(np.uint64) & ~index_mask | np.arange(len(hashes), dtype=np.uint64)
    approximate_order: IntArray = (np.sort(packed) & index_mask).view(np.int64)
    return approximate_order[np.argsort(hashes[approximate_order], kind="stable")]
