"""Attribution of an outlier score to columns, and a sentence for each of the top columns.

The attribution is a mixture of two parts, in proportion to their contributions to the score:

- Distance: the cell's leave-one-column-out evidence above the column's baseline, weighted by the
  rarity of its value, since the rarer of two conflicting cells is more often the wrong one.
- Inconsistency: the cell's excess odds under the conditional model.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rowdist.constraints.base import Finding
from rowdist.constraints.constraint_set import ConstraintSet
from rowdist.distance.metric import Metric
from rowdist.formatting.values import (
    escape_unprintable,
    format_distinct_pair,
    format_exact,
    format_value,
)
from rowdist.outlier_detection.attribution import (
    NeighborComparison,
    compare_with_landmarks,
    compare_with_neighbors,
)
from rowdist.outlier_detection.outlier_model import OutlierModel
from rowdist.outlier_detection.reference_set import NearestNeighbors
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.type_inference.semantic.dates import DateDifferenceTransform

# Exceeds the number of copies of most repeated errors, which would otherwise mask each other.
SIMILAR_ROW_COUNT = 20
CANDIDATE_COUNT = 200  # nearest neighbors from which the similar rows are selected
BASELINE_SAMPLE_SIZE = 200  # landmarks from which each column's baseline evidence is estimated
BASELINE_CLIP_QUANTILE = 0.98  # their evidence is clipped at this quantile before averaging
# A row whose global score exceeds this multiple of its local score has anomalous neighbors too,
# so it is compared with the landmarks.
MIN_GLOBAL_SCORE_RATIO = 2
SURPRISAL_OFFSET = 2  # added to each cell's surprisal, so that a frequent value can be a reason
TIE_BREAK_WEIGHT = 1e-6  # weight of the raw evidence, which decides if none exceeds the baseline
MAX_RARE_MATCH_FRACTION = 0.15  # a category is called rare up to this fraction of the similar rows
MAX_MOVED_FRACTION = 0.5  # of a finding's share, to a supporting cell that the distance blames
MAX_REASON_COUNT = 3  # per row
MIN_ATTRIBUTION_RATIO = 1 / 3  # a reason needs this fraction of the row's largest attribution
MIN_FINDING_EVIDENCE = 3  # from this evidence on, a reason quotes the conditional model's counts


class Explanation(NamedTuple):
    """The attributions and reasons of a set of rows. `row` and `column` arguments are indices."""

    metric: Metric
    rows: EncodedRows
    comparison: NeighborComparison
    typical_rows: EncodedRows
    """For each row, the typical cells of its similar rows."""
    is_global: BoolArray
    """(rows,): whether the row was compared with the landmarks instead of its neighbors."""
    attributions: FloatArray
    """(rows, columns): non-negative, and each row sums to 1."""
    reasons: list[dict[int, Finding | None]]
    """For each row, its top columns, each with the conditional model's finding if it has one."""

    def to_frame(self, labels: IntArray) -> pd.DataFrame:
        """Return one record per cell, by descending attribution. `labels` identifies the rows."""
        row_indices = np.repeat(np.arange(len(self.rows)), len(self.metric.encoder.columns))
        column_indices = np.argsort(-self.attributions, axis=1, kind="stable").ravel()
        cells = list(zip(row_indices.tolist(), column_indices.tolist(), strict=True))
        values = [self._decode_cell(i, j) for i, j in cells]
        expected_values = [self._get_expected_value(i, j) for i, j in cells]
        return pd.DataFrame(
            {
                "row": labels[row_indices],
                "column": np.take(self.metric.names, column_indices),
                "value": pd.Series(values, dtype=object),
                "typical": pd.Series(expected_values, dtype=object),
                "share": self.attributions[row_indices, column_indices],
            }
        )

    def describe_row(self, row: int) -> dict[str, str]:
        """Return a sentence for each of the row's top columns, by column name."""
        sentences = {self.metric.names[j]: self._describe_cell(row, j) for j in self.reasons[row]}
        return {name: sentence for name, sentence in sentences.items() if sentence}

    def group_by_reason(self) -> IntArray:
        """Return a group id for each row, numbered from 0 in order of appearance.

        A row joins the earliest group whose first row lists the row's top reason.
        """
        group_id_by_reason: dict[tuple[str, str], int] = {}
        group_ids, new_ids = [], itertools.count()
        for row, reasons in enumerate(self.reasons):
            reason_keys = []
            for column, finding in reasons.items():
                if sentence := self._describe_cell(row, column):
                    cell_text = sentence.partition("; ")[0]
                    reason_keys.append((cell_text, finding.explanation if finding else ""))
            if reason_keys and reason_keys[0] in group_id_by_reason:
                group_ids.append(group_id_by_reason[reason_keys[0]])
            else:
                group_ids.append(next(new_ids))
                group_id_by_reason = dict.fromkeys(reason_keys, group_ids[-1]) | group_id_by_reason
        return np.array(group_ids, np.int64)

    def _is_interval_reported(self, row: int, feature_index: int) -> bool:
        """Return whether the feature is an interval that the other date's finding states."""
        feature = self.metric.encoder.features[feature_index]
        if not isinstance(feature.transform, DateDifferenceTransform):
            return False
        finding = self.reasons[row].get(self.metric.names.index(feature.transform.reference_column))
        return finding is not None and format_value(feature.name) in finding.explanation

    def _describe_cell(self, row: int, column: int) -> str:
        """Return the reason for one cell, or "" if it does not differ from the similar rows."""
        name = format_value(self.metric.names[column])
        feature_index = self._select_feature_index(row, column)
        feature = self.metric.encoder.features[feature_index]
        value = self._get_reported_value(self.rows, row, column)
        typical_value = self._get_reported_value(self.typical_rows, row, column)
        if finding := self.reasons[row][column]:
            is_interval = isinstance(feature.transform, DateDifferenceTransform)
            if finding.explanation_after_interval and is_interval:
                value_text = format_value(value)
                explanation = finding.explanation_after_interval
            elif finding.explanation_after_value:
                value_text = format_exact(self._decode_cell(row, column))
                explanation = finding.explanation_after_value
            else:
                value_text = format_value(self._decode_cell(row, column))
                explanation = finding.explanation
            return escape_unprintable(f"{name} is {value_text}; {explanation}")
        if value == typical_value or self._is_interval_reported(row, feature_index):
            return ""

        value_text, typical_text = format_distinct_pair(value, typical_value)
        similar_count = self.comparison.neighbor_counts[row]
        typical_count = self.comparison.typical_counts[row, feature_index]
        prefix = f"{name} is {value_text}; similar rows"
        group = f"the {similar_count} nearest{' in a sample' if self.is_global[row] else ''}"
        is_categorical = bool(feature.values)
        if 2 * typical_count > similar_count or (typical_value is None and not is_categorical):
            typical_text = "it missing" if typical_value is None else typical_text
            return f"{prefix} have {typical_text} ({typical_count} of {group})"
        if not is_categorical:
            return f"{prefix} have {typical_text} (the middle of {group})"
        match_count = self.comparison.match_counts[row, feature_index]
        if match_count <= MAX_RARE_MATCH_FRACTION * similar_count:
            return f"{prefix} seldom have that ({match_count} of {group})"
        return ""

    def _decode_cell(self, row: int, column: int) -> Any:
        return self.metric.encoder.decode_value(column, self.rows.cells[row], self.rows.unseen)

    def _get_expected_value(self, row: int, column: int) -> Any:
        """Return the finding's suggestion if there is one, and otherwise the typical value."""
        finding = self.reasons[row].get(column)
        if finding and finding.suggestion is not None:
            return finding.suggestion
        return self._get_reported_value(self.typical_rows, row, column)

    def _get_reported_value(self, rows: EncodedRows, row: int, column: int) -> Any:
        """Return the column's value or, if a derived feature is reported, that feature's value."""
        feature_index = self._select_feature_index(row, column)
        feature = self.metric.encoder.features[feature_index]
        if feature.transform.preserves_value:
            return self.metric.encoder.decode_value(column, rows.cells[row], rows.unseen)
        return feature.decode_cell(rows.cells[row, feature_index], rows.unseen)

    def _select_feature_index(self, row: int, column: int) -> int:
        """Return the index of the feature to report for a cell.

        It is the feature that differs most, unless its actual or typical value is missing. Only
        the primary feature may be reported as missing.
        """
        feature_index = int(self.comparison.top_feature_indices[row, column])
        feature = self.metric.encoder.features[feature_index]
        values = (
            feature.decode_cell(rows.cells[row, feature_index], rows.unseen)
            for rows in (self.rows, self.typical_rows)
        )
        return self.metric.encoder.primary_indices[column] if None in values else feature_index


