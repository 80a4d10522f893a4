"""Export of centroids as one SELECT that sums each cluster's costs and returns the argmin.

DuckDB is slow to plan a long CASE, and PostgreSQL to compile one. Their queries therefore compute
each cell's bin once and look its costs up in arrays. The other dialects use one CASE per feature
and cluster. Bin indices in this module are local to a feature.
"""

import math
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import array
from sqlalchemy.types import TypeEngine

from rowdist.clustering.centroids import Centroids
from rowdist.clustering.grid import FeatureGrid
from rowdist.distance.components import LookupDistance
from rowdist_sql.arrays import FloatArray
from rowdist_sql.export.dialects import (
    SQLITE_MAX_ARGUMENT_COUNT,
    SqlDialect,
    SqlExpression,
    get_dialect,
)
from rowdist_sql.export.expressions import (
    TABLE_ALIAS,
    FeatureCompiler,
    has_long_integers,
    to_quoted_name,
)
from rowdist_sql.features import Feature

SUM_FAN_OUT = 50  # maximum number of terms within one pair of parentheses


def build_labeling_query(
    centroids: Centroids, table: str, dialect_name: str, schema: str | None, output: str
) -> str:
    """Return the query that `Clusters.to_sql` documents."""
    grid, dialect = centroids.grid, get_dialect(dialect_name)
    compiler = FeatureCompiler(grid.metric.encoder.columns, dialect)
    constants = np.zeros(centroids.k)
    terms: list[list[SqlExpression]] = []  # by feature, then by cluster
    bin_columns: list[sa.Label[int]] = []
    for i, bin_slice in grid.bin_slices.items():
        costs = centroids.integer_costs[bin_slice]
        if (costs == costs[0]).all():  # the costs do not depend on the cell
            constants += costs[0]
        elif dialect.supports_arrays:
            name = f"rowdist_slot_{i}"
            bin_columns.append(_compile_bin_number(compiler, grid, i).label(name))
            cost_lists = costs.T.astype(int).tolist()
            terms.append([sa.literal_column(f"(ARRAY{values})[{name}]") for values in cost_lists])
        else:
            terms.append(_compile_cases(compiler, grid, i, costs))
    label = compiler.guard_result(_build_argmin(constants, terms, dialect))

    quoted_schema = None if schema is None else to_quoted_name(schema)
    source: sa.FromClause = sa.table(to_quoted_name(table), schema=quoted_schema).alias(TABLE_ALIAS)
    columns: SqlExpression = sa.literal_column(f"{TABLE_ALIAS}.*")
    if bin_columns and dialect.supports_exclude:
        source = sa.select(columns, *bin_columns).select_from(source).subquery(TABLE_ALIAS)
        excluded_names = ", ".join(column.name for column in bin_columns)
        columns = sa.literal_column(f"{TABLE_ALIAS}.* EXCLUDE ({excluded_names})")
    elif bin_columns:  # OFFSET 0 stops the planner from inlining each bin's SQL in every cluster
        source = source.join(sa.select(*bin_columns).offset(0).lateral("slots"), sa.true())
    query = sa.select(columns, label.label(to_quoted_name(output))).select_from(source)
    return dialect.render_sql(query)


def _build_argmin(
    constants: FloatArray, terms: list[list[SqlExpression]], dialect: SqlDialect
) -> SqlExpression:
    """Return an expression for the label with the lowest total cost.

    The label is packed into the low bits of each total, so the minimum contains it and the lower
    label wins a tie.
    """
    multiplier = 1 << (len(constants) - 1).bit_length()
    totals = [
        _sum_terms([_build_integer_literal(constant), *cluster_terms])
        for constant, *cluster_terms in zip(constants, *terms, strict=True)
    ]
    packed = [
        sa.cast(total, sa.BigInteger) * multiplier + label for label, total in enumerate(totals)
    ]
    return sa.cast(_build_minimum(packed, dialect).bitwise_and(multiplier - 1), sa.Integer)


def _sum_terms(terms: list[SqlExpression]) -> SqlExpression:
    """Add `terms` as a balanced tree, since databases limit an expression's depth.

    The tree is wide, because SQLite's parser also limits the nesting of parentheses.
    """
    if len(terms) <= SUM_FAN_OUT:
        return reduce(add, terms)
    groups = (terms[start : start + SUM_FAN_OUT] for start in range(0, len(terms), SUM_FAN_OUT))
    # SQLAlchemy would flatten a sum of sums, but keeps the parentheses of a tuple.
    subtotals = [sa.tuple_(_sum_terms(group)) for group in groups]
    return _sum_terms([sa.type_coerce(subtotal, sa.Integer) for subtotal in subtotals])


