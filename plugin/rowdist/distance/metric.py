"""Metric: the fitted row distance that every learner yields."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rowdist.distance.column_summary import (
    describe_column_type,
    format_closest_values,
    format_strongest_contexts,
)
from rowdist.distance.components import (
    BinnedSlopeDistance,
    DistanceComponent,
    LookupDistance,
    compute_cell_distances,
)
from rowdist.distance.index import NeighborIndex
from rowdist.distance.learners import METHODS
from rowdist.distance.typo_tolerance import TypoTolerantDistance
from rowdist.formatting.summaries import Summarizable, Summary
from rowdist.formatting.values import format_count, format_value
from rowdist.kernels.distance import Float32Array, IntArray
from rowdist.serialization.records import save_object
from rowdist_sql.arrays import FloatArray
from rowdist_sql.connections.locations import FilePath
from rowdist_sql.errors import (
    RowdistError,
    build_unknown_name_error,
    emit_warnings,
    validate_number,
)
from rowdist_sql.features import Feature, UnseenValues
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.readers.sources import Data, table
from rowdist_sql.schema.table import Provenance, Table

MAX_DISTANCE_COUNT = 1_000_000_000  # in one result: 4 GB of float32
# `summary` lists a redundant column only if its weight exceeds this fraction of the column's.
MIN_REDUNDANT_WEIGHT_RATIO = 0.2
MAX_LABELED_VALUE_COUNT = 5_000  # values in the result of `value_distances`


@dataclass(frozen=True, eq=False, repr=False)
class Metric(Summarizable):
    """A fitted distance between rows, from `rowdist.fit` or `rowdist.load`.

    The distance is a sum over features, and so over columns. Each column has a primary feature
    for its values, and may have derived ones, such as a date's weekday.

    Attributes
    ----------
    method : str
        The name of the learner.
    options : dict
        The learner's options, including defaults.
    row_count : int
        The number of training rows.
    names : list of str
        The columns used.
    weights : ndarray of shape (columns,)
        Each column's learned weight times the user's.
    details : dict of str to DataFrame or Series
        The learner's intermediate results.
    left_out : dict of str to str
        The reason why each other column of the training table is not used.
    notes : list of str
        The warnings from the fit.
    """

    method: str
    options: dict[str, Any]
    row_count: int
    encoder: TableEncoder
    components: list[DistanceComponent]
    """One for each of `encoder.features`."""
    feature_weights: FloatArray
    """(features,): learned weight times user weight. Both are already applied to `components`."""
    user_weights: dict[str, float]
    """The `weights` argument of `fit`."""
    association: FloatArray
    """(features, features): the chance-corrected chi-squared association, from 0 to 1."""
    redundancy: FloatArray
    """(features, features): the degree, from 0 to 1, to which two features share one weight."""
    predictiveness: FloatArray
    """(features, features): [i, j] is how well feature j predicts feature i."""
    context_weights: FloatArray
    """(features, features): [i, j] is the weight of context j in learning target i's distances."""
    detail_arrays: dict[str, FloatArray]
    """The unlabeled arrays behind `details`."""
    left_out: dict[str, str]
    notes: list[str]
    provenance: Provenance = field(default_factory=Provenance)
    """The source of the training table, without its connection. It is not saved."""

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a corrupt saved file must be rejected here.
        for feature, component in zip(self.encoder.features, self.components, strict=True):
            if isinstance(component, LookupDistance):
                if component.table.shape != (feature.bin_count,) * 2:
                    raise ValueError(f"The table of {feature.name!r} does not match its values")
            elif isinstance(component, BinnedSlopeDistance):
                bin_count = len(component.edges) + 1
                if component.slopes.shape != (bin_count, bin_count):
                    raise ValueError(f"The slopes of {feature.name!r} do not match its bins")

    @property
    def names(self) -> list[str]:
        """The names of the columns used."""
        return self.encoder.names

    @property
    def weights(self) -> FloatArray:
        """Each column's learned weight times the user's: the maximum over its features."""
        return np.maximum.reduceat(self.feature_weights, self.encoder.primary_indices)

    @property
    def details(self) -> dict[str, pd.DataFrame | pd.Series]:
        """The learner's intermediate results: target-by-context tables, or per-iteration series."""
        names = [feature.name for feature in self.encoder.features]
        return {
            title: pd.DataFrame(array, names, names) if array.ndim == 2 else pd.Series(array)
            for title, array in self.detail_arrays.items()
        }

    def pairwise(self, a: Data | EncodedRows, b: Data | EncodedRows | None = None) -> Float32Array:
        """Compute the distance from each row of `a` to each row of `b`.

        Parameters
        ----------
        a : DataFrame, path or Table
            Rows with the metric's columns.
        b : DataFrame, path or Table, optional
            The same. The default is `a`.

        Returns
        -------
        ndarray of float32, of shape (len(a), len(b))
            The distance matrix.

        Raises
        ------
        RowdistError
            If a table cannot be read or lacks a column, or the result would have more than
            1,000,000,000 entries.
        """
        with _open_snapshot(a) as a_table, _open_snapshot(a_table if b is None else b) as b_table:
            hint = "Use neighbors, outliers or cluster, or pass fewer rows."
            validate_distance_count(len(a_table), len(b_table), hint)
            a_rows = self.encoder.encode_rows(a_table)
            b_rows = a_rows if b is None else self.encoder.encode_rows(b_table)
        return self.build_index(b_rows).compute_distances(a_rows)

    def neighbors(
        self, data: Data | EncodedRows, k: int, queries: Data | EncodedRows | None = None
    ) -> tuple[Float32Array, IntArray]:
        """Find each query's `k` nearest rows in `data`, by exact search.

        Parameters
        ----------
        data : DataFrame, path or Table
            The rows to search.
        k : int
            The number of neighbors per query.
        queries : DataFrame, path or Table, optional
            The query rows. The default is the rows of `data`, each excluded from its own result.

        Returns
        -------
        distances : ndarray of float32, of shape (queries, k)
            The distances, ascending.
        indices : ndarray of int, of shape (queries, k)
            The neighbors' row positions in `data`. Ties go to the lower position.

        Raises
        ------
        RowdistError
            If a table cannot be read or lacks a column, `k` is not an integer from 1 to the number
            of candidate rows, or the result would have more than 1,000,000,000 entries.
        """
        with (
            _open_snapshot(data) as reference_table,
            _open_snapshot(reference_table if queries is None else queries) as query_table,
        ):
            validate_neighbor_count(k, len(reference_table), exclude_self=queries is None)
            validate_distance_count(len(query_table), k, "Lower k, or pass fewer queries.")
            reference_rows = self.encoder.encode_rows(reference_table)
            query_rows = None if queries is None else self.encoder.encode_rows(query_table)
        return self.build_index(reference_rows).find_neighbors(k, query_rows)

    def value_distances(self, name: str) -> pd.DataFrame:
        """Return the distances between one column's values, or a numeric column's deciles.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        DataFrame
            A square table labeled by value. Beyond 5,000 values it has only the most frequent,
            with a RowdistWarning.

        Raises
        ------
        RowdistError
            If `name` is not in `names`.
        """
        feature, component = self.get_primary_feature(str(name))
        cells = feature.list_representative_cells()
        if len(cells) > MAX_LABELED_VALUE_COUNT:
            message = (
                f"Column {feature.name!r} is shown for its "
                f"{MAX_LABELED_VALUE_COUNT:,} commonest values."
            )
            emit_warnings([message])
            cells = cells[:MAX_LABELED_VALUE_COUNT]
        labels = pd.Index(map(feature.decode_cell, cells), dtype=object, name=feature.name)
        distances = compute_cell_distances(feature, component, cells[:, None], cells)
        return pd.DataFrame(distances, labels, labels)

    def explain(self, row_a: Data, row_b: Data) -> pd.Series:
        """Split the distance between two rows by column.

        Parameters
        ----------
        row_a, row_b : dict, Series or one-row table
            The rows to compare.

        Returns
        -------
        Series
            Each column's contribution, indexed by `names`. The sum is the distance.

        Raises
        ------
        RowdistError
            If either argument lacks a column or does not have exactly one row.
        """
        a, b = self.encoder.encode_rows(row_a), self.encoder.encode_rows(row_b)
        if len(a) != 1 or len(b) != 1:
            raise RowdistError(
                f"explain compares one row with one, not {len(a):,} with {len(b):,}."
            )
        distances = self.compute_column_distances(a.cells[0], b.cells[0], a.unseen | b.unseen)
        return pd.Series(distances, self.names, name="distance")

    def summary(self) -> pd.DataFrame:
        """Summarize what was learned about each column.

        Returns
        -------
        DataFrame
            One row per column, with its inferred type ("kind"), its "weight", the columns that
            it learned most from ("contexts") and its "closest values".
        """
        weights = self.weights
        context_weights = self.encoder.reduce_to_columns(self.context_weights)
        # A column of negligible weight, such as an order number, takes little from the others.
        has_enough_weight = weights > MIN_REDUNDANT_WEIGHT_RATIO * weights[:, None]
        redundancy = self.encoder.reduce_to_columns(self.redundancy) * has_enough_weight
        records = []
        for i, column in enumerate(self.encoder.columns):
            feature_index = self.encoder.primary_indices[i]
            feature = self.encoder.features[feature_index]
            records.append(
                {
                    "kind": describe_column_type(column, feature, self.names, redundancy[i]),
                    "weight": weights[i],
                    "contexts": format_strongest_contexts(self.names, context_weights[i]),
                    "closest values": format_closest_values(
                        feature, self.components[feature_index]
                    ),
                }
            )
        return pd.DataFrame(records, pd.Index(self.names, name="column"))

    def build_summary(self) -> Summary:
        learner = METHODS[self.method]
        title = f"Metric {self.method!r} from {self.row_count:,} rows: {learner.description}"
        notes = self.left_out_notes
        if not learner.is_metric:
            notes.append("It does not obey all the laws of a metric.")
        return Summary(title, self.summary().reset_index(), notes)

    @property
    def left_out_notes(self) -> list[str]:
        """A line that lists the unused columns, or no line if all are used."""
        entries = [f"{format_value(name)} ({reason})" for name, reason in self.left_out.items()]
        return [f"Left out: {', '.join(entries)}"] if entries else []

    def save(self, path: FilePath) -> None:
        """Write the metric to a file for `rowdist.load`.

        Parameters
        ----------
        path : str or path-like
            The output file. It will contain the training table's category values.

        Raises
        ------
        RowdistError
            If `path` cannot be written, or is a source of the training table.
        """
        save_object(path, self, self.provenance)

    # The remaining methods are internal, for the tasks and the integrations.

    def drop_typo_tolerance(self) -> "Metric":
        """Return a metric in which typos are distant, for scores that rely on distance alone."""
        components = [
            component.drop_typo_tolerance(feature)
            if isinstance(component, TypoTolerantDistance)
            else component
            for feature, component in zip(self.encoder.features, self.components, strict=True)
        ]
        return self if components == self.components else replace(self, components=components)

    def build_index(self, reference: EncodedRows) -> NeighborIndex:
        """Index the `reference` rows for distance and nearest-neighbor queries."""
        return NeighborIndex(self.encoder.features, self.components, reference)

    def get_primary_feature(self, name: str) -> tuple[Feature, DistanceComponent]:
        """Return the feature that holds the values of column `name`, and its component."""
        if name not in self.names:
            raise build_unknown_name_error("column", name, self.names, "this metric")
        i = self.encoder.primary_indices[self.names.index(name)]
        return self.encoder.features[i], self.components[i]

    def compute_feature_distances(
        self, a: FloatArray, b: FloatArray, unseen: UnseenValues | None = None
    ) -> FloatArray:
        """Compute (..., features) distances between encoded cells that broadcast to that shape.

        Without `unseen`, which has their texts, unseen values get no string similarity.
        """
        pairs = zip(self.encoder.features, self.components, strict=True)
        distances = [
            compute_cell_distances(feature, component, a[..., i : i + 1], b[..., i : i + 1], unseen)
            for i, (feature, component) in enumerate(pairs)
        ]
        return np.concatenate(distances, axis=-1)

    def compute_column_distances(
        self, a: FloatArray, b: FloatArray, unseen: UnseenValues | None = None
    ) -> FloatArray:
        """Sum `compute_feature_distances` by column, to shape (..., columns)."""
        distances = self.compute_feature_distances(a, b, unseen)
        return np.add.reduceat(distances, self.encoder.primary_indices, axis=-1)

    def __sklearn_clone__(self) -> Self:
        return self  # a metric is an immutable parameter, which cloning must leave fitted


def validate_neighbor_count(k: int, row_count: int, *, exclude_self: bool) -> None:
    """Raise unless `row_count` rows, less the query itself if `exclude_self`, offer k neighbors."""
    candidate_count = row_count - 1 if exclude_self else row_count
    if candidate_count < 1:
        raise RowdistError(
            f"A table of {format_count(row_count, 'row')} has no neighbours. Pass more rows."
        )
    validate_number(f"With {row_count:,} rows, k", k, 1, candidate_count, is_integer=True)


def validate_distance_count(row_count: int, distances_per_row: int, hint: str) -> None:
    """Raise, with `hint` as the remedy, if a result would exceed MAX_DISTANCE_COUNT."""
    if row_count * distances_per_row > MAX_DISTANCE_COUNT:
        raise RowdistError(
            f"{row_count:,} x {distances_per_row:,} distances are more than the limit of "
            f"{MAX_DISTANCE_COUNT:,}. {hint}"
        )


def _open_snapshot(data: Data | EncodedRows) -> AbstractContextManager[Table | EncodedRows]:
    """Open `data` so that its rows cannot change between counting and encoding them."""
    return nullcontext(data) if isinstance(data, EncodedRows) else table(data).open_snapshot()
