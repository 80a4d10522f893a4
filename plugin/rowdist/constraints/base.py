"""The interface of a constraint, its violations, and the finding that it reports for a cell."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

ALL_ROWS = slice(None)


class Check(StrEnum):
    """The type of constraint, as the `check` column of the findings names it."""

    TYPE = "type"
    DOMAIN = "domain"
    PATTERN = "pattern"
    SPELLING = "spelling"
    PLACEHOLDER = "placeholder"
    RANGE = "range"
    DEPENDENCY = "dependency"
    FORMULA = "formula"
    ORDER = "order"
    UNIQUE = "unique"
    MISSING = "missing"
    CONDITIONAL = "conditional"


class Violations(NamedTuple):
    """The cells of one column that violate a constraint, with measurements of how strongly."""

    feature_index: int
    """The primary feature of the column."""
    row_indices: IntArray | slice
    """Distinct rows of the batch, or ALL_ROWS if most rows have a non-zero signal."""
    signals: Mapping[str, FloatArray | float]
    """By the name of its weight in `weights.WEIGHTS`: a value per row, or one for all of them."""

    def compute_evidence(self, weights: Mapping[str, float]) -> FloatArray:
        """Return the weighted sum of the signals, floored at 0: an increment to the log odds."""
        weighted_sum = sum(weights[name] * values for name, values in self.signals.items())
        return np.asarray(np.maximum(weighted_sum, 0.0))


class Finding(NamedTuple):
    explanation: str
    """A sentence stating counts of the fitted table, which one query can verify."""
    suggestion: Any = None
    """The repaired value, or None if there is no good candidate."""
    supporting_feature_indices: tuple[int, ...] = ()
    """The row's other features that the finding assumes to be correct."""
    explanation_after_value: str = ""
    """If `explanation` names the cell's value: a variant to follow "town is Boaz"."""
    explanation_after_interval: str = ""
    """If it states a date interval: a variant to follow "paid is 40 days after due"."""
    check: Check = Check.CONDITIONAL
    """Set by the ConstraintSet, from the constraint that reported it."""
    max_confidence: float = 1.0
    """Below 1 if the violation is certain, but another row's cell may be the wrong one."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraint(ABC):
    """A rule that most rows of the fitted table obey.

    A row's result depends only on that row and on the constraint's fields, so it is the same in
    the fit, in a later batch and in any partition. To be saved, a subclass must be listed in
    serialization/registry.py.
    """

    check: ClassVar[Check]

    support: int = 0
    """The number of fitted rows to which it applies and that obey it."""
    violation_count: int = 0
    """The number of fitted rows that violate it."""

    @abstractmethod
    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        """Return the primary features of the columns in which it can report violations."""

    @abstractmethod
    def describe_rule(self, batch: BatchContext) -> str:
        """Return the rule in words, such as "total = net + tax", or "" if it is trivial.

        `batch` may have no rows.
        """

    @abstractmethod
    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        """Yield at most one Violations for each of its columns."""

    def find_confirmed_cells(self, batch: BatchContext) -> Iterator[tuple[int, BoolArray]]:
        """Yield (feature index, row mask) for cells that could not obey it if they were wrong."""
        return iter(())

    @abstractmethod
    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        """Yield one finding for each of `row_indices`, which violate it in `feature_index`."""
