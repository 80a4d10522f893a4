"""KModes and KPrototypes, which run kmodes' algorithms on raw tables with a learned distance."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from kmodes import kmodes, kprototypes
from kmodes.util.dissim import euclidean_dissim, matching_dissim
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from rowdist.distance.fitting import build_column_options, fit_metric, resolve_metric
from rowdist.distance.metric import Metric
from rowdist.formatting.values import format_count
from rowdist_integrations.inputs import TableInputMixin, to_seed, warn_host_fallback
from rowdist_integrations.kmodes.algorithms import ClusteringRun, run_k_modes, run_k_prototypes
from rowdist_integrations.kmodes.centroids import encode_initial_centroids, sample_distinct_rows
from rowdist_sql.aggregation.engine import Engine, open_engine
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import (
    RowdistError,
    build_unknown_name_error,
    emit_warnings,
    format_names,
    validate_number,
)
from rowdist_sql.features import NumericFeature
from rowdist_sql.features.encoded_rows import EncodedRows

LabelArray = NDArray[np.uint16]  # as in kmodes

_INIT_METHODS = ["cao", "huang", "random"]
_DEFAULT_DISSIMILARITIES = {"cat_dissim": matching_dissim, "num_dissim": euclidean_dissim}
_FORWARDED_PARAMETERS = ["max_iter", "n_init", "verbose", "random_state", "n_jobs"]
_MAX_GAMMA = 1e12  # scaled distances stay far below the float32 maximum


class _CentroidEstimator(TableInputMixin):
    """The base of KModes and KPrototypes: the steps before and after kmodes' algorithm."""

    n_clusters: int
    init: Any
    random_state: Any
    get_params: Any
    _host_class: Any
    """The kmodes class that this one adapts."""
    _run_algorithm: Callable[..., ClusteringRun]
    _host_estimator: Any = None
    """A fitted `_host_class`, if the user passed `cat_dissim` or `num_dissim`."""

    def fit_predict(self, X: Any, y: Any = None, **kwargs: Any) -> LabelArray:
        """Cluster the rows of `X`, and return `labels_`.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            The rows to fit. An array's columns are named by position.
        y : ignored
            Accepted for compatibility with scikit-learn.
        **kwargs
            `categorical` and `sample_weight`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,), dtype uint16
            The cluster index of each row.

        Raises
        ------
        RowdistError
            If a parameter is invalid, or `X` cannot be read or has too few rows.
        """
        return self.fit(X, **kwargs).labels_  # type: ignore[attr-defined, no-any-return]

    def predict(self, X: Any, categorical: Any = None, **kwargs: Any) -> LabelArray:
        """Assign each row to its nearest centroid.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            Rows with the columns of the fit, which are matched by name.
        categorical, **kwargs
            Accepted for compatibility with kmodes. With a learned distance, `fit` determines the
            categorical columns.

        Returns
        -------
        ndarray of shape (n_samples,), dtype uint16
            The cluster index of each row.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `X` lacks a column of the fit, or a column's type has changed.
        """
        if self._host_estimator:
            return np.asarray(self._host_estimator.predict(X, categorical=categorical))
        rows = self._encode_new_rows(X)
        return self._centroid_index.find_neighbors(1, rows)[1][:, 0].astype(np.uint16)

    def describe(self) -> pd.DataFrame:
        """Return the centroids in the table's own values.

        Returns
        -------
        DataFrame
            One row for each cluster, with None for a missing value.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `cat_dissim` or `num_dissim` was passed, because kmodes stores no column names.
        """
        check_is_fitted(self, "labels_")
        if self._host_estimator:
            raise RowdistError("Stock kmodes keeps no column names. Read cluster_centroids_.")
        centroids = self._centroid_index.reference
        decode_value = self.metric_.encoder.decode_value
        columns = {
            name: [decode_value(j, cells, centroids.unseen) for cells in centroids.cells]
            for j, name in enumerate(self.metric_.names)
        }
        return pd.DataFrame(columns, dtype=object).rename_axis("cluster")

    @property
    def cluster_centroids_(self) -> Any:
        """The centroids as an array, in kmodes' order: numeric columns, then categorical ones."""
        if self._host_estimator:
            return self._host_estimator.cluster_centroids_
        return self.describe()[self._numeric_columns + self._categorical_columns].to_numpy()

    def _fit_centroids(self, X: Any, categorical: Any, sample_weight: Any) -> Self:
        self._host_estimator = None
        options = self.get_params(deep=False)
        for parameter, default in _DEFAULT_DISSIMILARITIES.items():
            if options.get(parameter, default) is not default:
                return self._fit_host_estimator(parameter, X, categorical, sample_weight)
        for name in ("n_clusters", "max_iter", "n_init"):
            validate_number(name, options[name], 1, is_integer=True)
        if isinstance(self.init, str) and self.init.lower() not in _INIT_METHODS:
            raise build_unknown_name_error("init", self.init, _INIT_METHODS)

        with open_engine(self._read_fit_source(X)) as engine:
            declared_categorical = _resolve_column_names(categorical, list(engine.table.fields))
            self.metric_, self._numeric_columns, self._categorical_columns = self._learn_metric(
                engine, declared_categorical
            )
            rows = self.metric_.encoder.encode_rows(engine.table)
        weights = _validate_sample_weight(sample_weight, len(rows))
        if weights is None:
            run = self._run_clustering(rows, None)
        else:
            run = self._run_clustering(rows[np.flatnonzero(weights)], weights[weights > 0])

        # Labels are computed as in `predict`, because kmodes sets none if it runs no iteration.
        self._centroid_index = self.metric_.build_index(
            EncodedRows(run.centroids, rows.unseen).drop_unused_unseen()
        )
        distances, nearest = self._centroid_index.find_neighbors(1, rows)
        self.labels_ = nearest[:, 0].astype(np.uint16)
        costs = distances[:, 0].astype(float) * (1 if weights is None else weights)
        self.cost_ = float(np.sum(costs))
        self.n_iter_, self.epoch_costs_ = run.epoch_count, run.epoch_costs
        return self

    def _fit_host_estimator(
        self, parameter: str, X: Any, categorical: Any, sample_weight: Any
    ) -> Self:
        """Run kmodes' own estimator, because `parameter` specifies a dissimilarity."""
        options = self.get_params(deep=False)
        if options.pop("metric") != "e2dm":
            raise RowdistError(
                f"{parameter} and metric each name a distance. Leave one of them out."
            )
        estimator = self._host_class(**options).fit(
            X, categorical=categorical, sample_weight=sample_weight
        )
        self._host_estimator, self.cost_ = estimator, estimator.cost_
        self.labels_ = (
            self.predict(X, categorical) if estimator.labels_ is None else estimator.labels_
        )
        self.n_iter_, self.epoch_costs_ = estimator.n_iter_, estimator.epoch_costs_
        warn_host_fallback(f"{parameter}=", "kmodes")
        return self

    def _resolve_metric(self, engine: Engine, categorical: list[str]) -> Metric:
        if isinstance(self.metric, str):
            column_options = build_column_options(categorical=categorical)
            return fit_metric(engine, column_options, self.metric, {}, {})
        metric = resolve_metric(engine, self.metric)
        conflicts = [name for name in _list_numeric_columns(metric) if name in categorical]
        if conflicts:
            raise RowdistError(
                f"Column {format_names(conflicts)} is numeric in the metric. "
                "Name it as categorical in rowdist.fit."
            )
        return metric

    def _run_clustering(self, rows: EncodedRows, weights: FloatArray | None) -> ClusteringRun:
        if len(rows) < self.n_clusters:
            raise RowdistError(
                f"The table has {format_count(len(rows), 'row')} to cluster, too few for "
                f"{self.n_clusters:,} clusters. Lower n_clusters."
            )
        distinct_rows = sample_distinct_rows(
            self.metric_, rows, self.n_clusters, to_seed(self.random_state)
        )
        init = self.init
        if not isinstance(init, str):
            init = encode_initial_centroids(
                init, self.metric_, rows, self._numeric_columns, self._categorical_columns
            )
            if len(init) != self.n_clusters:
                raise RowdistError(f"init needs {self.n_clusters} rows, not {len(init):,}.")
        if len(distinct_rows) < self.n_clusters:
            row_count_text = format_count(len(distinct_rows), "distinct row")
            emit_warnings([f"With {row_count_text}, n_clusters is lowered to match."])
            init = distinct_rows
        options = {name: getattr(self, name) for name in _FORWARDED_PARAMETERS}
        options["n_clusters"] = len(distinct_rows)
        try:
            return self._run_algorithm(self.metric_, rows, weights, init, **options)
        except ValueError as error:
            # kmodes draws random initial means, and fails if every draw leaves a cluster empty.
            if "could not initialize" not in str(error):
                raise
            return self._run_algorithm(self.metric_, rows, weights, distinct_rows, **options)

    def _learn_metric(
        self, engine: Engine, declared_categorical: list[str]
    ) -> tuple[Metric, list[str], list[str]]:
        """Return the metric, its numeric column names and its categorical column names."""
        raise NotImplementedError


