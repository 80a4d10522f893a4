"""Estimation of outlier scores from the approximate measures of a `MeasuredShard`."""

from typing import NamedTuple

import numpy as np

from rowdist.outlier_detection.outlier_model import Ensemble
from rowdist.outlier_detection.voronoi_index import MeasuredShard
from rowdist_sql.arrays import FloatArray, HashArray

# Fraction of the typical distance added before taking logarithms, since duplicates measure 0.
LOG_OFFSET_FRACTION = 0.03
RIDGE_PENALTY = 0.01  # shrinks the correction toward the identity where the probes do not vary


class BiasCorrection(NamedTuple):
    """A log-log ridge regression from approximate measures to exact ones.

    The inputs are `MeasuredShard.approximate_measures`. The outputs correspond to its first
    columns, and the regression predicts the adjustment to the logarithm of each.
    """

    log_offset: float
    slopes: FloatArray
    """(inputs, outputs): the regression coefficients on the logarithms of the inputs."""
    intercepts: FloatArray
    """(outputs,): the constant term of each output's adjustment."""
    adjustment_bounds: FloatArray
    """(2, outputs): the minimum and maximum adjustment among the probes."""

    @classmethod
    def from_probes(
        cls, approximate: FloatArray, exact: FloatArray, typical_distance: float
    ) -> "BiasCorrection":
        """Fit on the measures `approximate` (probes, inputs) and `exact` (probes, outputs)."""
        log_offset = LOG_OFFSET_FRACTION * typical_distance
        identity = np.eye(approximate.shape[1], exact.shape[1])
        log_inputs, log_targets = np.log(approximate + log_offset), np.log(exact + log_offset)
        centered = log_inputs - log_inputs.mean(axis=0)
        adjustments = log_targets - log_inputs @ identity
        ridge = RIDGE_PENALTY * np.eye(len(identity))
        slopes = np.linalg.solve(centered.T @ centered + ridge, centered.T @ adjustments)
        # Regression shrinks the spread. Restoring it keeps a flag threshold valid for new rows.
        # The spread is the mean absolute deviation, by which the ensemble standardizes a measure.
        predicted_spread = np.abs(centered @ (identity + slopes)).mean(axis=0)
        exact_spread = np.abs(log_targets - log_targets.mean(axis=0)).mean(axis=0)
        scales = np.ones(len(predicted_spread))
        np.divide(exact_spread, predicted_spread, out=scales, where=predicted_spread > 1e-6)
        slopes = (identity + slopes) * scales - identity
        intercepts = adjustments.mean(axis=0) - log_inputs.mean(axis=0) @ slopes
        bounds = np.array([adjustments.min(axis=0), adjustments.max(axis=0)])
        return cls(log_offset, slopes, intercepts, bounds)

    def __call__(self, approximate: FloatArray) -> FloatArray:
        """Return the corrected measures (rows, outputs)."""
        log_inputs = np.log(approximate + self.log_offset)
        # Equal rows must get equal results, but a matrix product's rounding depends on row index.
        adjustments = np.einsum("ij,jk->ik", log_inputs, self.slopes) + self.intercepts
        adjustments = adjustments.clip(*self.adjustment_bounds)
        corrected = np.exp(log_inputs[:, : len(self.intercepts)] + adjustments)
        return np.asarray(np.maximum(corrected - self.log_offset, 0))


class ScoreEstimator(NamedTuple):
    """The state that a worker needs to score a shard."""

    correction: BiasCorrection
    ensemble: Ensemble | None
    refined_hashes: HashArray = np.zeros(0, np.uint64)
    """The sorted hashes of the rows whose scores were refined by a further search."""
    refined_scores: FloatArray = np.zeros(0)

    def score_shard(self, measured: MeasuredShard) -> FloatArray:
        """Return each row's refined score if it has one, and otherwise its estimate."""
        measures = self.correction(measured.approximate_measures)
        scores = self.score_measures(measures, measured.inconsistency_scores)
        refined_rows = np.flatnonzero(np.isin(measured.hashes, self.refined_hashes))
        score_indices = np.searchsorted(self.refined_hashes, measured.hashes[refined_rows])
        scores[refined_rows] = self.refined_scores[score_indices]
        return scores

    def score_measures(self, measures: FloatArray, inconsistency_scores: FloatArray) -> FloatArray:
        """Score `measures`, which has the columns of `MeasuredShard.approximate_measures`."""
        if self.ensemble is None:
            return measures[:, 0].copy()
        distance_scores = self.ensemble.compute_soft_maximum(measures[:, 1:])
        return self.ensemble.combine_scores(distance_scores, inconsistency_scores)
