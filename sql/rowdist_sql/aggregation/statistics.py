"""Statistics and samples of single columns, which type inference needs before pairs are counted."""

from collections.abc import Container, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.aggregation.engine import Cardinality, Engine
from rowdist_sql.aggregation.sampling import draw_positions
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.base import MIN_IDENTIFIER_ROW_COUNT
from rowdist_sql.queries import render_query
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import MAX_SMALL_TABLE_ROW_COUNT, Table, build_select_list

MAX_QUANTILE_COUNT = 1001
# A larger table's quantiles are estimated from this many of its rows.
SAMPLE_ROW_COUNT = MAX_SMALL_TABLE_ROW_COUNT
# No type rule subsamples so few rows, so their order cannot affect the result.
MAX_UNSHUFFLED_ROW_COUNT = 1000
# A column with more distinct values per present cell is an identifier.
IDENTIFIER_DISTINCT_FRACTION = 0.95

NamedFields = Sequence[tuple[str, Field]]
"""Fields, each with the name of the column that it reads."""


class NumericRange(NamedTuple):
    """Exact statistics of a numeric column. Each is None if no cell qualifies."""

    present_count: int
    minimum: float | None
    maximum: float | None
    finite_minimum: float | None
    finite_maximum: float | None
    is_integer: bool | None


class ColumnStatistics:
    """Queries about single columns. Ranges and samples are cached by their SQL expression."""

    def __init__(self, engine: Engine, names: Sequence[str]) -> None:
        """`names` are the columns in use, whose content determines which rows are sampled."""
        self.engine = engine
        self.column_names = names
        self.row_count = engine.count_rows()
        self._ranges: dict[str, NumericRange] = {}
        self._samples: dict[str, FloatArray] = {}
        self._sorted_samples: dict[str, FloatArray] = {}

    def compute_ranges(self, fields: NamedFields) -> list[NumericRange]:
        """Return the range of each field over all rows."""
        if self.row_count <= SAMPLE_ROW_COUNT:  # the sample is the whole table
            return [_compute_range(sample) for sample in self.sample_numbers(fields)]
        if expressions := _list_uncached_expressions(fields, self._ranges):
            partition_ranges = self.engine.map_partitions(
                _list_column_names(fields), partial(_query_ranges, expressions)
            )
            ranges = map(_merge_ranges, partition_ranges.columns)
            self._ranges.update(zip(expressions, ranges, strict=True))
        return [self._ranges[field.number_sql] for _, field in fields]

    def sample_table(self, names: Sequence[str], size: int | None = None) -> Table:
        """Return the sample, or its first `size` draws, as a table in the source's row order."""
        size = min(size or SAMPLE_ROW_COUNT, SAMPLE_ROW_COUNT)
        positions = np.sort(self._sample_indices[:size]) if self.row_count > size else None
        return self.engine.collect_rows(names, positions)

    def sample_numbers(self, fields: NamedFields) -> list[FloatArray]:
        """Return each field's sampled numbers in the order of the draw, with NaN if missing."""
        if expressions := _list_uncached_expressions(fields, self._samples):
            columns = self.sample_table(_list_column_names(fields)).fetch_columns(expressions)
            samples = [column.to_numpy()[self._sample_permutation] for column in columns]
            self._samples.update(zip(expressions, samples, strict=True))
        return [self._samples[field.number_sql] for _, field in fields]

    def sample_sorted_finite(self, fields: NamedFields) -> list[FloatArray]:
        """Return each field's finite sampled numbers in ascending order."""
        for (_, field), sample in zip(fields, self.sample_numbers(fields), strict=True):
            if field.number_sql not in self._sorted_samples:
                self._sorted_samples[field.number_sql] = np.sort(sample[np.isfinite(sample)])
        return [self._sorted_samples[field.number_sql] for _, field in fields]

    def count_values(
        self, fields: NamedFields, is_required: Sequence[bool]
    ) -> list[pa.Table | None]:
        """Return each field's (text, count) table, or None for an identifier unless required."""

        def should_fetch(index: int, cardinality: Cardinality) -> bool:
            present_count, distinct_count = cardinality
            return (
                is_required[index]
                or present_count < MIN_IDENTIFIER_ROW_COUNT
                or distinct_count <= IDENTIFIER_DISTINCT_FRACTION * present_count
            )

        names = [name for name, _ in fields]
        cells = [field.text_sql for _, field in fields]
        value_counts = self.engine.count_values(names, cells, should_fetch) if cells else {}
        return [value_counts.get(index) for index in range(len(cells))]

    def count_distinct(self, name: str, field: Field) -> int:
        """Return the number of distinct present values, without fetching them."""
        cardinalities = []

        def record_cardinality(_index: int, cardinality: Cardinality) -> bool:
            cardinalities.append(cardinality)
            return False

        self.engine.count_values([name], [field.text_sql], record_cardinality)
        return cardinalities[0].distinct_count

    def find_non_numeric_value(self, name: str, field: Field) -> str | None:
        """Return the first cell in sort order that is not a number, or None."""
        aggregate = f"min({field.sql}::VARCHAR) FILTER (try_cast({field.sql} AS DOUBLE) IS NULL)"
        minima = self.engine.map_partitions(
            [name], lambda partition: partition.select_expressions([aggregate])
        )
        value: str | None = pc.min(minima[0]).as_py()
        return value

    @cached_property
    def _sample_indices(self) -> IntArray:
        """The table's row index of each draw."""
        if self.row_count <= min(MAX_UNSHUFFLED_ROW_COUNT, SAMPLE_ROW_COUNT):
            return np.arange(self.row_count)
        return draw_positions(self.engine, self.column_names, SAMPLE_ROW_COUNT)

    @cached_property
    def _sample_permutation(self) -> IntArray:
        """The row index of each draw within the result of `sample_table`."""
        if self.row_count <= SAMPLE_ROW_COUNT:
            return self._sample_indices
        return np.argsort(np.argsort(self._sample_indices))


