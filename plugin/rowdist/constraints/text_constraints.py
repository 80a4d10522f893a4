"""Learning a column's pattern, spelling and text placeholder constraints together.

Spelling needs the pattern's format, so that a defect that violates both is counted once.
"""

from collections.abc import Iterator

from rowdist.conditional.planning import ColumnPlan
from rowdist.constraints import pattern
from rowdist.constraints.base import Constraint
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.spelling import learn_spellings
from rowdist.constraints.text_placeholder import learn_placeholders

MAX_BINARY_VALUE_COUNT = 3  # two values and missing; a numeric category with more is a code


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    feature = context.encoder.features[plan.feature_index]
    patterns = list(pattern.learn_constraints(context, plan))
    is_numeric_code = feature.type == "number" and len(feature.values) > MAX_BINARY_VALUE_COUNT
    if plan.is_categorical and (feature.type == "text" or is_numeric_code):
        text_format = patterns[0].text_format if patterns else None
        yield from learn_spellings(context, plan.value_index, None, text_format)
        if feature.type == "text":
            yield from learn_placeholders(context, plan.value_index, None)
    yield from patterns


def learn_unique_text_constraints(context: LearningContext) -> Iterator[Constraint]:
    """Learn from the nearly unique text columns, which have no plans, in canonical order."""
    features = context.encoder.features
    names = set(context.encoder.unique_text_columns) - context.inputs.excluded_columns
    for index in sorted(context.encoder.primary_indices, key=lambda i: features[i].sort_key):
        if features[index].name not in names:
            continue
        patterns = list(pattern.learn_from_rows(context, index))
        yield from patterns
        if features[index].type == "text" and features[index].values:
            text_format = patterns[0].text_format if patterns else None
            yield from learn_spellings(context, None, index, text_format)
            yield from learn_placeholders(context, None, index)
