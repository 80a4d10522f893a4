"""Skewed amounts, which are compared by ratio: a tenth is as distant as ten times."""

import numpy as np

from rowdist_sql.aggregation.statistics import select_order_statistics
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import SkewedFeature
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.type_inference.semantic import basic_types
from rowdist_sql.type_inference.semantic.base import InferenceContext, InferredType

# The skew ratio is the 95th percentile of the magnitudes over their median: 1.9 for a uniform
# distribution and 4.3 for an exponential one. The weight of the logarithmic scale rises from 0 to 1
# between these ratios, so that a refit on similar rows never jumps from one scale to the other.
MIN_SKEW_RATIO = 2
FULL_SKEW_RATIO = 4
# The median over the 10th percentile is also a skew ratio, after division by this factor.
LOWER_TAIL_SKEW_FACTOR = 3
# If this fraction of a normal distribution lies across 0, its skew ratio is inflated by the factor.
ZERO_CROSSING_FRACTION = 0.16
ZERO_CROSSING_SKEW_FACTOR = 1.6
# The weight falls to 0 as both of these statistics fall from their second value to their first.
TAIL_IMBALANCE = (0.3, 0.5)  # difference of the tail lengths over their sum; exponential: 0.74
TAIL_LENGTH = (1.5, 2)  # that sum over the interquartile range; normal: 1.44, Laplace: 2.3
MIN_NONZERO_QUANTILE_COUNT = 10  # fewer do not determine the shape of a distribution
MIN_MAGNITUDE = 1e-100  # with its reciprocal, bounds the magnitudes so that every ratio is finite


def infer_skewed(name: str, context: InferenceContext) -> InferredType | None:
    """Match numbers and durations whose `compute_skew_weight` is positive."""
    if context.fields[name].type not in ("number", "interval"):
        return None
    if not basic_types.infer_numeric(name, context):
        return None
    if not compute_skew_weight(select_order_statistics(context.get_sorted_finite(name))):
        return None
    return InferredType([(SkewedFeature, FeatureTransform())])


def compute_skew_weight(quantiles: FloatArray) -> float:
    """Return the weight of the logarithmic scale, from 0 to 1, for a column with `quantiles`."""
    magnitudes = np.abs(quantiles[quantiles != 0]).clip(max=1 / MIN_MAGNITUDE)
    if len(magnitudes) < MIN_NONZERO_QUANTILE_COUNT or magnitudes.min() < MIN_MAGNITUDE:
        return 0
    low, median, high = np.quantile(magnitudes, [0.1, 0.5, 0.95])
    skew_ratio = max(high / median, median / low / LOWER_TAIL_SKEW_FACTOR)
    minority_sign_fraction = min(np.sum(quantiles < 0), np.sum(quantiles > 0)) / len(magnitudes)
    skew_ratio /= np.interp(
        minority_sign_fraction, [0, ZERO_CROSSING_FRACTION], [1, ZERO_CROSSING_SKEW_FACTOR]
    )
    weight = np.interp(np.log(skew_ratio), np.log([MIN_SKEW_RATIO, FULL_SKEW_RATIO]), [0, 1])
    return float(min(weight, _score_tails(quantiles)))


def _score_tails(quantiles: FloatArray) -> float:
    """Return 0 if the tails are short and equally long, and up to 1 otherwise.

    A symmetric distribution with a mode near 0 has widely spread magnitudes, but is not skewed.
    """
    clipped = quantiles.clip(-1 / MIN_MAGNITUDE, 1 / MIN_MAGNITUDE)
    lower_tail, iqr, upper_tail = np.diff(np.quantile(clipped, [0.05, 0.25, 0.75, 0.95]))
    tail_sum = lower_tail + upper_tail
    if not (iqr and tail_sum):
        return 1
    imbalance_score = np.interp(abs(upper_tail - lower_tail) / tail_sum, TAIL_IMBALANCE, [0, 1])
    length_score = np.interp(tail_sum / iqr, TAIL_LENGTH, [0, 1])
    return float(max(imbalance_score, length_score))