class Explainer:
    """Explains the scores of an `OutlierModel`, and caches the baseline evidence between calls."""

    def __init__(self, model: OutlierModel) -> None:
        self.reference = model.reference
        self.ensemble = model.ensemble
        self.inconsistency_model = model.inconsistency_model
        min_similar_count = min(SIMILAR_ROW_COUNT, len(self.reference) // 8) if self.ensemble else 1
        self._similar_count = max(self.reference.k, min_similar_count)
        self._baseline_cache: dict[bool, FloatArray] = {}

    def explain_rows(self, rows: EncodedRows) -> Explanation:
        """Explain each row against its neighbors or, for a global outlier, the landmarks."""
        metric = self.reference.metric
        candidates = self._find_candidates(rows)
        distance_scores, is_global = self._compute_distance_scores(candidates)
        comparison = NeighborComparison.create_empty(metric, len(rows))
        baseline_evidence = np.empty_like(comparison.evidence)
        for uses_landmarks in np.unique(is_global).tolist():
            mask = is_global == uses_landmarks
            candidate_ids = None if uses_landmarks else candidates.ids_by_row[mask]
            comparison.set_rows(mask, self._compare_rows(rows[mask], candidate_ids))
            baseline_evidence[mask] = self._get_baseline_evidence(is_global=uses_landmarks)
        attributions = _compute_distance_attributions(metric, rows, comparison, baseline_evidence)

        evidence = np.zeros_like(baseline_evidence).T  # (columns, rows)
        if model := self.inconsistency_model:
            evidence = model.constraint_set.compute_evidence(metric.encoder, rows)
            shares = _normalize_rows(model.compute_excess_odds(evidence).T)
            self._move_shares_to_supports(
                model.constraint_set, rows, evidence, shares, attributions
            )
            inconsistency_scores = model.score_evidence(evidence)
            weights = inconsistency_scores / (inconsistency_scores + np.maximum(distance_scores, 1))
            attributions += weights[:, None] * (shares - attributions)

        reasons = self._select_reasons(rows, attributions, evidence)
        typical_rows = EncodedRows(comparison.typical_cells, comparison.unseen)
        return Explanation(metric, rows, comparison, typical_rows, is_global, attributions, reasons)

    def _move_shares_to_supports(
        self,
        constraint_set: ConstraintSet,
        rows: EncodedRows,
        evidence: FloatArray,
        shares: FloatArray,
        distance_attributions: FloatArray,
    ) -> None:
        """Move part of each row's largest share to the cells that its finding assumes correct.

        The part is the amount by which the distance blames such a cell more than the reported one.
        """
        encoder, top_columns = self.reference.metric.encoder, shares.argmax(axis=1)
        has_finding = evidence[top_columns, np.arange(len(rows))] >= MIN_FINDING_EVIDENCE
        row_indices = np.flatnonzero(
            has_finding & (top_columns != distance_attributions.argmax(axis=1))
        )
        findings = constraint_set.explain_cells(
            encoder, rows, (top_columns[row_indices], row_indices)
        )
        for row, finding in zip(row_indices.tolist(), findings, strict=True):
            column, attributions = top_columns[row], distance_attributions[row]
            supports = sorted({*map(encoder.get_column_index, finding.supporting_feature_indices)})
            excess = np.maximum(attributions[supports] - attributions[column], 0)
            moved = shares[row, column] * excess * MAX_MOVED_FRACTION
            shares[row, supports] += moved
            shares[row, column] -= moved.sum()

    def _select_reasons(
        self, rows: EncodedRows, attributions: FloatArray, evidence: FloatArray
    ) -> list[dict[int, Finding | None]]:
        """Return `Explanation.reasons`. `evidence` is the conditional model's: (columns, rows)."""
        top_columns = np.argsort(-attributions, axis=1, kind="stable")[:, :MAX_REASON_COUNT]
        reasons: list[dict[int, Finding | None]] = []
        for columns, row_attributions in zip(top_columns, attributions, strict=True):
            is_reason = row_attributions[columns] >= MIN_ATTRIBUTION_RATIO * row_attributions.max()
            reasons.append(dict.fromkeys(columns[is_reason].tolist()))
        cells = [
            (column, row)
            for row, row_reasons in enumerate(reasons)
            for column in row_reasons
            if evidence[column, row] >= MIN_FINDING_EVIDENCE
        ]
        if not (self.inconsistency_model and cells):
            return reasons

        column_indices, row_indices = np.transpose(cells)
        findings = self.inconsistency_model.constraint_set.explain_cells(
            self.reference.metric.encoder, rows, (column_indices, row_indices)
        )
        for (column, row), finding in zip(cells, findings, strict=True):
            explanations = [previous.explanation for previous in reasons[row].values() if previous]
            if finding.explanation in explanations:
                del reasons[row][column]  # for example, two dates that report the same interval
            else:
                reasons[row][column] = finding
        return reasons

    def _find_candidates(self, rows: EncodedRows) -> NearestNeighbors:
        candidate_count = min(max(CANDIDATE_COUNT, 2 * self._similar_count), len(self.reference))
        return self.reference.find_k_nearest(rows, candidate_count)

    def _compute_distance_scores(
        self, candidates: NearestNeighbors
    ) -> tuple[FloatArray, BoolArray]:
        """Return each row's soft maximum over the scorers, and whether it is a global outlier."""
        if self.ensemble is None:
            row_count = len(candidates.point_indices)
            return np.zeros(row_count), np.zeros(row_count, bool)
        neighbors = candidates.drop_self(self.reference.k)
        scorer_set = self.ensemble.scorer_set
        measures = scorer_set.compute_measures(self.reference, neighbors)[neighbors.point_indices]
        z_scores = self.ensemble.normalize_measures(measures)
        is_global_scorer = np.array([scorer.is_global for scorer in scorer_set.scorers])
        global_scores = z_scores[:, is_global_scorer].max(axis=1, initial=1)
        local_scores = z_scores[:, ~is_global_scorer].max(axis=1, initial=1)
        is_global = global_scores > MIN_GLOBAL_SCORE_RATIO * local_scores
        return self.ensemble.compute_soft_maximum(measures), is_global

    def _get_baseline_evidence(self, *, is_global: bool) -> FloatArray:
        """Return each column's clipped mean evidence over a sample of the landmarks."""
        if is_global not in self._baseline_cache:
            landmarks = self.reference.landmarks
            sample = landmarks[slice_evenly(len(landmarks), BASELINE_SAMPLE_SIZE)]
            candidate_ids = None if is_global else self._find_candidates(sample).ids_by_row
            evidence = self._compare_rows(sample, candidate_ids).evidence
            upper_bounds = np.quantile(evidence, BASELINE_CLIP_QUANTILE, axis=0, method="lower")
            self._baseline_cache[is_global] = np.minimum(evidence, upper_bounds).mean(axis=0)
        return self._baseline_cache[is_global]

    def _compare_rows(
        self, rows: EncodedRows, candidate_ids: IntArray | None
    ) -> NeighborComparison:
        """Compare `rows` with their candidates or, if `candidate_ids` is None, the landmarks."""
        reference = self.reference
        if candidate_ids is None:
            return compare_with_landmarks(reference, rows)
        return compare_with_neighbors(
            reference.metric, rows, candidate_ids, reference.select_by_id, self._similar_count
        )


def _compute_distance_attributions(
    metric: Metric, rows: EncodedRows, comparison: NeighborComparison, baseline_evidence: FloatArray
) -> FloatArray:
    """Return (rows, columns): each column's fraction of the distance from the similar rows."""
    features, top_indices = metric.encoder.features, comparison.top_feature_indices
    excess_evidence = np.maximum(comparison.evidence - baseline_evidence, 0)
    attributions = excess_evidence + TIE_BREAK_WEIGHT * comparison.evidence
    feature_frequencies = [
        feature.compute_frequencies(cells)
        for feature, cells in zip(features, rows.cells.T, strict=True)
    ]
    frequencies = np.take_along_axis(np.transpose(feature_frequencies), top_indices, axis=1)
    attributions *= (SURPRISAL_OFFSET - np.log(np.maximum(frequencies, 1 / metric.row_count))) ** 2
    is_identifier = np.array([feature.is_identifier_like for feature in features])
    attributions[is_identifier[top_indices]] = 0
    return _normalize_rows(attributions)


def _normalize_rows(weights: FloatArray) -> FloatArray:
    """Scale each row to sum to 1. An all-zero row becomes uniform."""
    weights = np.where(weights.any(axis=1, keepdims=True), weights, 1)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
