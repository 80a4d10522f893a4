"""Fellegi-Sunter match weights: the log-likelihood ratio that two rows are the same entity.

Each column adds log(m / u), where m and u are the probabilities of its level of agreement for a
true match and for a random pair. u comes from the fit's term frequencies, and m is fixed relative
to that of exact agreement, so no labeled pairs are needed.
"""

import numpy as np

from rowdist.distance.components import DistanceComponent
from rowdist.distance.learners.e2dm.redundancy import compute_redundancy_weights
from rowdist.distance.metric import Metric
from rowdist.distance.text_distance import TextDistance
from rowdist.text.ngrams import compute_ngram_overlap
from rowdist.text.normalization import normalize_text
from rowdist.text.typos import are_single_edit_typos
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature, UnseenValues
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.type_inference.parsing.notations import MISSING_MARKERS

# m probabilities, relative to that of exact agreement.
MISMATCH_PROBABILITY_RATIO = 0.25  # unrelated values
NEAR_MATCH_PROBABILITY_RATIO = 0.02  # one edit apart, or numbers as close as the given pair
DISJOINT_TEXT_MATCH_WEIGHT = -4  # for texts with no n-gram in common
MIN_FUZZY_MATCH_LENGTH = 4  # in characters: any two shorter codes are only a few edits apart


def compute_match_weights(
    metric: Metric, rows: EncodedRows, a: IntArray, b: IntArray
) -> FloatArray:
    """Return the match weight of each pair `rows[a[i]]`, `rows[b[i]]`. Missing cells add 0."""
    features = metric.encoder.features
    # Duplicate rows inflate the redundancy between columns, so the square root dampens it.
    redundancy_weights = np.sqrt(compute_redundancy_weights(metric.redundancy))
    total = np.zeros(len(a))
    for i in sorted(metric.encoder.primary_indices, key=lambda i: features[i].sort_key):
        feature, cells = features[i], rows.cells[:, i][np.array([a, b])]
        if feature.values:
            weights = _compare_categories(feature, metric.components[i], cells, rows.unseen)
        else:
            weights = _compare_numbers(feature, cells)
        total += weights * redundancy_weights[i] * metric.user_weights.get(feature.name, 1)
    return total


def _compare_categories(
    feature: Feature, component: DistanceComponent, cells: FloatArray, unseen: UnseenValues
) -> FloatArray:
    """Return the match weights of `cells` (2, pair_count). The more frequent value sets u."""
    codes, code_indices = np.unique(cells, return_inverse=True)
    a, b = code_indices
    texts = np.array([normalize_text(text) for text in feature.decode_texts(codes, unseen)], object)
    counts = np.maximum(feature.compute_frequencies(codes) * feature.row_count, 1)
    present_count = max(feature.row_count - feature.missing_count, 1)
    inverse_u = present_count / np.maximum(counts[a], counts[b])
    if isinstance(component, TextDistance):
        overlap, cosine = compute_ngram_overlap(texts.tolist(), a, b, component.ngram_idf)
        agreement_weights = np.log(inverse_u * (1 + overlap))
        weights = cosine * agreement_weights + (1 - cosine) * DISJOINT_TEXT_MATCH_WEIGHT
    else:
        max_lengths = np.fromiter(map(len, texts), np.int64)[code_indices].max(axis=0)
        is_typo = are_single_edit_typos(texts[a], texts[b], max_lengths, MIN_FUZZY_MATCH_LENGTH)
        weights = _compute_log_ratios(a == b, inverse_u * is_typo, inverse_u)
    is_missing = np.array([text in ("", *MISSING_MARKERS) for text in texts], bool)
    return np.where(is_missing[code_indices].any(axis=0), 0, weights)


def _compare_numbers(feature: Feature, cells: FloatArray) -> FloatArray:
    """Return the match weights of `cells` (2, pair_count).

    u is the fraction of the fitted rows that lie between the two numbers, inclusive.
    """
    low, high = np.sort(cells, axis=0)
    quantiles = feature.quantiles
    between_count = np.searchsorted(quantiles, high, "right") - np.searchsorted(quantiles, low)
    inverse_u = len(quantiles) / np.maximum(between_count, 1)
    return np.where(np.isnan(high), 0, _compute_log_ratios(low == high, inverse_u, inverse_u))


def _compute_log_ratios(
    is_equal: BoolArray, near_inverse_u: FloatArray, exact_inverse_u: FloatArray
) -> FloatArray:
    """Return log(m / u), given 1 / u for a near match (0 if it is none) and for an exact match."""
    unequal_ratios = MISMATCH_PROBABILITY_RATIO + NEAR_MATCH_PROBABILITY_RATIO * near_inverse_u
    return np.log(np.where(is_equal, exact_inverse_u, unequal_ratios))