class KModes(_CentroidEstimator, kmodes.KModes):  # type: ignore[misc]
    """kmodes' k-modes clustering (Huang, 1998), on a learned distance.

    Parameters
    ----------
    n_clusters : int, default 8
        The number of clusters. It is lowered, with a warning, to the number of distinct rows.
    max_iter : int, default 100
        The maximum number of iterations in one run.
    cat_dissim : callable, default matching_dissim
        kmodes' dissimilarity. Any but the default runs kmodes' own estimator, with a warning.
    init : {"Cao", "Huang", "random"}, table or arrays, default "Cao"
        The initialization method, or the initial centroids in the table's own values.
    n_init : int, default 10
        The number of runs. The one with the lowest cost is used.
    verbose : int, default 0
        kmodes' verbosity level.
    random_state : int, RandomState or None, default 0
        The random seed.
    n_jobs : int, default 1
        The number of runs in parallel.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each fitted row.
    cluster_centroids_ : ndarray of shape (n_clusters, n_columns)
        The centroids. `describe` returns them with column names.
    cost_ : float
        The weighted sum of the distances from rows to their centroids.
    n_iter_ : int
        The number of iterations in the best run.
    epoch_costs_ : list of float
        The cost after each iteration. It need not decrease under a learned distance.
    metric_ : Metric
        The metric in use.
    """

    _host_class, _run_algorithm = kmodes.KModes, staticmethod(run_k_modes)

    def __init__(
        self,
        n_clusters: int = 8,
        max_iter: int = 100,
        cat_dissim: Any = matching_dissim,
        init: Any = "Cao",
        n_init: int = 10,
        verbose: int = 0,
        random_state: Any = 0,
        n_jobs: int = 1,
        *,
        metric: Metric | str = "e2dm",
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.cat_dissim = cat_dissim
        self.init = init
        self.n_init = n_init
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.metric = metric

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        categorical: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Cluster the rows of `X`. As in kmodes, numbers are treated as categories.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            The rows to fit. An array's columns are named by position.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array of shape (n_samples,), optional
            Nonnegative weights for the centroids and the cost. They do not affect the metric.
        categorical : int, str or a list of them, optional
            Columns, by position or name, to include even if they look like identifiers.
        **kwargs
            Ignored, as in kmodes.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        RowdistError
            If a parameter is invalid, or `X` cannot be read or has too few rows.
        """
        return self._fit_centroids(X, categorical, sample_weight)

    def _learn_metric(
        self, engine: Engine, declared_categorical: list[str]
    ) -> tuple[Metric, list[str], list[str]]:
        # A first fit determines which columns are numeric and which are excluded as identifiers.
        metric = self._resolve_metric(engine, declared_categorical)
        numeric_columns = _list_numeric_columns(metric)
        if numeric_columns:
            metric = self._resolve_metric(engine, declared_categorical + numeric_columns)
            mostly_unique_columns = [
                name
                for name in numeric_columns
                if 2 * len(metric.get_primary_feature(name)[0].values) > metric.row_count
            ]
            if mostly_unique_columns:
                names = format_names(mostly_unique_columns)
                emit_warnings([f"KModes reads the numbers in {names} as labels. Try KPrototypes."])
        return metric, [], metric.names


class KPrototypes(_CentroidEstimator, kprototypes.KPrototypes):  # type: ignore[misc]
    """kmodes' k-prototypes clustering (Huang, 1998), on a learned distance.

    The means of numeric columns are computed on their learned scales.

    Parameters
    ----------
    n_clusters : int, default 8
        The number of clusters. It is lowered, with a warning, to the number of distinct rows.
    max_iter : int, default 100
        The maximum number of iterations in one run.
    num_dissim, cat_dissim : callable
        kmodes' dissimilarity. Any but the default runs kmodes' own estimator, with a warning.
    init : {"Cao", "Huang", "random"}, table or arrays, default "Cao"
        The initialization method, or the initial centroids in the table's own values.
    n_init : int, default 10
        The number of runs. The one with the lowest cost is used.
    gamma : float, optional
        The factor on the distances of categorical columns. None means 1, because the metric already
        weights them against the numeric columns.
    verbose : int, default 0
        kmodes' verbosity level.
    random_state : int, RandomState or None, default 0
        The random seed.
    n_jobs : int, default 1
        The number of runs in parallel.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each fitted row.
    cluster_centroids_ : ndarray of shape (n_clusters, n_columns)
        The centroids. `describe` returns them with column names.
    cost_ : float
        The weighted sum of the distances from rows to their centroids.
    n_iter_ : int
        The number of iterations in the best run.
    epoch_costs_ : list of float
        The cost after each iteration. It need not decrease under a learned distance.
    metric_ : Metric
        The metric in use.
    """

    _host_class, _run_algorithm = kprototypes.KPrototypes, staticmethod(run_k_prototypes)

    def __init__(
        self,
        n_clusters: int = 8,
        max_iter: int = 100,
        num_dissim: Any = euclidean_dissim,
        cat_dissim: Any = matching_dissim,
        init: Any = "Cao",
        n_init: int = 10,
        gamma: float | None = None,
        verbose: int = 0,
        random_state: Any = 0,
        n_jobs: int = 1,
        *,
        metric: Metric | str = "e2dm",
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.num_dissim = num_dissim
        self.cat_dissim = cat_dissim
        self.init = init
        self.n_init = n_init
        self.gamma = gamma
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.metric = metric

    def fit(
        self, X: Any, y: Any = None, categorical: Any = None, sample_weight: Any = None
    ) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            The rows to fit. An array's columns are named by position.
        y : ignored
            Accepted for compatibility with scikit-learn.
        categorical : int, str or a list of them, optional
            Columns, by position or name, whose numbers are categories. Text columns need not be
            listed.
        sample_weight : array of shape (n_samples,), optional
            Nonnegative weights for the centroids and the cost. They do not affect the metric.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        RowdistError
            If a parameter is invalid, or `X` cannot be read or has too few rows.
        """
        if isinstance(X, np.ndarray) and X.dtype.kind == "U" and X.ndim == 2:
            X = _restore_numbers(X, categorical)
        self._fit_centroids(X, categorical, sample_weight)
        if self.gamma is None:  # kmodes overwrites the parameter with the value in use
            self.gamma = self._host_estimator.gamma if self._host_estimator else 1.0
        return self

    def _learn_metric(
        self, engine: Engine, declared_categorical: list[str]
    ) -> tuple[Metric, list[str], list[str]]:
        metric = self._resolve_metric(engine, declared_categorical)
        numeric_columns = [
            name for name in metric.names if _is_numeric_column(metric, name, declared_categorical)
        ]
        categorical_columns = [name for name in metric.names if name not in numeric_columns]
        if sorted(declared_categorical) == sorted(categorical_columns):
            categorical_columns = declared_categorical  # kmodes uses the caller's order
        if self.gamma not in (None, 1):
            validate_number("gamma", self.gamma, 0, _MAX_GAMMA)
            metric = _scale_columns(metric, categorical_columns, self.gamma)
        return metric, numeric_columns, categorical_columns


def _list_numeric_columns(metric: Metric) -> list[str]:
    names = [
        feature.name for feature in metric.encoder.features if isinstance(feature, NumericFeature)
    ]
    return list(dict.fromkeys(names))


def _is_numeric_column(metric: Metric, name: str, declared_categorical: list[str]) -> bool:
    """Return whether kmodes would treat the column `name` as numeric.

    This can differ from the metric, which models numeric codes and two-valued numbers as
    categorical.
    """
    feature, _ = metric.get_primary_feature(name)
    if isinstance(feature, NumericFeature):
        return True
    if feature.type != "number" or name in declared_categorical:
        return False
    return bool(declared_categorical) or len(set(feature.values) - {None}) <= 2


def _restore_numbers(texts: NDArray[np.str_], categorical: Any) -> NDArray[Any]:
    """Parse the numeric columns of a mixed array that NumPy cast to strings, as kmodes does."""
    if categorical is None:
        return texts
    cells = texts.astype(object)
    names = [str(position) for position in range(texts.shape[1])]
    declared_categorical = _resolve_column_names(categorical, names)
    for position, name in enumerate(names):
        if name in declared_categorical:
            continue
        with suppress(ValueError):  # a text column is categorical even if it is not declared
            cells[:, position] = texts[:, position].astype(float)
    return cells


def _scale_columns(metric: Metric, names: list[str], weight: float) -> Metric:
    """Return a copy of `metric` with the distances of the columns `names` scaled by `weight`."""
    factors = np.array(
        [weight if feature.name in names else 1.0 for feature in metric.encoder.features]
    )
    scaled_weights = {name: weight * metric.user_weights.get(name, 1) for name in names}
    return replace(
        metric,
        components=[
            component.scale_distances(factor)
            for component, factor in zip(metric.components, factors, strict=True)
        ],
        feature_weights=metric.feature_weights * factors,
        user_weights=metric.user_weights | scaled_weights,
    )


def _validate_sample_weight(sample_weight: Any, row_count: int) -> FloatArray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(pd.to_numeric(np.ravel(sample_weight), errors="coerce"), float)
    if len(weights) != row_count or not (np.isfinite(weights) & (weights >= 0)).all():
        raise RowdistError(
            f"sample_weight needs a number of 0 or more for each of {row_count:,} rows."
        )
    return weights


def _resolve_column_names(columns: Any, names: Sequence[str]) -> list[str]:
    """Return the names of `columns`: None, or one or more names or positions in `names`."""
    if columns is None:
        return []
    if isinstance(columns, str | Integral):
        columns = [columns]
    resolved_names = []
    for column in columns:
        if isinstance(column, Integral):
            validate_number("A position in categorical", column, 0, len(names) - 1, is_integer=True)
            column = names[int(column)]
        resolved_names.append(column)
    return resolved_names
