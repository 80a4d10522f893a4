"""Trial repairs: re-evaluating a row with one suspect cell changed, to measure dependencies."""

import datetime as dt
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from rowdist.constraints.base import Check, Finding
from rowdist.constraints.constraint_set import ConstraintSet
from rowdist.error_detection.attribution import CellDependencies
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature
from rowdist_sql.features.base import hash_unseen_value
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

MAX_TRIAL_CELL_COUNT = 4_000_000  # trial rows times features that are held in memory at once
MAX_REMAINING_FRACTION = 0.95  # a repair that leaves more of a cell's evidence has no effect on it
JOINT_CHECKS = (Check.FORMULA, Check.ORDER)  # these grade all columns of a violation on one scale


class TrialRepairs(NamedTuple):
    """Some rows with their evidence (columns, rows), and the model that computed it."""

    encoder: TableEncoder
    constraint_set: ConstraintSet
    prior_log_odds: FloatArray
    rows: EncodedRows
    evidence: FloatArray

    def measure_dependencies(
        self, column_indices: IntArray, row_indices: IntArray, findings: list[Finding]
    ) -> CellDependencies:
        """Repair in turn each suspect cell that shares its row with another one."""
        cell_count = len(row_indices)
        cell_ids = np.full(self.evidence.shape, -1, np.int32)
        cell_ids[column_indices, row_indices] = np.arange(cell_count)
        trial_cells = np.flatnonzero(np.bincount(row_indices)[row_indices] > 1)
        # Placeholders such as the coordinates 0, 0 identify each other, but all of them are wrong.
        is_exempt = np.array([finding.check == Check.PLACEHOLDER for finding in findings], bool)
        cell_ids[column_indices[is_exempt], row_indices[is_exempt]] = -1
        gains = np.zeros(cell_count)
        key_blocks, fraction_blocks = [np.zeros(0, np.int64)], [np.zeros(0)]
        block_size = 1 + MAX_TRIAL_CELL_COUNT // len(self.encoder.features)
        for start in range(0, len(trial_cells), block_size):
            cells = trial_cells[start : start + block_size]
            suggestions = [findings[i].suggestion for i in cells.tolist()]
            before, after = self._evaluate_repairs(
                column_indices[cells], row_indices[cells], suggestions
            )
            priors = self.prior_log_odds[:, None]
            gains[cells] = (expit(priors + before) - expit(priors + after)).sum(axis=0)
            dependents = cell_ids[:, row_indices[cells]].astype(np.int64)
            is_linked = (dependents >= 0) & (after < MAX_REMAINING_FRACTION * before)
            key_blocks.append((dependents * cell_count + cells)[is_linked])
            fraction_blocks.append(after[is_linked] / before[is_linked])

        linked_keys = np.concatenate(key_blocks)
        dependents, repaired = np.divmod(linked_keys, cell_count)
        keys = np.union1d(linked_keys, repaired * cell_count + dependents)
        fractions = np.ones(len(keys))
        fractions[np.searchsorted(keys, linked_keys)] = np.concatenate(fraction_blocks)
        dependents, repaired = np.divmod(keys, cell_count)
        is_joint = np.array([finding.check in JOINT_CHECKS for finding in findings], bool)
        is_joint = is_joint[dependents] & is_joint[repaired]
        return CellDependencies(dependents, repaired, fractions, is_joint, gains)

    def _evaluate_repairs(
        self, column_indices: IntArray, row_indices: IntArray, suggestions: list[Any]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the evidence (columns, trials) against the other cells, before and after."""
        trial_rows, is_unknown = self._apply_repairs(column_indices, row_indices, suggestions)
        before = self.evidence[:, row_indices]
        after = self.constraint_set.compute_evidence(self.encoder, trial_rows)
        # A substitute stands for an unknown value, which cannot cause a new violation.
        after[:, is_unknown] = np.minimum(after, before)[:, is_unknown]
        own_cells = column_indices, np.arange(len(column_indices))
        after[own_cells] = before[own_cells]
        return before, after

    def _apply_repairs(
        self, column_indices: IntArray, row_indices: IntArray, suggestions: list[Any]
    ) -> tuple[EncodedRows, BoolArray]:
        """Return a row for each repair, and whether its value is unknown.

        Without a suggestion, a present cell is emptied and an empty one gets a typical value.
        """
        cells = self.rows.select_rows(row_indices).cells
        is_unknown = np.zeros(len(row_indices), bool)
        for column_index in np.unique(column_indices).tolist():
            trials = np.flatnonzero(column_indices == column_index)
            primary_index, *derived_indices = self.encoder.feature_ranges[column_index]
            feature = self.encoder.features[primary_index]
            codes = _encode_values(feature, [suggestions[i] for i in trials.tolist()])
            is_unknown[trials] = np.isnan(codes)
            is_missing = feature.is_missing(cells[trials, primary_index])
            substitutes = np.where(is_missing, _select_typical_cell(feature), feature.missing_code)
            cells[trials, primary_index] = np.where(np.isnan(codes), substitutes, codes)
            for index in derived_indices:
                cells[trials, index] = self.encoder.features[index].missing_code
        return EncodedRows(cells, {**self.rows.unseen, hash_unseen_value(None): None}), is_unknown


def _encode_values(feature: Feature, values: list[Any]) -> FloatArray:
    """Invert `feature.decode_cell`. Return NaN for None and for a value that has no encoding."""
    if not feature.values:
        return np.array([*map(_convert_to_number, values)], float)
    categories = (
        feature.values
        if feature.type == "text"
        else [*map(feature.decode_cell, range(len(feature.values)))]
    )
    requested = set(values) - {None}
    code_by_value = {value: code for code, value in enumerate(categories) if value in requested}
    return np.array([code_by_value.get(value, np.nan) for value in values], float)


def _select_typical_cell(feature: Feature) -> float:
    """Return the most frequent category that is not missing, or the median."""
    if feature.values:
        return float(np.argmax(np.where([*map(bool, feature.values)], feature.counts, 0)))
    return float(np.median(feature.quantiles)) if len(feature.quantiles) else np.nan


def _convert_to_number(value: Any) -> float:
    if isinstance(value, dt.date):
        return float(pd.Timestamp(value).timestamp())
    return float(value) if isinstance(value, int | float) else np.nan
