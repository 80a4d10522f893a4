"""What other columns show about a column: that two values are one, or that a format is intended."""

import numpy as np

from rowdist.conditional.variables import CategoricalVariable
from rowdist.constraints.learning import LearningContext
from rowdist.kernels.group_counts import FIRST_VALUE_CODE
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

MAX_PREDICTOR_COUNT = 3  # the most associated categorical columns
MIN_ASSOCIATION = 0.1
MAX_LOG_RATIO = 5  # bounds a column's evidence, since its own cell may be wrong
MIN_CONVENTION_ROW_COUNT = 10


def compute_agreement(
    context: LearningContext, variable: CategoricalVariable, codes: IntArray, other_codes: IntArray
) -> FloatArray:
    """Return for each pair the log likelihood ratio that its two values denote the same thing.

    It compares the probability of the rows of codes[i] among the rows of other_codes[i] with their
    probability in the whole table. It is negative for Iraq and Iran, whose capitals differ.
    """
    predictors = _select_predictors(context, variable.feature_index)
    if not predictors or not len(codes):
        return np.zeros(len(codes))
    row_codes = variable.encode_rows(context.encoder, context.rows)
    is_paired = np.zeros(variable.code_count, bool)
    is_paired[codes] = is_paired[other_codes] = True
    row_indices = np.flatnonzero(is_paired[row_codes])
    other_by_code = np.zeros(variable.code_count, np.int64)
    other_by_code[codes] = other_codes

    log_ratios = []
    for predictor in predictors:
        groups = predictor.encode_rows(context.encoder, context.rows)
        group_fractions = np.bincount(groups) / len(groups)
        present_rows = row_indices[groups[row_indices] >= FIRST_VALUE_CODE]
        keys = row_codes[present_rows] * predictor.code_count + groups[present_rows]
        keys, key_counts = np.unique(keys, return_counts=True)
        key_codes, key_groups = np.divmod(keys, predictor.code_count)
        row_counts = np.bincount(key_codes, key_counts, variable.code_count)
        group_counts = np.bincount(key_codes, minlength=variable.code_count).clip(1)

        others = other_by_code[key_codes]
        other_keys = others * predictor.code_count + key_groups
        positions = np.searchsorted(keys, other_keys).clip(max=len(keys) - 1)
        shared_counts = key_counts[positions] * (keys[positions] == other_keys)
        # Witten-Bell smoothing: a value that is in many groups is likely to be in one more.
        ratios = (shared_counts / group_fractions[key_groups] + group_counts[others]) / (
            row_counts[others] + group_counts[others]
        )
        ratio_sums = np.bincount(key_codes, key_counts * np.log(ratios), variable.code_count)
        log_ratios.append(ratio_sums[codes] / row_counts[codes].clip(1))
    bounded = np.clip(log_ratios, -MAX_LOG_RATIO, MAX_LOG_RATIO)
    # Related things agree in most columns, so the column that agrees least counts most.
    return np.asarray((bounded.mean(axis=0) + bounded.min(axis=0)) / 2)


def measure_convention(
    context: LearningContext, feature_index: int, is_exception: BoolArray
) -> FloatArray:
    """Score how usual exceptions are in the group of each of the `context.rows` that is one.

    The score is the log of the group's exception count, times their squared fraction of the group.
    It is high for the ids of one supplier, and near 0 for errors, which are scattered over groups.
    """
    scores = np.zeros(np.count_nonzero(is_exception))
    if len(scores) < MIN_CONVENTION_ROW_COUNT:
        return scores
    rows = context.rows[np.flatnonzero(is_exception)]
    sampling_rate = len(context.rows) / context.row_count
    # A column can predict the format of the values without any association with the values.
    for plan in context.plans:
        if not plan.is_categorical or plan.feature_index == feature_index:
            continue
        distribution = context.sample.distributions[plan.value_index]
        groups = distribution.target.encode_rows(context.encoder, rows)
        counts = np.bincount(groups)[groups]
        fractions = counts / np.maximum(distribution.value_counts[groups] * sampling_rate, counts)
        scores = np.maximum(scores, (groups >= FIRST_VALUE_CODE) * fractions**2 * np.log(counts))
    return scores


def _select_predictors(context: LearningContext, feature_index: int) -> list[CategoricalVariable]:
    association = context.inputs.association[feature_index]
    targets = (context.sample.distributions[plan.value_index].target for plan in context.plans)
    predictors = [
        target
        for target in targets
        if isinstance(target, CategoricalVariable)
        and target.feature_index != feature_index
        and association[target.feature_index] >= MIN_ASSOCIATION
    ]
    predictors.sort(key=lambda predictor: -association[predictor.feature_index])
    return predictors[:MAX_PREDICTOR_COUNT]
