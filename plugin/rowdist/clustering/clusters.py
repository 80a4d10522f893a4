"""The public function `cluster` and its result, `Clusters`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rowdist.clustering.centroids import Centroids, WarmStart, draw_search_sample, fit_centroids
from rowdist.clustering.column_aggregates import aggregate_by_cluster
from rowdist.clustering.refitting import describe_cluster_changes, fit_metric_like
from rowdist.clustering.statistics import ClusterStatistics, compute_cluster_statistics
from rowdist.clustering.traits import Trait, iter_traits
from rowdist.distance.fitting import ColumnNames, count_training_rows, resolve_metric
from rowdist.distance.metric import Metric
from rowdist.formatting.summaries import Summary
from rowdist.formatting.values import format_percent
from rowdist.kernels.clustering import LabelArray
from rowdist.results import FittedResult, build_identifier_columns, build_result_table
from rowdist.sampling import read_batch, sample_by_content
from rowdist.streaming import collect_rows_at, map_batches, scan_table
from rowdist.validation.drift import DriftBaseline
from rowdist_sql.aggregation.engine import Engine, open_engine
from rowdist_sql.aggregation.sampling import argsort_rows
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import RowdistError, emit_warnings, validate_number
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.readers.sources import Data, open_source
from rowdist_sql.schema.table import Source, to_column_names

MAX_CLUSTER_COUNT = 1000
MAX_START_COUNT = 100


def cluster(
    data: Data,
    k: int | None = None,
    *,
    like: "Clusters | None" = None,
    metric: Metric | str | None = None,
    seed: int = 0,
    starts: int = 10,
    exact: bool = False,
) -> "Clusters":
    """Assign each row to one of `k` clusters, numbered from 0 by descending size.

    Parameters
    ----------
    data : DataFrame, path, database URL, connection or result of `rowdist.table`
        The table to cluster.
    k : int, optional
        The number of clusters, from 1 to 1,000. By default it is chosen automatically.
    like : Clusters, optional
        An earlier result to start from. Its `k` and cluster numbers are preserved and, unless
        `metric` is a fitted metric, so are its column options.
    metric : Metric or str, optional
        A fitted metric, or the name of the method to fit on `data`.
    seed : int, default 0
        The seed for sampling and initialization.
    starts : int, default 10
        The number of k-means initializations, from 1 to 100.
    exact : bool, default False
        Fit the centroids on all rows. By default, a table of more than 500,000 rows is sampled.
        Every row gets a label in either case.

    Returns
    -------
    Clusters
        The labels, and the centroids that label other rows.

    Raises
    ------
    RowdistError
        If `data` cannot be read, lacks a column of `metric` or `like`, or has fewer than `k`
        distinct rows; if `k` differs from `like.k`; or if an argument is invalid.

    Warns
    -----
    RowdistWarning
        If the rows were sampled, the table has no clear clusters, or a cluster of `like` changed.
    """
    validate_cluster_options(k, starts, like)
    with open_source(data) as source, open_engine(source) as engine:
        result = fit_clusters(engine, k, metric, seed, starts, exact=exact, like=like)
        if len(result.labels) < engine.row_count:
            result = result._label_rows(engine, result.notes, seed)
    return replace(result, source=source)


def validate_cluster_options(k: int | None, starts: int, like: object = None) -> None:
    """Raise RowdistError if one of these arguments of `cluster` is invalid."""
    validate_number("k", 1 if k is None else k, 1, MAX_CLUSTER_COUNT, is_integer=True)
    validate_number("starts", starts, 1, MAX_START_COUNT, is_integer=True)
    if like is not None and not isinstance(like, Clusters):
        raise RowdistError(
            f"like must be a result of rowdist.cluster, not a {type(like).__name__}. "
            "Open a saved one with rowdist.load."
        )
    if like is not None and k not in (None, like.k):
        raise RowdistError(f"k is {k}, but the earlier result has {like.k} clusters. Drop k.")


def fit_clusters(
    engine: Engine,
    k: int | None,
    metric: Metric | str | None,
    seed: int,
    starts: int,
    *,
    exact: bool,
    like: "Clusters | None" = None,
) -> "Clusters":
    """Fit the centroids. The result labels only the training rows, which may be a sample."""
    row_count = count_training_rows(engine, metric if like is None else like.metric)
    sampling_metric = resolve_metric(engine, metric) if like is None else like.metric
    sample_indices = sample_by_content(sampling_metric, engine, seed)
    row_indices = np.arange(row_count) if exact else sample_indices
    if like is None:
        metric = sampling_metric
    else:
        k = like.k
        # The previous metric has a different encoder, so it needs a separate read.
        previous_labels = like.predict(read_batch(like.metric, engine, row_indices).rows)
        if isinstance(metric, str | None):
            metric = fit_metric_like(like.metric, engine, metric)
        metric = resolve_metric(engine, metric)
    rows, keys, reader_notes, _ = read_batch(metric, engine, row_indices)
    drift_baseline = DriftBaseline.from_rows(metric, rows)

    # From here on the rows are sorted by content. The search rows are drawn from the sample even
    # if `exact`, which keeps a sampled result close to the exact one.
    order = _sort_by_clustered_features(rows, metric)
    rows = rows.select_rows(order)
    is_in_sample = np.isin(row_indices, sample_indices)[order]
    search_indices = draw_search_sample(np.flatnonzero(is_in_sample), seed)
    warm_start = None if like is None else WarmStart(like.centroids, previous_labels[order])
    centroids, labels, counts = fit_centroids(
        metric, rows, search_indices, k, starts, seed, warm_start
    )

    notes = []
    if len(rows) < engine.row_count:
        notes.append(
            f"The centres are fitted on a sample of {len(rows):,} of the {engine.row_count:,} rows "
            f"(seed {seed}). exact=True or --exact uses them all."
        )
    if centroids.has_clear_clusters is False:
        notes.append("The table has no clear clusters: these are one way to cut it among many.")
    if warm_start is not None:
        notes += describe_cluster_changes(warm_start.labels, labels, centroids.k)
    emit_warnings(notes)

    statistics, medoid_indices = compute_cluster_statistics(centroids.grid, rows, labels, counts)
    table_labels = np.empty_like(labels)
    table_labels[order] = labels
    row_keys = pa.table({"row": row_indices}) if keys is None else keys
    return Clusters(
        centroids=centroids,
        drift_baseline=drift_baseline,
        labels=table_labels,
        statistics=statistics,
        medoid_keys=_select_keys(row_keys, order, medoid_indices),
        sample_rows=rows[search_indices],
        keys=keys,
        notes=[*(reader_notes if len(rows) == engine.row_count else ()), *notes],
        provenance=engine.table.provenance,
    )


def _select_keys(keys: pa.Table, order: IntArray, indices: IntArray) -> pa.Table:
    """Return the keys at `order[indices]`. An index of -1 gives a missing key."""
    return keys.take(pa.array(order).take(pa.array(indices, mask=indices < 0)))


def _sort_by_clustered_features(rows: EncodedRows, metric: Metric) -> IntArray:
    """Return the indices that sort `rows` by content, with unique texts only breaking ties.

    Clustering ignores those columns, so they must not change its random draws either.
    """
    features = metric.encoder.features
    order = argsort_rows(rows, features)
    if not (ignored_names := metric.encoder.unique_text_columns):
        return order
    indices = [i for i, feature in enumerate(features) if feature.name not in ignored_names]
    hashes = EncodedRows(rows.cells[:, indices]).hash_rows([features[i] for i in indices])
    return order[np.argsort(hashes[order], kind="stable")]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Clusters(FittedResult):
    """The cluster labels of a table, as returned by `rowdist.cluster`.

    Attributes
    ----------
    labels : ndarray of int, shape (row_count,)
        Each row's cluster, from 0 to `k` - 1, in table order.
    k : int
        The number of clusters.
    curve, stability : Series
        The mean silhouette and the stability of each k that was tried. Empty if `k` was given.
    metric : Metric
        The metric under which the rows are clustered.
    notes : list of str
        Remarks on reading and clustering the table.
    """

    centroids: Centroids
    labels: LabelArray
    statistics: ClusterStatistics
    """Statistics of the labeled rows, which after `apply` are not the training rows."""
    medoid_keys: pa.Table
    """The key of each cluster's medoid."""
    sample_rows: EncodedRows | None = None
    """A sample of the labeled rows, for plots. It is not saved."""
    source: Source | None = None
    """The source of the labeled rows, for `describe(by=)`. It is neither saved nor pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": None}

    @property
    def metric(self) -> Metric:
        """The metric under which the rows are clustered."""
        return self.centroids.grid.metric

    @property
    def k(self) -> int:
        """The number of clusters."""
        return self.centroids.k

    @property
    def curve(self) -> pd.Series:
        """The mean silhouette of each k that was tried, indexed by k. Empty if k was given."""
        return _build_series_by_k(self.centroids.silhouettes, "silhouette")

    @property
    def stability(self) -> pd.Series:
        """For each k in `curve`, how well fits on subsamples reproduce its clusters, 0 to 1."""
        return _build_series_by_k(self.centroids.stabilities, "stability")

    def predict(self, new_rows: Data | EncodedRows) -> LabelArray:
        """Assign new rows to the fitted clusters.

        Parameters
        ----------
        new_rows : table
            Any source that `rowdist.cluster` accepts, with the fitted columns.

        Returns
        -------
        ndarray of int, shape (new_row_count,)

        Raises
        ------
        RowdistError
            If `new_rows` cannot be read or lacks a fitted column.
        """
        return map_batches(self.metric, new_rows, self.centroids.predict)

    def apply(self, new_rows: Data) -> "Clusters":
        """Label new rows as `predict` does, and return a result that can be described and written.

        Parameters
        ----------
        new_rows : table
            Any source that `rowdist.cluster` accepts, with the fitted columns.

        Returns
        -------
        Clusters
            The labels and statistics of `new_rows`, under the same centroids. Its notes report
            drift.

        Raises
        ------
        RowdistError
            If `new_rows` cannot be read or lacks a fitted column.
        """
        with open_source(new_rows) as source, open_engine(source) as engine:
            result = self._label_rows(engine, notes=[], seed=0)
        assert result.sample_rows is not None
        notes = result.notes + self.drift_baseline.report_drift(self.metric, result.sample_rows)
        return self._inherit_fit(replace(result, notes=notes, source=source))

    def _label_rows(self, engine: Engine, notes: list[str], seed: int) -> "Clusters":
        """Label and count every row of `engine`. Quartiles and medoids may come from a sample."""
        grid = self.centroids.grid
        counts = np.zeros(self.centroids.costs.shape)
        sample_indices = sample_by_content(self.metric, engine, seed)

        def label_batch(rows: EncodedRows) -> LabelArray:
            bin_indices = grid.quantize_rows(rows)
            labels = self.centroids.assign_labels(bin_indices)
            counts[:] += grid.count_bins(bin_indices, labels, self.k)
            return labels

        collect_sample = partial(collect_rows_at, row_indices=sample_indices)
        labels, keys, sample, reader_notes = scan_table(
            self.metric, engine, label_batch, "Labelling", collect_sample
        )
        order = argsort_rows(sample, self.metric.encoder.features)
        sample = sample.select_rows(order)
        statistics, medoid_indices = compute_cluster_statistics(
            grid, sample, labels[sample_indices[order]], counts
        )
        sample_keys = pa.table(build_identifier_columns(keys, sample_indices))
        return replace(
            self,
            labels=labels,
            statistics=statistics,
            medoid_keys=_select_keys(sample_keys, order, medoid_indices),
            sample_rows=sample[draw_search_sample(np.arange(len(sample)), seed)],
            keys=keys,
            notes=[*reader_notes, *notes],
            provenance=engine.table.provenance,
        )

    def traits(self) -> pd.DataFrame:
        """Describe how each column distinguishes each cluster from all labeled rows.

        Returns
        -------
        DataFrame
            One record per non-empty cluster and column, strongest first within a cluster:
            `cluster`, `column`, `separation` (an energy distance), `trait` (a sentence) and
            `leading` (whether `describe` shows it).
        """
        return pd.DataFrame(
            iter_traits(self.centroids.grid, self.statistics), columns=Trait._fields
        )

    def describe(self, by: ColumnNames = ()) -> pd.DataFrame:
        """Summarize each cluster.

        Parameters
        ----------
        by : str or sequence of str, optional
            Columns of the source to aggregate per cluster, whether or not they were fitted: the
            mean of a number, the median of a date, or the fractions of a category's values. The
            source is read again for these.

        Returns
        -------
        DataFrame
            One record per cluster: `cluster`, `size`, `share`, the aggregates, the leading
            `traits`, and the key (`typical_<key>`) and values (`example`) of its medoid.

        Raises
        ------
        RowdistError
            If `by` names an unknown column, or is given when the result was loaded from a file or
            its source has changed.
        """
        traits = self.traits()
        sentences = traits.loc[traits["leading"]].groupby("cluster")["trait"].agg(". ".join)
        sizes = np.bincount(self.labels, minlength=self.k)
        medoids = self.statistics.medoids

        def decode_medoid(cells: FloatArray) -> dict[str, Any]:
            return {
                name: self.metric.encoder.decode_value(column, cells, medoids.unseen)
                for column, name in enumerate(self.metric.names)
            }

        counts = {"cluster": range(self.k), "size": sizes, "share": sizes / max(sizes.sum(), 1)}
        descriptions = {
            "traits": [
                sentences.get(label, "like the whole table" if size else "no rows")
                for label, size in enumerate(sizes)
            ],
            **self.medoid_keys.to_pandas(integer_object_nulls=True).add_prefix("typical_"),
            "example": [decode_medoid(cells) for cells in medoids.cells],
        }
        aggregates = self._aggregate_columns(to_column_names(by))
        return pd.concat([pd.DataFrame(counts), *aggregates, pd.DataFrame(descriptions)], axis=1)

    def _aggregate_columns(self, names: list[str]) -> list[pd.DataFrame]:
        """Read the source again, and aggregate each of the named columns by cluster."""
        if not names:
            return []
        if self.source is None:
            raise RowdistError(
                "This result was saved without its table. Use .apply(table).describe(by=...)."
            )
        with self.source.open_snapshot() as table:
            labels = self.predict(table)  # a server may return the same rows in another order
            if not np.array_equal(np.bincount(labels), np.bincount(self.labels)):
                raise RowdistError(
                    f"{table.name!r} has changed since it was labelled. "
                    "Use .apply(table).describe(by=...)."
                )
            table = table.infer_types(names)
            return [
                aggregate_by_cluster(table, name, self.metric, labels, self.k) for name in names
            ]

    def to_sql(
        self,
        table: str,
        dialect: str = "duckdb",
        *,
        schema: str | None = None,
        output: str = "cluster",
    ) -> str:
        """Export the clustering as one SELECT that gives the same labels as `predict`.

        Parameters
        ----------
        table : str
            The name of the table to label. It must have the fitted columns.
        dialect : {"duckdb", "sqlite", "postgresql", "mysql"}, default "duckdb"
            The SQL dialect.
        schema : str, optional
            The schema that contains `table`.
        output : str, default "cluster"
            The name of the label column.

        Returns
        -------
        str
            A query that selects every column of `table`, and the label.

        Raises
        ------
        RowdistError
            If `dialect` is unknown, a name is invalid, or a fitted column cannot be expressed in
            the dialect.
        """
        from rowdist.clustering.sql_export import build_labeling_query  # SQLAlchemy imports slowly

        return build_labeling_query(self.centroids, table, dialect, schema, output)

    def build_summary(self, by: ColumnNames = ()) -> Summary:
        """Return the printed summary. `by` is as in `describe`."""
        frame = self.describe(by).drop(columns="example")
        frame["share"] = frame["share"].map(format_percent)
        title = f"{self.k} clusters in {len(self.labels):,} rows"
        return Summary(title, frame, self._build_notes())

    def _build_notes(self) -> list[str]:
        silhouettes, stabilities = _format_by_k(self.curve), _format_by_k(self.stability)
        if stabilities:
            return [
                f"Each k's silhouette: {silhouettes}.",
                f"Each k's stability: {stabilities}.",
                *self.notes,
            ]
        if silhouettes:  # a file of format 1 has no stabilities
            return [f"k was chosen by silhouette ({silhouettes}).", *self.notes]
        return self.notes

    def _to_arrow(self) -> pa.Table:
        identifiers = build_identifier_columns(self.keys, np.arange(len(self.labels)))
        return build_result_table(identifiers, {"cluster": self.labels})


def _build_series_by_k(values: FloatArray, name: str) -> pd.Series:
    return pd.Series(values, pd.RangeIndex(2, 2 + len(values), name="k"), name=name)


def _format_by_k(values: pd.Series) -> str:
    return ", ".join(f"{k}: {value:.2f}" for k, value in values.items())
