"""String distances on top of the learned ones: MinHash for free text, and typos for categories."""

import numpy as np

from rowdist.distance.components import LookupDistance, compute_cell_distances
from rowdist.distance.learners.e2dm.ground_distance import FittedComponent
from rowdist.distance.text_distance import TextDistance
from rowdist.distance.typo_tolerance import add_typo_tolerance
from rowdist.text.ngrams import compute_ngram_idf
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.features import Feature, TextFeature

TEXT_WEIGHT = 3  # of a free-text feature: a matching name is stronger evidence than a category
# Scales its lookup table back to a weight of 2, that of a well-predicted categorical feature.
TEXT_LOOKUP_WEIGHT = 2 / 3
# The signature length for tables with 1, 2, 3, or more text features. Each hash costs time, and
# the estimation errors of several features average out.
HASH_COUNTS = (29, 23, 17, 13)
# In units of a plain mismatch.
EMPTY_TEXT_DISTANCE = 0.6
INEQUALITY_DISTANCE = 0.02
TYPO_DISTANCE = 0.1
IDF_SAMPLE_SIZE = 20_000  # rows from which the n-gram IDF is estimated
DISTANCE_SAMPLE_SIZE = 100  # rows from which the mean distance is estimated


def add_string_distance(
    feature: Feature, fitted: FittedComponent, text_feature_count: int
) -> FittedComponent:
    """Return `fitted` with the string distance that applies to `feature`, if any."""
    lookup = fitted.component
    if not isinstance(lookup, LookupDistance):
        return fitted
    if isinstance(feature, TextFeature):
        hash_count = HASH_COUNTS[min(text_feature_count, len(HASH_COUNTS)) - 1]
        lookup = lookup.scale_distances(TEXT_LOOKUP_WEIGHT if feature.frequent_count else 0)
        return _fit_text_distance(feature, lookup, hash_count)
    return fitted._replace(component=add_typo_tolerance(feature, lookup, TYPO_DISTANCE))


def _fit_text_distance(
    feature: TextFeature, lookup: LookupDistance, hash_count: int
) -> FittedComponent:
    """Fit the n-gram IDF on a systematic sample of the rows.

    The baseline mean is always 1, so mostly empty text is not scaled up as a nearly constant
    categorical feature is.
    """
    row_ranks = np.linspace(1, feature.row_count, min(feature.row_count, IDF_SAMPLE_SIZE))
    cells = np.searchsorted(feature.counts.cumsum(), row_ranks).astype(float)
    component = TextDistance(
        **vars(lookup),
        ngram_idf=compute_ngram_idf(feature.decode_texts(cells)),
        hash_count=hash_count,
        max_signature_distance=1,
        empty_distance=EMPTY_TEXT_DISTANCE,
        inequality_distance=INEQUALITY_DISTANCE,
    )
    sample = cells[slice_evenly(len(cells), DISTANCE_SAMPLE_SIZE)]
    mean_distance = compute_cell_distances(feature, component, sample[:, None], sample).mean()
    return FittedComponent(component, 1, float(mean_distance))
