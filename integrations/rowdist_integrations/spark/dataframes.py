"""A wrapper for Spark DataFrames, with the schema on the driver and the rows on the workers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import functions, types
from pyspark.sql.classic.dataframe import DataFrame

from rowdist.distance.metric import Metric
from rowdist_integrations.spark.workers import iter_tables
from rowdist_sql.errors import RowdistError
from rowdist_sql.readers.dataframes import read_dataframe
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table, make_positional_names

# Casts for the types that Spark cannot convert to Arrow, or that DuckDB would misinterpret.
_CASTS = {
    types.NullType: "string",
    types.CalendarIntervalType: "string",
    types.YearMonthIntervalType: "long",
}


class SparkFrame:
    """A DataFrame with positional column names, so that no user's name is parsed as SQL."""

    def __init__(self, data: DataFrame) -> None:
        if not isinstance(data, DataFrame):
            type_name = f"{type(data).__module__}.{type(data).__name__}"
            raise RowdistError(
                f"Cannot read a {type_name}. Pass a DataFrame of a classic Spark session, not of "
                "Spark Connect, or use rowdist itself for other tables."
            )
        self.column_names: list[str] = data.columns
        positional_names = make_positional_names(len(self.column_names))
        self._positional_names = dict(zip(self.column_names, positional_names, strict=True))
        self.data = data.toDF(*positional_names)
        self._casts = {field.name: _CASTS.get(type(field.dataType)) for field in self.data.schema}
        schema = self.data.select(*map(self._build_column, self._casts)).schema
        empty_table = data.sparkSession.createDataFrame([], schema).limit(0).toArrow()
        self.schema_table = read_dataframe(empty_table.rename_columns(self.column_names))
        """An empty Table with the DataFrame's columns."""

    def get_positional_names(self, names: Iterable[str]) -> list[str]:
        return [self._positional_names[name] for name in names]

    def build_columns(self, names: Iterable[str]) -> list[Any]:
        """Return the Spark Columns for `names`, cast to types that DuckDB can read."""
        return [
            self._build_column(positional_name)
            for positional_name in self.get_positional_names(names)
        ]

    def _build_column(self, positional_name: str) -> Any:
        column, cast = functions.col(positional_name), self._casts[positional_name]
        return column.cast(cast).alias(positional_name) if cast else column

    def get_fields(self, names: Iterable[str]) -> dict[str, Field]:
        return {name: self.schema_table.fields[name] for name in names}

    def get_metric_columns(self, metric: Metric) -> list[str]:
        """Return the columns of `metric`. Raise RowdistError if the DataFrame lacks one."""
        metric.encoder.resolve_fields(self.schema_table)
        return metric.names

    def validate_output_name(self, output: str) -> None:
        if output.lower() in map(str.lower, self.column_names):
            raise RowdistError(
                f"The DataFrame already has a column {output!r}. "
                "Rename it, or name the new one with output=."
            )

    def append_column(
        self,
        output: str,
        result_type: str,
        names: list[str],
        compute_column: Callable[[Table], pa.Array],
    ) -> DataFrame:
        """Return the DataFrame with a lazily evaluated column `output` of `result_type`.

        `compute_column` maps a batch of the columns `names` to one value for each row.
        """
        self.validate_output_name(output)
        fields = self.get_fields(names)
        # A worker unpickles a broadcast once, so its later tasks reuse the search tree.
        broadcast = self.data.sparkSession.sparkContext.broadcast(compute_column)

        def run_rowdist(structs: Iterator[pa.Array]) -> Iterator[pa.Array]:
            for table in iter_tables(map(pa.RecordBatch.from_struct_array, structs), fields):
                yield broadcast.value(table)

        udf = functions.arrow_udf(run_rowdist, result_type)
        result = udf(functions.struct(*self.build_columns(fields)))
        return self.data.select("*", result).toDF(*self.column_names, output)
