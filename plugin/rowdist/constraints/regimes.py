"""The exceptions to a dependency that are a regime: a period of time, or a segment of the rows."""

import numpy as np
import pandas as pd
from scipy.special import gammaln

from rowdist.conditional.backoff import BackoffLevel
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import Variable
from rowdist.constraints.learning import LearningContext
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature
from rowdist_sql.type_inference.semantic.dates import TimelineTransform

REGIME_PROBABILITY = 0.2  # that a valid exception precedes or follows all of its group's majority
MAX_LOG_RATIO = 6  # a period or a segment may also be one erroneous batch
MIN_SEGMENT_FRACTION = 0.9  # of a category's rows that are exceptions
MIN_SEGMENT_VALUE_COUNT = 5  # of their groups, and of their values: one value is a default
MIN_YEAR, MAX_YEAR = 1800, 2100
MIN_YEAR_FRACTION = 0.9  # of a numeric code's distinct values, for it to be a year


def compute_regime_log_ratios(
    context: LearningContext,
    level: BackoffLevel,
    target: Variable,
    exception_keys: IntArray,
    majority_keys: IntArray,
) -> FloatArray:
    """Return each exception's log likelihood ratio of being a regime rather than scattered errors.

    `exception_keys` are sorted keys of `level`, and `majority_keys` those of their groups' modes.
    """
    if not len(exception_keys):
        return np.zeros(0)
    batch = BatchContext(context.encoder, context.rows, [])
    row_keys = np.zeros(len(context.rows), np.int64)
    for variable in (*level.predictors, target):
        row_keys = row_keys * variable.code_count + batch.get_codes(variable)
    plans = [plan for plan in context.plans if plan.feature_index not in target.feature_indices]
    log_ratios = _score_periods(context, plans, row_keys, np.array([exception_keys, majority_keys]))
    is_segment = _find_segments(context, plans, row_keys, exception_keys, level.target_code_count)
    return np.where(is_segment, MAX_LOG_RATIO, np.minimum(log_ratios, MAX_LOG_RATIO))


def _score_periods(
    context: LearningContext, plans: list[ColumnPlan], row_keys: IntArray, key_pairs: IntArray
) -> FloatArray:
    """Return a log ratio for each column of `key_pairs`: 0 unless one key precedes the other."""
    log_ratios = np.zeros(key_pairs.shape[1])
    features = context.encoder.features
    time_indices = [plan.feature_index for plan in plans if _is_time(features[plan.feature_index])]
    if not time_indices:
        return log_ratios
    keys = np.unique(key_pairs)
    key_indices = np.searchsorted(keys, key_pairs)
    row_indices = np.flatnonzero(np.isin(row_keys, keys))
    row_key_indices = np.searchsorted(keys, row_keys[row_indices])
    for feature_index in time_indices:
        times = context.rows.cells[row_indices, feature_index]
        if features[feature_index].values:
            years = np.append(_parse_numbers(features[feature_index]), np.nan)
            times = years[times.clip(-1, len(years) - 1).astype(int)]
        starts, ends = np.full((2, len(keys)), np.nan)
        np.fmin.at(starts, row_key_indices, times)
        np.fmax.at(ends, row_key_indices, times)
        is_separate = (ends[key_indices] < starts[key_indices[::-1]]).any(axis=0)
        counts = np.bincount(row_key_indices, ~np.isnan(times), len(keys))[key_indices]
        # Of all orders of the rows, 2 in this binomial coefficient separate the two keys.
        log_order_counts = gammaln(counts.sum(axis=0) + 1) - gammaln(counts + 1).sum(axis=0)
        log_ratios = np.maximum(
            log_ratios, is_separate * (log_order_counts + np.log(REGIME_PROBABILITY / 2))
        )
    return log_ratios


def _find_segments(
    context: LearningContext,
    plans: list[ColumnPlan],
    row_keys: IntArray,
    exception_keys: IntArray,
    target_code_count: int,
) -> BoolArray:
    """Return which exceptions belong to a category that has its own value in many groups."""
    is_segment = np.zeros(len(exception_keys), bool)
    row_indices = np.flatnonzero(np.isin(row_keys, exception_keys))
    if len(row_indices) < MIN_SEGMENT_VALUE_COUNT:
        return is_segment
    rows, keys = context.rows[row_indices], row_keys[row_indices]
    key_indices = np.searchsorted(exception_keys, keys)
    key_counts = np.bincount(key_indices, minlength=len(exception_keys))
    min_fraction = MIN_SEGMENT_FRACTION * len(context.rows) / context.row_count
    for plan in plans:
        if not plan.is_categorical:
            continue
        distribution = context.sample.distributions[plan.value_index]
        codes = distribution.target.encode_rows(context.encoder, rows)
        counts = np.bincount(codes, minlength=len(distribution.value_counts))
        is_candidate = counts >= min_fraction * distribution.value_counts
        is_candidate &= (counts >= MIN_SEGMENT_VALUE_COUNT) & (distribution.value_counts > 0)
        for code in np.flatnonzero(is_candidate):
            member_indices = key_indices[codes == code]
            groups, target_codes = np.divmod(exception_keys[member_indices], target_code_count)
            if min(len(set(groups)), len(set(target_codes))) >= MIN_SEGMENT_VALUE_COUNT:
                member_counts = np.bincount(member_indices, minlength=len(key_counts))
                is_segment |= 2 * member_counts > key_counts
    return is_segment


def _is_time(feature: Feature) -> bool:
    """Return whether `feature` is on a timeline, or is a numeric code whose values are years."""
    if not feature.values:
        return isinstance(feature.transform, TimelineTransform)
    if feature.type != "number":
        return False
    numbers = _parse_numbers(feature)
    return bool(np.mean((numbers >= MIN_YEAR) & (numbers <= MAX_YEAR)) >= MIN_YEAR_FRACTION)


def _parse_numbers(feature: Feature) -> FloatArray:
    return np.asarray(pd.to_numeric(list(feature.values), errors="coerce"), float)
