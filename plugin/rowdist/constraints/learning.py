"""The inputs from which constraints are learned."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.histograms import Histogram
from rowdist.conditional.planning import ColumnPlan, PlannerInputs
from rowdist.conditional.quantities import Quantity
from rowdist.constraints.base import Constraint
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder


@dataclass(frozen=True, eq=False)
class LearningContext:
    inputs: PlannerInputs
    row_count: int
    """Of the whole table."""
    rows: EncodedRows
    """All rows of the table, or a large sample of them. Their order must affect no result."""
    sample: BatchContext
    """A few thousand random rows, beside the distributions counted over the whole table."""
    plans: list[ColumnPlan]
    """One for each column that has distributions, in canonical order."""
    histograms: dict[Quantity, Histogram]
    """From `rows`, for the numeric target of each distribution."""

    @property
    def encoder(self) -> TableEncoder:
        return self.inputs.encoder


ColumnLearner = Callable[[LearningContext, ColumnPlan], Iterable[Constraint]]
"""Learns the constraints of one type for one column. Calls may run in parallel threads."""

TableLearner = Callable[[LearningContext], Iterable[Constraint]]
"""Learns the constraints of one type that span columns, or that concern columns with no plan."""
