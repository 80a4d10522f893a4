"""A near-logarithmic scale for skewed amounts, so that small outliers are as distant as large."""

from dataclasses import replace

import numpy as np

from rowdist.distance.components import NumericDistance
from rowdist_sql.arrays import FloatArray
from rowdist_sql.type_inference.semantic.skewed import compute_skew_weight

MAX_LOG_FRACTION = 0.9  # the rest of the scale is linear, so that a huge amount still ranks first
# The scale stays logarithmic down to the smallest typical magnitude divided by this.
LINEAR_THRESHOLD_RATIO = 10
KNOTS_PER_SIDE = 48  # on each side of 0: eight per decade, over six decades
MAX_DYNAMIC_RANGE = 1e12  # the maximum magnitude over the linear threshold; keeps ratios finite


def fit_log_scale(quantiles: FloatArray) -> NumericDistance | None:
    """Fit a mixture of asinh(x / threshold) and x, or return None if `quantiles` are not skewed.

    asinh is logarithmic for large magnitudes and linear through 0. `quantiles` are winsorized.
    Only their ratios are used, so the result does not depend on their unit.
    """
    log_fraction = MAX_LOG_FRACTION * compute_skew_weight(quantiles)
    if not log_fraction:
        return None
    magnitudes = np.abs(quantiles[quantiles != 0])
    threshold = _choose_linear_threshold(quantiles, magnitudes)
    positive_knots = np.geomspace(threshold / 2, magnitudes.max(), KNOTS_PER_SIDE)
    knots = np.concatenate([-positive_knots[::-1], [0], positive_knots])
    log_slope = log_fraction / np.arcsinh(quantiles / threshold).std()
    linear_slope = (1 - log_fraction) / quantiles.std()
    return NumericDistance(
        knots,
        knot_coordinates=log_slope * np.arcsinh(knots / threshold) + linear_slope * knots,
        extrapolation_slope=log_slope / magnitudes.max() + linear_slope,
        missing_distance=0,
        log_threshold=np.inf,
    )


def combine_scales(inner: NumericDistance, outer: NumericDistance) -> NumericDistance:
    """Return the composition outer(inner(x)) as one piecewise linear scale."""
    inverse_inner = NumericDistance(
        knots=inner.knot_coordinates,
        knot_coordinates=inner.knots,
        extrapolation_slope=1 / inner.extrapolation_slope,
        missing_distance=0,
        log_threshold=np.inf,
    )
    knots = np.union1d(inner.knots, inverse_inner.compute_coordinates(outer.knots))
    linear_outer = replace(outer, log_threshold=np.inf)  # the result applies the threshold itself
    return NumericDistance(
        knots,
        linear_outer.compute_coordinates(inner.compute_coordinates(knots)),
        inner.extrapolation_slope * outer.extrapolation_slope,
        outer.missing_distance,
        outer.log_threshold,
    )


def _choose_linear_threshold(quantiles: FloatArray, magnitudes: FloatArray) -> float:
    """Return the magnitude below which the scale is linear."""
    # If both signs are common, values near 0 are typical, so the linear region is wider.
    minority_sign_fraction = min(np.sum(quantiles < 0), np.sum(quantiles > 0)) / len(magnitudes)
    small_magnitude = np.quantile(magnitudes, max(minority_sign_fraction, 0.01))
    # There are no values to separate below the resolution, such as between counts of 0 and 1.
    resolution = np.diff(np.unique(quantiles)).min()
    threshold = np.clip(resolution, small_magnitude / LINEAR_THRESHOLD_RATIO, small_magnitude)
    return float(max(threshold, magnitudes.max() / MAX_DYNAMIC_RANGE))
