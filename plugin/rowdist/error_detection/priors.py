"""The prior log odds that a cell is erroneous, estimated per column from the evidence."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from rowdist_sql.arrays import FloatArray, IntArray

MIN_EVIDENCE = 1  # in log odds; required of a reported cell however high its column's prior is
HALF_COUNT_EVIDENCE = 4  # a cell with this much counts as half a violation
PSEUDO_ROW_COUNT = 100  # added to the row count, so that one violation in a small table is no rate
UNIT_VIOLATION_RATE = 0.01  # the prior is linear in rates below this, and logarithmic above
MAX_PRIOR_LOG_ODDS = -1.5


def estimate_prior_log_odds(
    column_indices: IntArray,
    evidence: FloatArray,
    shape: tuple[int, int],
    weights: Mapping[str, float],
) -> FloatArray:
    """Return the prior of each column of a table of `shape` (columns, rows).

    `column_indices` and `evidence` describe the cells whose evidence exceeds MIN_EVIDENCE. Many
    violations in one column may come from a loose rule, and equal ones from a valid exception. So
    the prior rises most with varied violations in many columns. The violation rates do not depend
    on the priors, so that weak evidence in many cells cannot amplify itself.
    """
    column_count, row_count = shape
    distinct_evidence, evidence_codes = np.unique(evidence.round(6), return_inverse=True)
    keys, repeat_counts = np.unique(
        evidence_codes * column_count + column_indices, return_counts=True
    )
    evidence_codes, column_indices = np.divmod(keys, column_count)
    violation_counts = expit(distinct_evidence[evidence_codes] - HALF_COUNT_EVIDENCE)
    violation_counts *= repeat_counts ** (1 - weights["prior.repetition_discount"])
    rates = np.bincount(column_indices, violation_counts, column_count) / (
        row_count + PSEUDO_ROW_COUNT
    )
    log_rates = np.log1p(rates / UNIT_VIOLATION_RATE)
    priors = (
        weights["prior.intercept"]
        + weights["prior.column_violation_rate"] * log_rates
        + weights["prior.table_violation_rate"] * log_rates.mean()
    )
    return np.asarray(np.minimum(priors, MAX_PRIOR_LOG_ODDS))
