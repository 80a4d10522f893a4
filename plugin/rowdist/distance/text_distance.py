"""The distance between free texts: the fraction of MinHash signature entries that differ.

Each entry is an ordinary table lookup, so the sum is a metric and the distance kernels need no
special case for text.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rowdist.distance.components import DistanceTerm, LookupDistance, build_inequality_term
from rowdist.kernels.minhash import EMPTY_TEXT_BIN, NGRAM_BUCKET_COUNT, compute_minhash_signatures
from rowdist.text.ngrams import extract_ngrams
from rowdist_sql.arrays import BoolArray, FloatArray
from rowdist_sql.features import Feature, UnseenValues


@dataclass(frozen=True, eq=False, kw_only=True)
class TextDistance(LookupDistance):
    """A free-text feature, whose rows are compared by their character n-grams alone.

    Centroids have no text, so clustering uses the inherited lookup table instead.
    """

    ngram_idf: FloatArray
    """(NGRAM_BUCKET_COUNT,): the weight of each hashed n-gram."""
    hash_count: int
    """The length of a signature."""
    max_signature_distance: float
    """The distance between two signatures that differ in every entry."""
    empty_distance: float
    """The distance from an empty text to any other. The triangle inequality requires at least
    half of `max_signature_distance`."""
    inequality_distance: float
    """Added between any two unequal values, even if they differ only in case or whitespace."""

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a corrupt saved file must be rejected here.
        if self.ngram_idf.shape != (NGRAM_BUCKET_COUNT,) or self.hash_count < 2:
            raise ValueError(
                f"Invalid ngram_idf shape {self.ngram_idf.shape} or hash_count {self.hash_count}"
            )

    def scale_distances(self, factor: float) -> Self:
        return replace(
            super().scale_distances(factor),
            max_signature_distance=self.max_signature_distance * factor,
            empty_distance=self.empty_distance * factor,
            inequality_distance=self.inequality_distance * factor,
        )

    def is_rare(self, feature: Feature, cells: FloatArray) -> BoolArray:
        """Also flag every cell if no value is frequent, so that clustering treats all alike."""
        return super().is_rare(feature, cells) | (not feature.frequent_count)

    @cached_property
    def per_hash_distances(self) -> FloatArray:
        """The lookup table of one signature entry. Its last bin is the empty text's."""
        table = np.full((EMPTY_TEXT_BIN, EMPTY_TEXT_BIN), self.max_signature_distance)
        table = np.pad(table, (0, 1), constant_values=self.empty_distance)
        np.fill_diagonal(table, 0)
        return np.asarray(table / self.hash_count)

    def compute_signatures(
        self, feature: Feature, cells: FloatArray, unseen: UnseenValues | None
    ) -> Any:
        """Return the (hash_count, *cells.shape) bin indices into `per_hash_distances`."""
        distinct_cells, inverse = np.unique(cells, return_inverse=True)
        ngrams, offsets = extract_ngrams(feature.decode_texts(distinct_cells, unseen))
        signatures = compute_minhash_signatures(
            ngrams, offsets, self._ngram_weights, self.hash_count
        )
        return signatures[:, inverse]

    def build_terms(
        self,
        feature: Feature,
        cells: FloatArray,
        infrequent_cells: FloatArray,
        unseen: UnseenValues | None = None,
    ) -> list[DistanceTerm]:
        """Return one term per signature entry, and one that separates unequal values."""
        hash_terms = [
            DistanceTerm(self.per_hash_distances, bin_indices)
            for bin_indices in self.compute_signatures(feature, cells, unseen)
        ]
        table = np.array([[self.inequality_distance]])
        single_bin = np.zeros(cells.shape, np.int8)
        return [*hash_terms, build_inequality_term(table, single_bin, cells, infrequent_cells)]

    @cached_property
    def _ngram_weights(self) -> FloatArray:
        return self.ngram_idf.astype(np.float32)  # numba has no float16
