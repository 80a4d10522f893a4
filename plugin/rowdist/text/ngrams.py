"""Character n-grams of text in any script, and their inverse document frequencies (IDF)."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from rowdist.kernels.minhash import NGRAM_BUCKET_COUNT, NgramArray, hash_distinct_ngrams
from rowdist.text.normalization import normalize_text
from rowdist_sql.arrays import FloatArray, IntArray

PUNCTUATION_PATTERN = re.compile(r"[!-/:-@\[-`{-~\u2010-\u2027\u3001\u3002]")
# As a fraction of the texts. Rarer n-grams get no higher IDF, because they are mostly typos.
MIN_DOCUMENT_FREQUENCY = 1e-3
MIN_IDF = 0.05  # the weight of an n-gram that is in every text

OptionalTexts = Sequence[str | None]


def extract_ngrams(texts: OptionalTexts) -> tuple[NgramArray, IntArray]:
    """Return the texts' distinct hashed n-grams, concatenated, and (texts + 1,) offsets into them.

    Texts are normalized, stripped of punctuation and padded with a space at each end, so that the
    first and last characters form boundary n-grams.
    """
    stripped = (PUNCTUATION_PATTERN.sub("", normalize_text(text)) for text in texts)
    padded = [f" {text} " if text else "" for text in stripped]
    code_points = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32)
    return hash_distinct_ngrams(code_points, np.cumsum([*map(len, padded)], dtype=np.int64))


def compute_ngram_idf(texts: OptionalTexts) -> FloatArray:
    """Compute the (NGRAM_BUCKET_COUNT,) float16 IDF, counting each n-gram in at least two texts."""
    ngrams, _ = extract_ngrams(texts)
    document_counts = np.maximum(np.bincount(ngrams, minlength=NGRAM_BUCKET_COUNT), 2)
    nonempty_count = sum(map(bool, texts))
    frequencies = np.maximum(document_counts / (nonempty_count + 2), MIN_DOCUMENT_FREQUENCY)
    return np.maximum(-np.log(frequencies), MIN_IDF).astype(np.float16)


def compute_ngram_overlap(
    texts: OptionalTexts, a: IntArray, b: IntArray, idf: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compare each texts[a[i]] with texts[b[i]].

    Return the total IDF of their shared n-grams, and the cosine similarity of their IDF vectors.
    """
    ngrams, offsets = extract_ngrams(texts)
    shape = (len(texts), NGRAM_BUCKET_COUNT)
    vectors = csr_array((idf[ngrams].astype(float), ngrams, offsets), shape)
    vectors.sort_indices()  # makes the elementwise product much faster
    products = vectors[a].multiply(vectors[b])
    norms = np.sqrt(vectors.power(2).sum(axis=1))
    shared_idf = products.sqrt().sum(axis=1)
    return shared_idf, products.sum(axis=1) / (norms[a] * norms[b]).clip(1e-9)
