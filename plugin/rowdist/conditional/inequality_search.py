"""Discovery of the pairs of columns in which one bounds the other.

A *gap* is the upper cell minus the lower one. Where an order is only a tendency, the distribution
of the gaps is smooth at 0: about as many rows fall just short of 0 as lie just above it. A
violation's *margin* is the log ratio of the positive gaps up to its own size to all negative gaps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rowdist.conditional.relations import Equation, Inequality
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features.encoded_rows import EncodedRows

SCREENING_ROW_COUNT = 512
MIN_POSITIVE_GAP_COUNT = 20
MAX_VIOLATION_RATIO = 0.3  # of negative gaps to positive ones
# If shuffling one column adds violations to fewer of the rows, the columns only differ in scale.
MIN_SHUFFLED_VIOLATION_FRACTION = 0.1
MIN_Z_SCORE = 3.5  # of the violation count, below that of independent columns
MAX_SHUFFLE_COUNT = 10
MAX_BOUND_COUNT = 2  # upper bounds per column
MIN_MIRRORED_RATIO = 1.5  # exchanging the cells of a fifth of the rows gives 2
MIN_TAIL_COUNT = 3  # fewer violations show no tail, and are judged by their own margins
GAP_QUANTILE_COUNT = 64


class BoundaryTest(NamedTuple):
    """Decides whether negative gaps are violations, or merely the tail of the positive ones."""

    min_median_margin: float
    """A light tail has a median margin of about 0, and a heavy one of up to 3.5."""
    min_mirrored_fraction: float
    """Frequent violations have low margins. They still pass if their median size exceeds this
    fraction of the other gaps, as that of exchanged cells does."""

    def is_sharp(self, gaps: FloatArray) -> bool:
        negative_gaps = gaps[gaps < 0]
        if len(negative_gaps) < MIN_TAIL_COUNT:
            return True
        median_gap = np.quantile(negative_gaps, 0.5, method="lower")
        mirrored_count = np.count_nonzero((gaps > 0) & (gaps <= -median_gap))
        ratio, fraction = (
            mirrored_count / len(negative_gaps),
            mirrored_count / max((gaps >= 0).sum(), 1),
        )
        is_mirrored = ratio >= MIN_MIRRORED_RATIO and fraction >= self.min_mirrored_fraction
        return bool(is_mirrored or ratio >= np.exp(self.min_median_margin))


# Two numbers are often ordered by tendency, and two dates by the sequence of their events.
NUMBER_BOUNDARY_TEST, DATE_BOUNDARY_TEST = BoundaryTest(3.7, 0.3), BoundaryTest(1.5, 0.3)


@dataclass(frozen=True, eq=False)
class GapDistribution:
    """The cumulative distribution of the positive gaps, with most detail near 0."""

    quantiles: FloatArray
    """Sorted gaps."""
    ratios: FloatArray
    """For each: the number of positive gaps up to it, over the number of negative gaps plus 1."""

    @classmethod
    def from_gaps(cls, gaps: FloatArray) -> "GapDistribution":
        positive_gaps = np.sort(gaps[gaps > 0])
        ranks = np.geomspace(1, max(len(positive_gaps), 1), GAP_QUANTILE_COUNT).round().astype(int)
        quantiles = np.unique(positive_gaps[ranks - 1]) if len(positive_gaps) else positive_gaps
        counts = np.searchsorted(positive_gaps, quantiles, "right")
        return cls(quantiles, counts / (np.count_nonzero(gaps < 0) + 1))

    def compute_margins(self, gaps: FloatArray) -> FloatArray:
        """Return the margin of each of the negative `gaps`, which is at least 0."""
        ratios = np.append(0, self.ratios)[np.searchsorted(self.quantiles, -gaps, "right")]
        return np.asarray(np.log(np.maximum(ratios, 1)))


def iter_inequalities(
    sample: EncodedRows,
    feature_indices: Sequence[int],
    equations: Sequence[Equation],
    boundary_test: BoundaryTest,
) -> Iterator[Inequality]:
    """Yield the informative orders among `feature_indices`, which must have comparable types."""
    columns = np.ascontiguousarray(sample.cells[:SCREENING_ROW_COUNT].T[feature_indices])
    # A small table is shuffled several times, to reduce the variance of `null_counts`.
    shuffle_count = min(SCREENING_ROW_COUNT // max(len(sample), 1), MAX_SHUFFLE_COUNT) or 1
    shuffled_columns = np.hstack([np.roll(columns, i + 1, axis=1) for i in range(shuffle_count)])
    # An equation already checks its result against its terms.
    checked_pairs = {
        frozenset((equation.feature_index, i))
        for equation in equations
        for i in equation.feature_indices
    }
    for lower_index, lower in zip(feature_indices, columns, strict=True):
        positive_counts = np.count_nonzero(lower < columns, axis=1)
        negative_counts = np.count_nonzero(lower > columns, axis=1)
        row_counts = negative_counts + np.count_nonzero(lower <= columns, axis=1)
        repeated = np.tile(lower, shuffle_count)
        shuffled_counts = np.count_nonzero(repeated > shuffled_columns, axis=1)
        shuffled_totals = shuffled_counts + np.count_nonzero(repeated <= shuffled_columns, axis=1)
        null_fractions = shuffled_counts / np.maximum(shuffled_totals, 1)
        null_counts = null_fractions * row_counts
        min_deficits = np.maximum(
            MIN_SHUFFLED_VIOLATION_FRACTION * row_counts,
            MIN_Z_SCORE * np.sqrt(null_counts * (1 - null_fractions)),
        )
        is_candidate = (
            (positive_counts >= MIN_POSITIVE_GAP_COUNT)
            & (negative_counts <= MAX_VIOLATION_RATIO * positive_counts)
            & (null_counts - negative_counts >= min_deficits)
        )
        order = np.argsort((negative_counts + 1) / (null_counts + 1), kind="stable")
        candidates = [
            Inequality(feature_indices[i], lower_index)
            for i in order[is_candidate[order]].tolist()
            if frozenset((feature_indices[i], lower_index)) not in checked_pairs
        ]
        for inequality in candidates[:MAX_BOUND_COUNT]:
            if boundary_test.is_sharp(inequality.compute_gaps(sample.cells)):
                yield inequality