def select_order_statistics(sorted_numbers: FloatArray) -> FloatArray:
    """Return up to MAX_QUANTILE_COUNT evenly spaced items, including the first and the last."""
    quantile_count = min(len(sorted_numbers), MAX_QUANTILE_COUNT)
    ranks = np.arange(quantile_count) * (len(sorted_numbers) - 1) / max(quantile_count - 1, 1)
    quantiles: FloatArray = sorted_numbers[np.floor(ranks + 0.5).astype(int)]
    return quantiles


def _list_column_names(fields: NamedFields) -> list[str]:
    return list(dict.fromkeys(name for name, _ in fields))


def _list_uncached_expressions(fields: NamedFields, cache: Container[str]) -> list[str]:
    expressions = dict.fromkeys(field.number_sql for _, field in fields)
    return [expression for expression in expressions if expression not in cache]


def _compute_range(numbers: FloatArray) -> NumericRange:
    """Return what numeric_range.sql would for `numbers`, in which NaN is a missing cell."""
    present = numbers[~np.isnan(numbers)]
    bounds: list[float | None] = []
    for subset in (present, present[np.isfinite(present)]):
        bounds += [float(subset.min()), float(subset.max())] if len(subset) else [None, None]
    is_integer = bool((present == np.trunc(present)).all()) if len(present) else None
    return NumericRange._make([len(present), *bounds, is_integer])


def _query_ranges(expressions: list[str], table: Table) -> pa.Table:
    """Return one row, with a struct of the fields of `NumericRange` for each expression."""
    aggregates = ", ".join(
        render_query("numeric_range", number=f"_{i}") for i in range(len(expressions))
    )
    subquery = f"SELECT {build_select_list(expressions)} FROM {table.relation}"
    return table.run_query(f"SELECT {aggregates} FROM ({subquery})")


def _merge_ranges(partition_ranges: pa.ChunkedArray) -> NumericRange:
    reducers = pc.sum, pc.min, pc.max, pc.min, pc.max, pc.min  # one per field of NumericRange
    reductions = zip(reducers, partition_ranges.flatten(), strict=True)
    return NumericRange(*(reducer(values).as_py() for reducer, values in reductions))
