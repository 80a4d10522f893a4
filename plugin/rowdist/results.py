"""The base classes of all results, which convert, write and save them."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import pyarrow as pa

from rowdist.distance.metric import Metric
from rowdist.formatting.summaries import Summarizable
from rowdist.formatting.values import format_count
from rowdist.result_schemas import build_result_schema, resolve_key_names
from rowdist.serialization.records import save_object
from rowdist.validation.drift import DriftBaseline
from rowdist_sql.arrays import IntArray
from rowdist_sql.connections.locations import Database, FilePath
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers import targets
from rowdist_sql.writers.key_conversion import cast_if_lossless

MAX_LISTED_ROW_COUNT = 3  # keys listed for the other rows that share a finding
# The types that pandas and DuckDB infer for a column with no values.
EMPTY_COLUMN_TYPES = (pa.null(), pa.float64())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Summarizable):
    """The output of a task on one table.

    Attributes
    ----------
    keys : pyarrow.Table or None
        Each row's key, or None if the table has no key.
    notes : list of str
        The warnings about how the table was read and the result was computed.
    provenance : Provenance
        The source of the table, which `write` and `save` never overwrite. It is not saved.
    """

    keys: pa.Table | None
    notes: list[str]
    provenance: Provenance = field(default_factory=Provenance)

    if TYPE_CHECKING:  # a field in some subclasses, and a property in others

        @property
        def metric(self) -> Metric: ...

    def to_frame(self) -> pd.DataFrame:
        """Return the results as a DataFrame.

        Returns
        -------
        pandas.DataFrame
            The key columns, followed by the task's result columns. Without a key, a `row` column
            holds the zero-based row number. A key column that has a result column's name gets the
            suffix `_key`.
        """
        return self._to_arrow().to_pandas()

    def write(
        self,
        target: Database | None = None,
        name: str | None = None,
        *,
        replace: bool = False,
        append: bool = False,
    ) -> None:
        """Write the results atomically to a file or a database table.

        `write("out.parquet")` or `write("out.csv")` writes a file. `write(database, "name")`
        creates a table, and `write(name="name")` creates it in the source's database. Nothing but
        an earlier result is ever overwritten.

        Parameters
        ----------
        target : str, path-like or connection, optional
            The output file or, with `name`, the database. By default, the source's database.
        name : str, optional
            The output table.
        replace : bool, default False
            Whether to overwrite an earlier table of results, or a CSV file with the same columns.
        append : bool, default False
            Whether to add the results to the table `name`, with a `run_at` timestamp. They replace
            its existing rows for the same keys.

        Raises
        ------
        RowdistError
            If the target is a source, holds other data, cannot be written, or needs `replace`; or
            if `append` is used without `name`, without a key, or together with `replace`.
        """
        provenance, type_name = self._build_provenance(), type(self).__name__.lower()
        expected_schema = build_result_schema(type_name, provenance.key)
        targets.validate_target(
            target,
            name,
            replace=replace,
            provenance=provenance,
            schema=expected_schema,
            append=append,
        )
        rows = self._build_output_table()
        schema = build_result_schema(
            type_name, provenance.key, rows.column_names, self.metric.names
        )
        targets.write_results(
            rows,
            target,
            name,
            replace=replace,
            provenance=provenance,
            schema=schema,
            replaced_keys=self._get_covered_keys() if append else None,
        )

    def _build_provenance(self) -> Provenance:
        """Return `provenance` with the metric's source, and with the key, which `load` omits."""
        key = () if self.keys is None else tuple(self.keys.column_names)
        upstream = (*self.provenance.upstream, self.metric.provenance)
        return dataclasses.replace(self.provenance, key=key, upstream=upstream)

    @abstractmethod
    def _to_arrow(self) -> pa.Table:
        """Return the table behind `to_frame`."""

    def _build_output_table(self) -> pa.Table:
        """Return the table that `write` writes."""
        return self._to_arrow()

    def _get_covered_keys(self) -> pa.Table | None:
        """Return the keys that appending replaces, including those with no output row."""
        return self.keys


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedResult(Result):
    """A result with a fitted model, which can be saved and applied to new rows."""

    drift_baseline: DriftBaseline
    """The distribution of the fitted rows, against which new rows are tested for drift."""

    def save(self, path: FilePath) -> None:
        """Save the result and its fitted model atomically, for `rowdist.load`.

        The file contains values and rows of the table, so protect it like the table.

        Parameters
        ----------
        path : str or path-like
            The output file. An earlier file that rowdist saved is overwritten.

        Raises
        ------
        RowdistError
            If `path` is a source or another type of file, or cannot be written; or if the result
            contains an instance of a class that the saved format does not register.
        """
        save_object(path, self._prepare_for_saving(), self._build_provenance())

    def _inherit_fit(self, applied: Self) -> Self:
        """Return `applied` with this fit's source upstream, and with this fit's key types.

        A text file, or a batch without rows, does not determine the type of a key.
        """
        keys = applied.keys
        fitted_schema = [] if self.keys is None else self.keys.schema
        fitted_types = {column.name: column.type for column in fitted_schema}
        if keys is not None:
            for index, name in enumerate(keys.column_names):
                is_inferred = name in applied.provenance.inferred_key
                if name in fitted_types and (is_inferred or not len(keys)):
                    converted = cast_if_lossless(keys[name], fitted_types[name])
                    keys = keys.set_column(index, name, converted)
                elif not len(keys) and keys[name].type in EMPTY_COLUMN_TYPES:
                    keys = keys.set_column(index, name, pa.array([], pa.string()))
        upstream = self.provenance.upstream or (self.provenance,)
        provenance = dataclasses.replace(applied.provenance, upstream=upstream)
        return dataclasses.replace(applied, keys=keys, provenance=provenance)

    def _prepare_for_saving(self) -> "FittedResult":
        """Return the object that `save` serializes."""
        return self


