"""The table of the constraints that an error model learned, and its printed summary."""

import numpy as np
import pandas as pd

from rowdist.conditional.batch_context import BatchContext
from rowdist.constraints.base import Check, Constraint
from rowdist.error_detection.error_model import ErrorModel
from rowdist.error_detection.identifier_formats import IdentifierConstraint
from rowdist.formatting.summaries import Summary
from rowdist.formatting.values import format_count
from rowdist_sql.errors import emit_warnings
from rowdist_sql.features.encoded_rows import EncodedRows

# These apply to any column, so they say something about a table only if a row violates them.
UNIVERSAL_CHECKS = (Check.TYPE, Check.SPELLING, Check.PLACEHOLDER)
MIN_SUPPORT = 10  # rows; fewer obey almost any rule, so it is listed only if a row violates it
COLUMN_TYPES = {
    "check": "str",
    "columns": "object",
    "description": "str",
    "support": "int64",
    "violation_count": "int64",
}


def build_constraint_frame(model: ErrorModel) -> pd.DataFrame:
    """Return one row per informative constraint, sorted by check and columns."""
    encoder, constraint_set = model.metric.encoder, model.constraint_set
    if not constraint_set.fitted_weights:
        emit_warnings(
            ["A file of format 2 has no counts for most constraints. Refit to list them."]
        )
    empty_rows = EncodedRows(np.zeros((0, len(encoder.features))))
    batch = BatchContext(encoder, empty_rows, constraint_set.distributions, np.zeros(0, bool))
    records = []
    for constraint in filter(_is_informative, constraint_set.constraints):
        column_indices = map(encoder.get_column_index, constraint.get_feature_indices(batch))
        columns = tuple(encoder.names[i] for i in dict.fromkeys(column_indices))
        counts = constraint.support, constraint.violation_count
        records.append((constraint.check, columns, constraint.describe_rule(batch), *counts))
    for rule in filter(_is_informative, model.identifier_formats):
        counts = rule.support, rule.violation_count
        records.append((rule.check, (rule.column_name,), rule.describe_rule(), *counts))
    records.sort(key=lambda record: (list(Check).index(record[0]), record[1:]))
    rows = [(check.value, columns, text, *rest) for check, columns, text, *rest in records if text]
    return pd.DataFrame(rows, columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES)


def _is_informative(constraint: Constraint | IdentifierConstraint) -> bool:
    if constraint.violation_count:
        return constraint.support > 0
    return constraint.support >= MIN_SUPPORT and constraint.check not in UNIVERSAL_CHECKS


def summarize_constraints(frame: pd.DataFrame) -> Summary:
    """Return the printed form of a `frame` from `build_constraint_frame`."""
    table = frame.assign(columns=frame["columns"].map(", ".join))
    return Summary(f"{format_count(len(frame), 'constraint')} learned", table)
