"""The learner of each type of constraint."""

from rowdist.constraints import (
    cell_type,
    conditional,
    default_value,
    dependency,
    domain,
    formula,
    missing,
    order,
    origin,
    precision,
    ranges,
    residuals,
    sentinel,
    sequence,
    text_constraints,
    unique,
)
from rowdist.constraints.learning import ColumnLearner, TableLearner

COLUMN_LEARNERS: list[ColumnLearner] = [
    domain.learn_constraints,
    text_constraints.learn_constraints,
    precision.learn_constraints,
    unique.learn_constraints,
    ranges.learn_constraints,
    formula.learn_constraints,
    residuals.learn_constraints,
    order.learn_constraints,
    dependency.learn_constraints,
    default_value.learn_constraints,
    cell_type.learn_constraints,
    sentinel.learn_constraints,
    missing.learn_constraints,
]

TABLE_LEARNERS: list[TableLearner] = [
    conditional.learn_constraints,
    origin.learn_constraints,
    sequence.learn_constraints,
    text_constraints.learn_unique_text_constraints,
]