def build_identifier_columns(
    keys: pa.Table | None, row_indices: IntArray, prefix: str = ""
) -> dict[str, Any]:
    """Return the key columns at `row_indices` or, if `keys` is None, a `row` column."""
    columns = pa.table({"row": row_indices}) if keys is None else keys.take(row_indices)
    return {prefix + name: columns[name] for name in columns.column_names}


def build_result_table(identifiers: dict[str, Any], results: dict[str, Any]) -> pa.Table:
    """Return one table of both sets of columns, renaming identifiers that collide with results."""
    names = [*resolve_key_names(identifiers, results), *results]
    return pa.table([*identifiers.values(), *results.values()], names)


def add_repeated_rows_column(
    frame: pd.DataFrame, identifiers: pa.Table, findings: list[IntArray]
) -> pd.DataFrame:
    """Add a column that lists the other rows with the same finding, if there are any.

    `frame` shows the first row of each finding, and is modified in place. `findings` holds each
    finding's indices into `identifiers`.
    """
    descriptions = [describe_repeated_rows(identifiers, indices[1:]) for indices in findings]
    if any(descriptions):
        frame.insert(frame.shape[1], "the same in", descriptions, allow_duplicates=True)
    return frame


def describe_repeated_rows(identifiers: pa.Table, row_indices: IntArray) -> str:
    """Return a text such as "7 more rows: 12, 31, 40, ...", or "" if `row_indices` is empty."""
    if not len(row_indices):
        return ""
    listed_rows = identifiers.take(row_indices[:MAX_LISTED_ROW_COUNT]).to_pylist()
    labels = [" ".join(map(str, row.values())) for row in listed_rows]
    if len(row_indices) > MAX_LISTED_ROW_COUNT:
        labels.append("...")
    return f"{format_count(len(row_indices), 'more row')}: {', '.join(labels)}"
