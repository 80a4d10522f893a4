"""Selection of the conditional distributions to count for each column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rowdist.conditional import formulas
from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.equation_search import find_equation, select_distinct_equations
from rowdist.conditional.histograms import Histogram
from rowdist.conditional.inequality_search import (
    DATE_BOUNDARY_TEST,
    NUMBER_BOUNDARY_TEST,
    iter_inequalities,
)
from rowdist.conditional.predictor_selection import PredictorSelector, build_marginal_distribution
from rowdist.conditional.quantities import Formula, NonModalQuantity, Quantity
from rowdist.conditional.relations import Equation, Inequality
from rowdist.conditional.variables import (
    CategoricalVariable,
    PrecisionVariable,
    PresenceVariable,
    QuantizedVariable,
    Variable,
)
from rowdist.kernels.runtime import map_in_parallel
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import Feature
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.type_inference.semantic.dates import DateDifferenceTransform

COARSE_BIN_COUNT, FINE_BIN_COUNT = 4, 16
MAX_FORMULA_COLUMN_COUNT = 64  # the most associated columns, tried as terms of a formula
MAX_MODE_FRACTION = 0.5  # a more frequent value, such as 0 for "none", is excluded from the range
MAX_EQUATION_MODE_FRACTION = 0.2  # rows with a more frequent result do not verify an equation


class ColumnPlan(NamedTuple):
    """The distributions that are counted for one column, as indices into the model's list."""

    feature_index: int
    """The column's primary feature."""
    is_categorical: bool
    value_index: int
    """Of the column's value."""
    presence_index: int | None
    """Of whether the cell has a value, if that depends on other columns."""
    precision_index: int | None
    """Of whether a plain number is rounded, if most are."""
    range_index: int | None
    """Of a plain number, without its dominant value if it has one."""
    formula_indices: list[int]
    """Of a number's residual from an inexact formula, or a date's intervals since other dates."""
    relation_indices: list[int]
    """Of whether an Equation or an Inequality holds, with this column as its left-hand side."""


class _ColumnDistributions(NamedTuple):
    """The distributions of a ColumnPlan, before they are numbered."""

    value: ConditionalDistribution
    presence: ConditionalDistribution | None
    precision: ConditionalDistribution | None
    range: ConditionalDistribution | None
    formulas: list[ConditionalDistribution]
    relations: list[ConditionalDistribution]


class PlannerInputs(NamedTuple):
    """The parts of a fitted metric that planning needs."""

    encoder: TableEncoder
    association: FloatArray
    """Shape (features, features): the strength of each pair's association, from 0 to 1."""
    excluded_columns: set[str]
    """Neither checked nor used as predictors."""


