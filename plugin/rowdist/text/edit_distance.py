"""Optimal string alignment distance: insertions, deletions, substitutions and transpositions.

Callers normalize the texts first.
"""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from rowdist_sql.arrays import IntArray, StringArray

MAX_EDITS = 254  # so that a distance beyond it, reported as max_edits + 1, fits in a uint8
BLOCK_SIZE = 4096  # texts whose distances to all candidates are in memory at once

Strings = Sequence[str] | StringArray


def count_edits(a: Strings, b: Strings, max_edits: int | None = None) -> IntArray:
    """Return the distance from each a[i] to b[i], capped at `max_edits` + 1."""
    edits = process.cpdist(a, b, scorer=OSA.distance, score_cutoff=max_edits, dtype=np.int64)
    return np.asarray(edits)


def compute_edit_matrix(a: Strings, b: Strings, max_edits: int) -> IntArray:
    """Return the (len(a), len(b)) distances, capped at `max_edits` + 1."""
    edits = process.cdist(a, b, scorer=OSA.distance, score_cutoff=max_edits, dtype=np.uint8)
    return np.asarray(edits)


def find_nearest(
    texts: Strings, candidates: Strings, limits: IntArray | None = None, max_edits: int = MAX_EDITS
) -> tuple[IntArray, IntArray]:
    """Return the index of each text's nearest candidate, the first of any tie, and its distance.

    With `limits`, texts[i] is compared only with candidates[: limits[i]], which is not empty.
    """
    indices, distances = np.zeros((2, len(texts)), np.int64)
    for start in range(0, len(texts), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        stop = len(candidates) if limits is None else limits[block].max()
        edits = compute_edit_matrix(texts[block], candidates[:stop], max_edits)
        if limits is not None:
            edits[np.arange(stop) >= limits[block, None]] = max_edits + 1
        indices[block], distances[block] = edits.argmin(axis=1), edits.min(axis=1)
    return indices, distances
