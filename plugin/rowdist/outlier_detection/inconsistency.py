"""The part of the outlier score for cells that are improbable given the rest of their row."""

from dataclasses import dataclass

import numpy as np

from rowdist.constraints.constraint_set import ConstraintSet
from rowdist.distance.metric import Metric
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features.encoded_rows import EncodedRows

# A column's baseline is this fraction of this quantile of its evidence, so that an error scores
# lower in a column in which errors are frequent.
BASELINE_EVIDENCE_FRACTION = 0.6
BASELINE_EVIDENCE_QUANTILE = 0.99
# At this evidence above the baseline an error is certain, and distance alone ranks such rows.
MAX_EXCESS_EVIDENCE = 10


@dataclass(frozen=True, eq=False)
class InconsistencyModel:
    """Scores a row as `weight * (sum of its cells' excess odds) ** exponent`.

    Every `evidence` argument is (columns, rows), from `ConstraintSet.compute_evidence`.
    """

    constraint_set: ConstraintSet
    baseline_evidence: FloatArray
    """(columns,): the evidence up to which a cell adds nothing. Infinite for identifiers."""
    weight: float = 0.1
    exponent: float = 0.8
    """Gives the score a heavy tail, comparable to those of the scorers' measures."""

    @classmethod
    def from_evidence(
        cls, metric: Metric, model: ConstraintSet, evidence: FloatArray
    ) -> "InconsistencyModel":
        """Calibrate the baselines on the evidence of the table's rows, or of a sample of them."""
        quantiles = np.quantile(evidence, BASELINE_EVIDENCE_QUANTILE, axis=1, method="lower")
        baseline_evidence = BASELINE_EVIDENCE_FRACTION * quantiles
        is_identifier = [feature.is_identifier_like for feature in metric.encoder.primary_features]
        baseline_evidence[is_identifier] = np.inf
        return cls(model, baseline_evidence)

    def score_rows(self, metric: Metric, rows: EncodedRows) -> FloatArray:
        return self.score_evidence(self.constraint_set.compute_evidence(metric.encoder, rows))

    def compute_excess_odds(self, evidence: FloatArray) -> FloatArray:
        """Return (columns, rows): each cell's odds ratio against the baseline, minus 1."""
        excess = np.clip(evidence - self.baseline_evidence[:, None], 0, MAX_EXCESS_EVIDENCE)
        return np.expm1(excess, out=excess, where=excess > 0)

    def score_evidence(self, evidence: FloatArray) -> FloatArray:
        """Return (rows,): the term that is added to the scorers' soft maximum."""
        total_odds = self.compute_excess_odds(evidence).sum(axis=0)
        return np.asarray(self.weight * total_odds**self.exponent)