class DistributionPlanner:
    def __init__(
        self, inputs: PlannerInputs, rows: EncodedRows, sample: EncodedRows, row_count: int
    ) -> None:
        """Build the histograms, variables and candidate predictors of all columns.

        `rows` is all `row_count` rows of the table or a large sample, and is used for histograms.
        The smaller `sample` is used to select predictors and formulas.
        """
        self.inputs = inputs
        self.rows = rows
        self.sample = sample
        self.encoder = encoder = inputs.encoder
        # Use the canonical order, so that neither column order nor column names break ties.
        ordered = sorted(encoder.primary_indices, key=lambda i: encoder.features[i].sort_key)
        excluded = {*encoder.unique_text_columns, *inputs.excluded_columns}
        self.feature_indices = [i for i in ordered if encoder.features[i].name not in excluded]
        quantities = [
            quantity for i in self.feature_indices for quantity in self._iter_quantities(i)
        ]
        histograms = map_in_parallel(
            lambda quantity: Histogram.from_rows(quantity, rows), quantities, len(rows)
        )
        self.histograms = {
            histogram.quantity: histogram for histogram in histograms if histogram.row_count
        }
        self.quantized_variables = {
            quantity: histogram.build_quantized_variable()
            for quantity, histogram in self.histograms.items()
        }
        self.categorical_variables = {
            i: self._build_categorical_variable(i)
            for i in self.feature_indices
            if encoder.features[i].values
        }
        self.selector = PredictorSelector(
            encoder, inputs.association, sample, list(self._iter_predictors()), row_count
        )

    def build_plans(self) -> tuple[list[ConditionalDistribution], list[ColumnPlan]]:
        """Return the uncounted distributions, and a plan for each column in canonical order."""
        feature_indices = [
            i
            for i in self.feature_indices
            if i in self.categorical_variables or Quantity(i) in self.histograms
        ]
        task_size = FINE_BIN_COUNT * len(self.sample)
        plans = map_in_parallel(self._plan_column, feature_indices, task_size)
        plan_by_feature = dict(zip(feature_indices, plans, strict=True))

        equations = self._find_equations()
        for relation in [*equations, *self._iter_inequalities(equations)]:
            distribution = build_marginal_distribution(QuantizedVariable(relation, np.arange(2.0)))
            plan_by_feature[relation.feature_index].relations.append(distribution)

        formula_targets = [
            i
            for i in feature_indices
            if is_plain_number(self.encoder.features[i]) and self._has_no_dominant_value(i)
        ]
        candidates = map_in_parallel(
            lambda i: self._find_formula(i, plan_by_feature[i].value), formula_targets, task_size
        )
        formula_by_feature = formulas.assign_formulas(candidates)

        def add_formula(feature_index: int) -> None:
            if feature_index not in formula_by_feature:
                return
            formula = formulas.fit_formula_precision(formula_by_feature[feature_index], self.sample)
            if formula and not formulas.is_redundant(formula, equations, self.sample):
                histogram = self.histograms[formula] = Histogram.from_rows(formula, self.rows)
                if histogram.row_count:
                    plan_by_feature[feature_index].formulas.append(self._plan_formula(histogram))

        map_in_parallel(add_formula, formula_targets, task_size)
        return self._number_distributions(plan_by_feature)

    def _number_distributions(
        self, columns: dict[int, _ColumnDistributions]
    ) -> tuple[list[ConditionalDistribution], list[ColumnPlan]]:
        """Collect the distributions of `columns`, which is keyed by feature, into one list."""
        indices: dict[ConditionalDistribution, int] = {}

        def add_distribution(distribution: ConditionalDistribution) -> int:
            return indices.setdefault(distribution, len(indices))

        plans = [
            ColumnPlan(
                feature_index,
                feature_index in self.categorical_variables,
                add_distribution(column.value),
                add_distribution(column.presence) if column.presence else None,
                add_distribution(column.precision) if column.precision else None,
                add_distribution(column.range) if column.range else None,
                [add_distribution(formula) for formula in column.formulas],
                [add_distribution(relation) for relation in column.relations],
            )
            for feature_index, column in columns.items()
        ]
        return list(indices), plans

    def _has_no_dominant_value(self, feature_index: int) -> bool:
        histogram = self.histograms[Quantity(feature_index)]
        return bool(histogram.counts.max() <= MAX_MODE_FRACTION * histogram.row_count)

    def _iter_quantities(self, feature_index: int) -> Iterator[Quantity]:
        """Yield a column's value if it is numeric, and its intervals since related dates."""
        encoder = self.encoder
        if not encoder.features[feature_index].values:
            yield Quantity(feature_index)
        for i in encoder.feature_ranges[encoder.get_column_index(feature_index)]:
            transform = encoder.features[i].transform
            if not isinstance(transform, DateDifferenceTransform):
                continue
            reference_column = encoder.names.index(transform.reference_column)
            reference_index = encoder.primary_indices[reference_column]
            if encoder.features[reference_index].values:
                continue
            interval = formulas.build_interval_formula(self.rows, feature_index, reference_index)
            if interval:
                yield interval

    def _build_categorical_variable(self, feature_index: int) -> CategoricalVariable:
        feature, cells = self.encoder.features[feature_index], self.rows.cells[:, feature_index]
        unseen_codes = np.unique(cells[(cells < 0) & (cells != feature.missing_code)])
        values = (*feature.values, *map(self.rows.unseen.get, unseen_codes.tolist()))
        return CategoricalVariable(feature_index, values, unseen_codes)

    def _iter_predictors(self) -> Iterator[Variable]:
        """Yield each category, and each quantity's bins and, if they repeat, its exact values."""
        yield from self.categorical_variables.values()
        for quantity, histogram in self.histograms.items():
            has_repeats = 2 * len(histogram.values) <= histogram.row_count
            use_exact_values = has_repeats and not isinstance(quantity, Formula)
            for bin_count in (COARSE_BIN_COUNT, FINE_BIN_COUNT):
                if len(histogram.values) > bin_count or not use_exact_values:
                    is_integer = self._is_integer(histogram)
                    yield histogram.build_binned_variable(bin_count, is_integer=is_integer)
            if use_exact_values:
                yield self.quantized_variables[quantity]

    def _is_integer(self, histogram: Histogram) -> bool:
        if isinstance(histogram.quantity, Formula):
            return histogram.quantity.is_integer
        feature = self.encoder.features[histogram.quantity.feature_index]
        return is_plain_number(feature) and not (histogram.values % 1).any()

    def _plan_column(self, feature_index: int) -> _ColumnDistributions:
        precision = value_range = None
        intervals = []
        if feature_index in self.categorical_variables:
            value = self.selector.select_predictors(self.categorical_variables[feature_index])
        else:
            histogram = self.histograms[Quantity(feature_index)]
            value = self.selector.select_predictors(
                self.quantized_variables[histogram.quantity],
                histogram.build_binned_variable(FINE_BIN_COUNT),
            )
            if is_plain_number(self.encoder.features[feature_index]):
                if (decimal_count := histogram.infer_decimal_count()) is not None:
                    variable = PrecisionVariable(feature_index, decimal_count)
                    precision = build_marginal_distribution(variable)
                is_spread = self._has_no_dominant_value(feature_index)
                value_range = value if is_spread else self._plan_non_modal_values(histogram)
            else:
                intervals = [
                    self._plan_formula(self.histograms[quantity])
                    for quantity in self.quantized_variables
                    if isinstance(quantity, Formula) and quantity.feature_index == feature_index
                ]
        presence = self.selector.select_predictors(PresenceVariable(feature_index))
        conditional_presence = presence if presence.conditioned_hierarchies else None
        return _ColumnDistributions(
            value, conditional_presence, precision, value_range, intervals, []
        )

    def _plan_non_modal_values(self, histogram: Histogram) -> ConditionalDistribution | None:
        """Return the distribution of a column without its dominant value, if it has others."""
        mode = histogram.values[histogram.counts.argmax()]
        quantity = NonModalQuantity(histogram.quantity.feature_index, mode)
        histogram = self.histograms[quantity] = Histogram.from_rows(quantity, self.rows)
        if not histogram.row_count:
            return None
        return build_marginal_distribution(histogram.build_quantized_variable())

    def _plan_formula(self, histogram: Histogram) -> ConditionalDistribution:
        return self.selector.select_predictors(
            histogram.build_quantized_variable(), histogram.build_binned_variable(FINE_BIN_COUNT)
        )

    def _list_quantitative_features(self, *types: str) -> list[int]:
        """Return the non-categorical features of `types` that have more than two values."""
        return [
            i
            for i in self.feature_indices
            if self.encoder.features[i].type in types
            and Quantity(i) in self.histograms
            and len(self.histograms[Quantity(i)].values) > 2
        ]

    def _find_equations(self) -> list[Equation]:
        number_indices = self._list_quantitative_features("number")

        def find_column_equation(feature_index: int) -> Equation | None:
            term_indices = [i for i in number_indices if i != feature_index]
            term_indices.sort(key=lambda i: -self.inputs.association[feature_index, i])
            histogram = self.histograms[Quantity(feature_index)]
            is_dominated = histogram.counts.max() > MAX_EQUATION_MODE_FRACTION * histogram.row_count
            decimal_count = histogram.infer_decimal_count()
            return find_equation(
                self.sample,
                feature_index,
                term_indices[:MAX_FORMULA_COLUMN_COUNT],
                histogram.values[histogram.counts.argmax()] if is_dominated else np.nan,
                0 if decimal_count is None else 10.0**-decimal_count,
            )

        return select_distinct_equations(map(find_column_equation, number_indices), self.sample)

    def _iter_inequalities(self, equations: list[Equation]) -> Iterator[Inequality]:
        for types, boundary_test in [
            (["number"], NUMBER_BOUNDARY_TEST),
            (["date", "timestamp"], DATE_BOUNDARY_TEST),
        ]:
            feature_indices = self._list_quantitative_features(*types)
            yield from iter_inequalities(self.sample, feature_indices, equations, boundary_test)

    def _find_formula(
        self, feature_index: int, value_distribution: ConditionalDistribution
    ) -> formulas.FormulaCandidate | None:
        """Search over the whole table, and within the groups of the best categorical predictor."""
        term_indices = [
            i
            for i in self.feature_indices
            if i != feature_index and is_plain_number(self.encoder.features[i])
        ]
        term_indices.sort(key=lambda i: -self.inputs.association[feature_index, i])
        groupings = [np.zeros(len(self.sample), int)]
        for hierarchy in value_distribution.conditioned_hierarchies:
            if isinstance(hierarchy.predictors[0], CategoricalVariable):
                groupings.append(hierarchy.predictors[0].encode_rows(self.encoder, self.sample))
                break
        return formulas.find_formula(
            self.sample, feature_index, term_indices[:MAX_FORMULA_COLUMN_COUNT], groupings
        )


def is_plain_number(feature: Feature) -> bool:
    """Return whether `feature` is an untransformed number, which can be a term of a formula."""
    return (
        not feature.values and feature.type == "number" and feature.transform == FeatureTransform()
    )
