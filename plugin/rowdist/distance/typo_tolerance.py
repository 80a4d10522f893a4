"""Typo tolerance for categorical features.

A typo is a leaf attached to its canonical value: its distance to any other value is the canonical
value's plus `typo_distance`. That preserves the metric axioms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rowdist.distance.components import (
    DistanceTerm,
    LookupDistance,
    build_indicator_term,
    build_inequality_term,
)
from rowdist.text.normalization import normalize_text
from rowdist.text.typos import TypoIndex
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature, UnseenValues

MAX_TYPO_ROW_COUNT = 3  # a value in more rows is assumed to be spelled as intended
MIN_CANONICAL_COUNT_RATIO = 4  # the canonical value's row count over its typo's
SINGLETON_SAMPLE_SIZE = 64  # singletons that are checked to estimate the typo fraction


@dataclass(frozen=True, eq=False, kw_only=True)
class TypoTolerantDistance(LookupDistance):
    """The distance in a categorical feature whose values are words.

    `table` already accounts for typos that have their own bin. Infrequent and unseen typos are
    resolved when the terms are built.
    """

    canonical_values: tuple[str | None, ...]
    """For each frequent value: itself, or None if it is a typo. Unseen values match these."""
    canonical_indices: IntArray
    """For each of `Feature.values`: its own index or, if an infrequent typo, its canonical's."""
    typo_distance: float
    """The distance from a typo to its canonical value."""

    def scale_distances(self, factor: float) -> Self:
        return replace(super().scale_distances(factor), typo_distance=self.typo_distance * factor)

    def resolve_typos(
        self, feature: Feature, cells: FloatArray, unseen: UnseenValues | None
    ) -> FloatArray:
        """Return `cells`, with each infrequent or unseen typo replaced by its canonical value."""
        is_unseen = cells < 0
        if not (self._has_typos or is_unseen.any()):
            return cells
        corrected = self.canonical_indices.take(cells.astype(np.int64), mode="clip").astype(float)
        unseen_codes, inverse = np.unique(cells[is_unseen], return_inverse=True)
        corrections = self._typo_index.find_corrections(feature.decode_texts(unseen_codes, unseen))
        corrected[is_unseen] = np.where(corrections < 0, unseen_codes, corrections)[inverse]
        return corrected

    def build_terms(
        self,
        feature: Feature,
        cells: FloatArray,
        infrequent_cells: FloatArray,
        unseen: UnseenValues | None = None,
    ) -> list[DistanceTerm]:
        """Return the canonical values' terms, then those that add `typo_distance` per typo."""
        corrected = self.resolve_typos(feature, cells, unseen)
        typo_term = build_indicator_term(corrected != cells, self.typo_distance)
        terms = [*super().build_terms(feature, corrected, infrequent_cells), typo_term]
        if self._has_typos or (infrequent_cells < 0).any():
            between_typos = np.diag([0, 2 * self.typo_distance])
            terms.append(
                build_inequality_term(between_typos, typo_term.bin_indices, cells, infrequent_cells)
            )
        return terms

    def drop_typo_tolerance(self, feature: Feature) -> LookupDistance:
        """Return a plain lookup in which each rare typo has the distances of an unseen value."""
        is_typo = [
            value != canonical
            for value, canonical in zip(feature.values, self.canonical_values, strict=False)
        ]
        is_rare = feature.counts[: feature.frequent_count] <= MAX_TYPO_ROW_COUNT
        typo_bins = np.flatnonzero(is_typo & is_rare)
        rare_distances = self.unseen_distances.copy()
        rare_distances[typo_bins] = rare_distances[-1]
        table = self.table.copy()
        table[typo_bins] = rare_distances[:-1]
        table[:, typo_bins] = rare_distances[:-1, None]
        table[typo_bins, typo_bins] = 0
        return LookupDistance(
            table, self.mismatch_distance, self.infrequent_distance, rare_distances
        )

    @cached_property
    def _has_typos(self) -> bool:
        return bool((self.canonical_indices != np.arange(len(self.canonical_indices))).any())

    @cached_property
    def _typo_index(self) -> TypoIndex:
        return TypoIndex(self.canonical_values)


def add_typo_tolerance(
    feature: Feature, lookup: LookupDistance, typo_distance: float
) -> LookupDistance:
    """Return `lookup` with typo tolerance if at least half of the frequent values are words."""
    frequent_count = feature.frequent_count
    frequent_values = feature.values[:frequent_count]
    word_indices = TypoIndex(frequent_values).indices if feature.type == "text" else {}
    if not word_indices:
        return lookup
    if 2 * len(word_indices) < len({*map(normalize_text, frequent_values)} - {""}):
        return lookup

    # A typo with its own bin copies its canonical value's row of the table, so `resolve_typos`
    # must leave it unchanged.
    canonical_indices = _find_canonical_indices(feature, word_indices)
    source_bins = np.arange(feature.bin_count + 1)
    source_bins[:frequent_count] = canonical_indices[:frequent_count]
    canonical_indices[:frequent_count] = np.arange(frequent_count)

    offsets = typo_distance * (source_bins != np.arange(len(source_bins)))
    table = lookup.table_with_unseen[np.ix_(source_bins, source_bins)] + offsets + offsets[:, None]
    np.fill_diagonal(table[:-1, :-1], 0)
    table[-1, -1] = lookup.unseen_distances[-1]
    return TypoTolerantDistance(
        table=table[:-1, :-1],
        mismatch_distance=lookup.mismatch_distance,
        infrequent_distance=lookup.infrequent_distance,
        rare_distances=table[-1],
        canonical_values=tuple(
            None if offsets[i] else value for i, value in enumerate(frequent_values)
        ),
        canonical_indices=canonical_indices,
        typo_distance=typo_distance,
    )


def estimate_typo_fraction(feature: Feature) -> float:
    """Estimate the fraction of the feature's singletons that are typos of common values."""
    singletons = feature.values[feature.repeated_value_count :]
    if feature.type != "text" or not singletons:
        return 0
    sample = singletons[slice_evenly(len(singletons), SINGLETON_SAMPLE_SIZE)]
    return float(np.mean(_build_common_value_index(feature).find_corrections(sample) >= 0))


def _build_common_value_index(feature: Feature) -> TypoIndex:
    """Index the frequent values that are in too many rows to be typos."""
    common_count = int(np.sum(feature.counts > MAX_TYPO_ROW_COUNT))
    return TypoIndex(feature.values[: min(feature.frequent_count, common_count)])


def _find_canonical_indices(feature: Feature, word_indices: dict[str, int]) -> IntArray:
    """Return the index of each value's canonical value, which is its own unless it is a typo.

    A rare value maps to a much more frequent one within a few edits. Otherwise a value maps to
    the entry of `word_indices` for its normalized text, if there is one.
    """
    counts = feature.counts
    rare_indices = np.flatnonzero(counts <= MAX_TYPO_ROW_COUNT)
    rare_values = (feature.values[i] for i in rare_indices)
    corrections = np.full(len(feature.values), -1)
    corrections[rare_indices] = _build_common_value_index(feature).find_corrections(rare_values)
    canonical_indices = np.arange(len(feature.values))
    for i, value in enumerate(feature.values):  # by descending count, so chains are resolved
        match = corrections[i]
        if match < 0 or counts[match] < MIN_CANONICAL_COUNT_RATIO * counts[i]:
            match = word_indices.get(normalize_text(value), -1)
        if match >= 0:
            canonical_indices[i] = canonical_indices[match]
    return canonical_indices