def _compile_bin_number(compiler: FeatureCompiler, grid: FeatureGrid, i: int) -> SqlExpression:
    """Return an expression for feature i's bin, counted from 1 like SQL array subscripts."""
    feature, component = grid.metric.encoder.features[i], grid.metric.components[i]
    bin_count = grid.bin_slices[i].stop - grid.bin_slices[i].start
    if not compiler.dialect.supports_array_search:
        return _compile_cases(compiler, grid, i, np.arange(1.0, bin_count + 1)[:, None])[0]
    if isinstance(component, LookupDistance):
        missing_bin, known_values = _compile_known_values(compiler, feature, component)
        values, bin_indices = zip((sa.null(), missing_bin), *known_values, strict=True)
        # PostgreSQL 13 requires the array's elements and the cell to have the same type.
        number_type: TypeEngine[Any] = sa.Numeric() if has_long_integers(feature) else sa.Double()
        cell_type: TypeEngine[Any] = sa.Text() if feature.type == "text" else number_type
        categories = sa.cast(array(values), sa.ARRAY(cell_type))
        cell = sa.cast(compiler.compile_feature(feature), cell_type)
        position = sa.func.array_position(categories, cell)
        bin_number = array([bin_index + 1 for bin_index in bin_indices])[position]
    else:  # negated, because width_bucket assigns a number on an edge to the upper bin
        negated_edges = [
            compiler.dialect.build_number_literal(-edge) for edge in grid.compute_bin_edges(i)[::-1]
        ]
        thresholds = sa.cast(array(negated_edges), sa.ARRAY(sa.Double))
        bucket = sa.func.width_bucket(-compiler.compile_feature(feature), thresholds)
        bin_number = bin_count - 1 - bucket
    return sa.func.coalesce(bin_number, bin_count)


def _compile_cases(
    compiler: FeatureCompiler, grid: FeatureGrid, i: int, costs: FloatArray
) -> list[SqlExpression]:
    """Return, for each column of `costs` (bins, n), a CASE that looks up feature i's bin in it."""
    feature, component = grid.metric.encoder.features[i], grid.metric.components[i]
    if isinstance(component, LookupDistance):
        return _compile_categorical_cases(compiler, feature, component, costs)
    cell = compiler.compile_feature(feature)
    return _compile_numeric_cases(cell, grid.compute_bin_edges(i), costs, compiler.dialect)


def _compile_known_values(
    compiler: FeatureCompiler, feature: Feature, component: LookupDistance
) -> tuple[int, list[tuple[SqlExpression, int]]]:
    """Return the bin of NULL, and (literal, bin) for each value that is not in the unseen bin."""
    cells = np.r_[feature.missing_code, feature.list_representative_cells()]
    missing_bin, *bin_indices = component.get_bin_indices(feature, cells).tolist()
    return missing_bin, [
        (compiler.compile_category(feature, text), bin_index)
        for text, bin_index in zip(feature.values, bin_indices, strict=True)
        if text is not None and bin_index < feature.bin_count
    ]


def _compile_categorical_cases(
    compiler: FeatureCompiler, feature: Feature, component: LookupDistance, costs: FloatArray
) -> list[SqlExpression]:
    """Return one CASE per column of `costs`, whose last row is for unseen values."""
    cell = compiler.compile_feature(feature)
    missing_bin, known_values = _compile_known_values(compiler, feature, component)
    infrequent_bin = feature.frequent_count
    infrequent_values = [value for value, index in known_values if index == infrequent_bin]

    def build_case(bin_costs: FloatArray) -> SqlExpression:
        fallback_branches: list[tuple[SqlExpression, SqlExpression]] = [
            (cell.is_(None), _build_integer_literal(bin_costs[missing_bin]))
        ]
        if infrequent_values:
            infrequent_cost = _build_integer_literal(bin_costs[infrequent_bin])
            fallback_branches.append((cell.in_(infrequent_values), infrequent_cost))
        fallback = sa.case(*fallback_branches, else_=_build_integer_literal(bin_costs[-1]))
        branches = [
            (value, _build_integer_literal(bin_costs[index]))
            for value, index in known_values
            if index < infrequent_bin
        ]
        return sa.case(*branches, value=cell, else_=fallback) if branches else fallback

    return list(map(build_case, costs.T))


def _compile_numeric_cases(
    cell: SqlExpression, edges: FloatArray, costs: FloatArray, dialect: SqlDialect
) -> list[SqlExpression]:
    """Return one CASE per column of `costs`, whose last row is for missing numbers.

    The CASE has two levels: it selects one of about sqrt(bins) groups, and then a bin within it.
    """
    upper_bound_tests = [cell <= dialect.build_number_literal(edge) for edge in edges]
    bin_groups = np.array_split(np.arange(len(edges) + 1), math.isqrt(len(edges) + 1))

    def build_range_case(ranges: list[tuple[int, SqlExpression]]) -> SqlExpression:
        """Select among ascending ranges, each given as (its last bin, its result)."""
        branches = [(upper_bound_tests[last_bin], result) for last_bin, result in ranges[:-1]]
        return sa.case(*branches, else_=ranges[-1][1]) if branches else ranges[-1][1]

    def build_case(bin_costs: FloatArray) -> SqlExpression:
        group_cases = []
        for group in bin_groups:
            ranges = [(index, _build_integer_literal(bin_costs[index])) for index in group]
            group_cases.append((group[-1], build_range_case(ranges)))
        missing_cost = _build_integer_literal(bin_costs[-1])
        return sa.case((cell.is_(None), missing_cost), else_=build_range_case(group_cases))

    return list(map(build_case, costs.T))


def _build_minimum(operands: list[SqlExpression], dialect: SqlDialect) -> SqlExpression:
    """Return the minimum of `operands`, nesting the calls to respect SQLite's argument limit."""
    if len(operands) > SQLITE_MAX_ARGUMENT_COUNT:
        middle = len(operands) // 2
        halves = operands[:middle], operands[middle:]
        operands = [_build_minimum(half, dialect) for half in halves]
    return operands[0] if len(operands) == 1 else sa.Function(dialect.minimum_function, *operands)


def _build_integer_literal(cost: float) -> SqlExpression:
    return sa.literal_column(str(int(cost)), sa.Integer)
