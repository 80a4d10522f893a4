"""Features: the view that learners and kernels have of a column, as one float per cell."""

from rowdist_sql.features.base import Feature, UnseenValues
from rowdist_sql.features.categorical import CategoricalFeature, OrdinalFeature, TextFeature
from rowdist_sql.features.numeric import (
    NumericFeature,
    SkewedFeature,
    TimelineFeature,
    TimeOfDayFeature,
)

__all__ = [
    "CategoricalFeature",
    "Feature",
    "NumericFeature",
    "OrdinalFeature",
    "SkewedFeature",
    "TextFeature",
    "TimeOfDayFeature",
    "TimelineFeature",
    "UnseenValues",
]
