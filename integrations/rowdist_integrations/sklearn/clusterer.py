"""The scikit-learn estimator for `rowdist.cluster`."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClusterMixin,
)
from sklearn.utils.validation import check_is_fitted

import rowdist
from rowdist.distance.metric import Metric
from rowdist_integrations.inputs import TableInputMixin, to_seed
from rowdist_sql.schema.table import Provenance


class Clusterer(TableInputMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`rowdist.cluster` as a scikit-learn estimator.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default, it is chosen from the data.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.
    n_init : int, default 10
        The number of random initializations.
    random_state : int, RandomState or None, default 0
        The random seed.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each fitted row.
    n_clusters_ : int
        The number of clusters in use.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        metric: Metric | str = "e2dm",
        n_init: int = 10,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            The rows to fit. An array's columns are named by position.
        y : ignored
            Accepted for compatibility with scikit-learn.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        RowdistError
            If a parameter is invalid, or `X` cannot be read or has too few rows.
        """
        source, seed = self._read_fit_source(X), to_seed(self.random_state)
        clusters = rowdist.cluster(
            source, self.n_clusters, metric=self.metric, seed=seed, starts=self.n_init
        )
        # Without the rows and the database connection, the estimator can be pickled.
        self._clusters = replace(clusters, sample_rows=None, source=None, provenance=Provenance())
        self.metric_, self.labels_, self.n_clusters_ = clusters.metric, clusters.labels, clusters.k
        return self

    def predict(self, X: Any) -> Any:
        """Assign rows to the fitted clusters.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            Rows with the columns of the fit, which are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The cluster index of each row.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `X` lacks a column of the fit, or a column's type has changed.
        """
        rows = self._encode_new_rows(X)
        return self._clusters.predict(rows)

    def describe(self) -> pd.DataFrame:
        """Describe the clusters, as `Clusters.describe` does.

        Returns
        -------
        DataFrame
            The values that distinguish each cluster.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        """
        check_is_fitted(self)
        return self._clusters.describe()
