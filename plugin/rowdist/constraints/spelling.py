"""The `spelling` check: a column has one spelling for each thing."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import choose_has_or_have
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.column_values import (
    ColumnValuesConstraint,
    build_column_values,
)
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.text_format import MAX_NAME_STRICTNESS, TextFormat
from rowdist.constraints.value_agreement import compute_agreement
from rowdist.formatting.values import format_exact
from rowdist.text.normalization import fold_texts
from rowdist.text.spelling_index import MatchType, SpellingIndex, SpellingMatch, classify_style
from rowdist_sql.arrays import FloatArray, IntArray, StringArray

MAX_EQUIVALENT_LOG_RATIO = 3.5  # keeps a trivial variant below garbled and impossible values
MAX_EQUIVALENT_AGREEMENT = 2.5  # the same; its spelling already shows what other columns confirm
CODE_LENGTH = 4  # up to this length, a value that repeats is most likely another code
MIN_COUNTED_SIMILARITY = 0.6  # a less similar match is evidence, but is not counted as a violation


@dataclass(frozen=True, eq=False, kw_only=True)
class SpellingConstraint(ColumnValuesConstraint):
    """No value is a variant or a typo of a more frequent value or word."""

    check = Check.SPELLING

    variant_codes: IntArray
    """The sorted codes of the fitted values that violate it."""
    variant_signals: dict[str, FloatArray]
    """By signal name: a value for each of `variant_codes`."""
    canonical_codes: dict[str, int] = field(default_factory=dict)
    """By the text of a fitted variant: the code of its canonical value, if the column has it."""
    text_format: TextFormat | None = None
    """That of the column's PatternConstraint."""

    @cached_property
    def _index_cache(self) -> list[SpellingIndex]:
        return []

    def _get_index(self, batch: BatchContext) -> SpellingIndex:
        if not self._index_cache:
            values = self.get_values(batch)
            self._index_cache.append(SpellingIndex(values.texts, values.counts))
        return self._index_cache[0]

    def describe_rule(self, batch: BatchContext) -> str:
        return f"{self.get_column_name(batch)} has one spelling for each value"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        values = self.get_values(batch)
        codes = batch.get_codes(values.variable)
        # For each code: its index into the signals, or -1.
        index_by_code = np.full(len(values.counts), -1)
        index_by_code[self.variant_codes] = np.arange(len(self.variant_codes))
        signal_indices, signals = index_by_code[codes], self.variant_signals

        unseen_rows, texts, text_indices = values.find_unseen_texts(batch)
        if len(texts):
            index, counts = self._get_index(batch), np.ones(len(texts), np.int64)
            matches = index.match_texts(texts, counts)
            index_by_text = np.full(len(texts), -1)
            index_by_text[[*matches]] = len(self.variant_codes) + np.arange(len(matches))
            signal_indices[unseen_rows] = index_by_text[text_indices]
            unseen_signals = _compute_signals(
                index, texts[[*matches]], [*matches.values()], _MatchContext(self.text_format)
            )
            zeros = np.zeros(len(self.variant_codes))
            signals = {
                name: np.append(signals.get(name, zeros), signal)
                for name, signal in unseen_signals.items()
            }

        if len(row_indices := np.flatnonzero(signal_indices >= 0)):
            selected = signal_indices[row_indices]
            row_signals = {name: signal[selected] for name, signal in signals.items()}
            yield Violations(values.feature_index, row_indices, row_signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        values = self.get_values(batch)
        texts = values.variable.get_cell_texts(batch.rows, row_indices)
        counts = values.counts[batch.get_codes(values.variable)[row_indices]]
        unresolved = np.flatnonzero([text not in self.canonical_codes for text in texts])
        matches = {}
        if len(unresolved):
            found = self._get_index(batch).match_texts(
                texts[unresolved], counts[unresolved].clip(1)
            )
            matches = {texts[unresolved[i]]: match for i, match in found.items()}

        for row_index, text, count in zip(row_indices, texts, counts.tolist(), strict=True):
            cell = batch.describe_cell(feature_index, row_index)
            after_value = values.describe_count(count, "that")
            match, max_confidence = matches.get(text), 1.0
            code = self.canonical_codes.get(text, match.canonical_index if match else -1)
            if code >= 0:
                suggestion = values.variable.decode_value(batch.encoder, code)
                canonical_count = int(values.counts[code])
                canonical = values.texts[code]
                is_truncated = canonical.startswith(text) and canonical[len(text) :].isalpha()
                if not is_truncated and classify_style(text) == classify_style(canonical):
                    # Only the counts show which spelling is wrong. A tie gives less than 0.5.
                    max_confidence = canonical_count**2 / (canonical_count**2 + count**2 + 1)
                claim = values.variable.describe_code(batch.encoder, code)
                explanation = values.describe_count(canonical_count, claim)
                explanation += f"; {count:,} {choose_has_or_have(count)} {cell}"
                after_value += (
                    f", and {canonical_count:,} {choose_has_or_have(canonical_count)} "
                    f"{format_exact(suggestion)}"
                )
            else:
                suggestion = match.suggestion if match else None
                clause = f', where the usual word is "{match.canonical_word}"' if match else ""
                explanation = values.describe_count(count, cell) + clause
                after_value += clause
            yield Finding(
                explanation,
                suggestion,
                explanation_after_value=after_value,
                max_confidence=max_confidence,
            )


class _MatchContext(NamedTuple):
    """What the fitted table shows about each match. The defaults are those of an unseen value."""

    text_format: TextFormat | None
    counts: IntArray | int = 1
    typo_counts: IntArray | int = 1
    """The number of different typos of its canonical value."""
    agreements: FloatArray | float = 0
    """The result of `compute_agreement`."""


def _measure_pattern_overlap(text_format: TextFormat | None, texts: StringArray) -> FloatArray:
    """Return from 0 to 1 the strictness of the rule of `text_format` that each text violates."""
    overlaps = np.zeros(len(texts))
    if text_format and len(texts):
        indices, signals = text_format.measure_texts(pa.array(texts, pa.large_string()))
        overlaps[indices] = np.minimum(signals["pattern.row_strictness"] / MAX_NAME_STRICTNESS, 1)
    return overlaps


def _compute_signals(
    index: SpellingIndex, texts: StringArray, matches: list[SpellingMatch], context: _MatchContext
) -> dict[str, FloatArray]:
    """Return the signals of `texts`, each of which has one of `matches`."""
    text_format, counts, typo_counts, agreements = context
    is_equivalent, is_single_edit, is_similar, is_word = (
        np.array([match.type is match_type for match in matches], bool) for match_type in MatchType
    )
    log_ratios = np.array([math.log(match.count_ratio) for match in matches])
    similarities = np.array([match.similarity for match in matches])
    lengths = np.array([len(match.suggestion) for match in matches])
    is_typo = is_single_edit | is_similar
    # Any edit of one or two characters gives another code. The factor is 1 from six characters.
    length_factors = np.sqrt(np.clip((lengths - 2) / CODE_LENGTH, 0, 1))
    value_separation = index.value_separation if is_typo.any() else 0
    # A value that has many different typos is expected to have each one several times.
    log_repeats = np.log(np.maximum(np.divide(counts, typo_counts), 1))
    # Sources differ in case and spacing, so other columns cannot show those to be distinct.
    suggestions = (match.suggestion for match in matches)
    may_be_distinct = np.array([*map(str.__ne__, fold_texts(texts), fold_texts(suggestions))], bool)
    typo_similarities = np.where(is_typo, np.sqrt(length_factors), 1) * similarities**2
    word_separation = index.word_separation if is_word.any() else 0
    overlaps = np.zeros(len(texts))
    overlaps[is_equivalent] = _measure_pattern_overlap(text_format, texts[is_equivalent])
    # Other columns show that two spellings are one value, but not which of them is wrong.
    log_ratios[is_equivalent] = log_ratios[is_equivalent].clip(max=MAX_EQUIVALENT_LOG_RATIO)
    log_ratios *= 1 - overlaps
    max_agreements = np.where(
        is_equivalent, -MAX_EQUIVALENT_AGREEMENT * np.expm1(-log_ratios), np.inf
    )
    return {
        "spelling.equivalent": is_equivalent.astype(float),
        "spelling.pattern_overlap": overlaps,
        "spelling.frequency": ~is_word * log_ratios * typo_similarities,
        "spelling.single_edit": is_single_edit * value_separation * length_factors,
        "spelling.repetition": (is_typo * log_repeats * CODE_LENGTH / lengths.clip(CODE_LENGTH)),
        "spelling.agreement": np.clip(agreements, 0, max_agreements) * similarities**2,
        "spelling.disagreement": may_be_distinct * np.maximum(-agreements, 0) / (1 + is_equivalent),
        "spelling.other_typos": is_typo * np.log(typo_counts) * value_separation,
        "spelling.word": is_word * similarities * word_separation,
        "spelling.word_frequency": is_word * log_ratios,
    }


def learn_spellings(
    context: LearningContext,
    distribution_index: int | None,
    text_feature_index: int | None,
    text_format: TextFormat | None,
) -> Iterator[Constraint]:
    values = build_column_values(context.sample, distribution_index, text_feature_index)
    index = SpellingIndex(values.texts, values.counts)
    if not index.indices:
        return
    codes = np.sort(index.indices)
    found = index.match_texts(values.texts[codes], values.counts[codes])
    codes, matches = codes[sorted(found)], [found[i] for i in sorted(found)]
    counts = values.counts[codes]
    canonical_codes = np.array([match.canonical_index for match in matches], np.int64)

    count_by_code = Counter(m.canonical_index for m in matches if m.type is MatchType.SINGLE_EDIT)
    typo_counts = np.array([count_by_code[code] or 1 for code in canonical_codes.tolist()])
    has_canonical = canonical_codes >= 0
    agreements = np.zeros(len(codes))
    agreements[has_canonical] = compute_agreement(
        context, values.variable, codes[has_canonical], canonical_codes[has_canonical]
    )
    is_violation = np.array([m.similarity >= MIN_COUNTED_SIMILARITY for m in matches], bool)
    violation_count = int(counts[is_violation & (agreements > -1)].sum())
    constraint = SpellingConstraint(
        support=int(values.counts.sum()) - violation_count,
        violation_count=violation_count,
        distribution_index=distribution_index,
        text_feature_index=text_feature_index,
        text_format=text_format,
        variant_codes=codes,
        variant_signals=_compute_signals(
            index,
            values.texts[codes],
            matches,
            _MatchContext(text_format, counts, typo_counts, agreements),
        ),
        canonical_codes=dict(
            zip(
                values.texts[codes[has_canonical]],
                canonical_codes[has_canonical].tolist(),
                strict=True,
            )
        ),
    )
    if not has_canonical.all():  # explaining a misspelled word needs the index again
        constraint._index_cache.append(index)
    yield constraint
