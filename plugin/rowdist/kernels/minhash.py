"""Hashed character n-grams of texts, and their weighted MinHash signatures.

Every constant and hash function here is part of the saved format.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowdist.kernels.distance import FloatArray, IntArray
from rowdist.kernels.runtime import compile_inline, compile_kernel

NGRAM_BUCKET_COUNT = 1 << 16  # an n-gram is identified by its hash modulo this
MAX_NGRAM_LENGTH = 3  # shorter n-grams are included, being informative in scripts such as Chinese
EMPTY_TEXT_BIN = 16  # the signature value of a text with no n-grams; lower values are hashes
HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # odd, with well-mixed bits

NgramArray = NDArray[np.int32]


@compile_inline
def _combine_hash(state: Any, value: Any) -> Any:
    """Return an int64 hash of `state` and `value`."""
    state = (state + value + 1) * HASH_MULTIPLIER
    state = (state ^ (state >> 32)) * HASH_MULTIPLIER
    return state ^ (state >> 32)


@compile_kernel
def hash_distinct_ngrams(
    code_points: NDArray[np.uint32], text_stops: IntArray
) -> tuple[NgramArray, IntArray]:
    """Return each text's distinct n-gram hashes, concatenated, and their (text_count + 1,) offsets.

    `code_points` is the concatenated texts, and `text_stops` (text_count,) is where each ends.
    """
    ngrams = np.empty(MAX_NGRAM_LENGTH * len(code_points), np.int32)
    offsets = np.zeros(len(text_stops) + 1, np.int64)
    last_text_by_ngram = np.full(NGRAM_BUCKET_COUNT, -1, np.int32)
    start = ngram_count = 0
    for text, stop in enumerate(text_stops):
        for i in range(start, stop):
            state = 0
            for code_point in code_points[i : min(i + MAX_NGRAM_LENGTH, stop)]:
                state = _combine_hash(state, code_point)
                ngram = state % NGRAM_BUCKET_COUNT
                if last_text_by_ngram[ngram] != text:
                    last_text_by_ngram[ngram], ngrams[ngram_count] = text, ngram
                    ngram_count += 1
        start, offsets[text + 1] = stop, ngram_count
    return ngrams[:ngram_count], offsets


@compile_kernel
def compute_minhash_signatures(
    ngrams: NgramArray, offsets: IntArray, weights: FloatArray, hash_count: int
) -> NDArray[np.uint8]:
    """Return (hash_count, text_count) signatures: the bin of the n-gram that each hash selects.

    `weights` is (NGRAM_BUCKET_COUNT,) positive float32. Two texts select the same n-gram with a
    probability close to their weighted Jaccard similarity. The hashes are stratified to reduce
    variance: if `hash_count` is prime, each n-gram takes every rank exactly once.
    """
    signatures = np.full((hash_count, len(offsets) - 1), EMPTY_TEXT_BIN, np.uint8)
    min_keys, selected = np.empty(hash_count), np.empty(hash_count, np.int64)
    for text in range(len(offsets) - 1):
        min_keys[:] = np.inf
        for ngram in ngrams[offsets[text] : offsets[text + 1]]:
            bits, inverse_weight = _combine_hash(0, ngram), 1 / np.float64(weights[ngram])
            rank, stride = (bits >> 32) % hash_count, 1 + (bits >> 16) % (hash_count - 1)
            jitter = (bits & 0xFFFF) / 0x10000
            for i in range(hash_count):
                key = (rank + jitter) * inverse_weight
                selected[i] = ngram if key < min_keys[i] else selected[i]
                min_keys[i] = min(key, min_keys[i])
                rank = rank + stride - hash_count if rank + stride >= hash_count else rank + stride
        for i in range(hash_count):
            if min_keys[i] < np.inf:
                selected_hash = _combine_hash(i * NGRAM_BUCKET_COUNT, selected[i])
                signatures[i, text] = selected_hash % EMPTY_TEXT_BIN
    return signatures
