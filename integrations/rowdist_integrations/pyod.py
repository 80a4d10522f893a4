"""PyOD detectors that take raw tables and search with a learned distance."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

import rowdist
from rowdist.distance.metric import Metric, validate_distance_count, validate_neighbor_count
from rowdist.kernels.distance import Float32Array, IntArray
from rowdist.kernels.runtime import set_thread_limit
from rowdist_integrations.extras import report_missing_extra
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import (
    RowdistError,
    build_unknown_name_error,
    emit_warnings,
    get_first_line,
    validate_number,
)
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.schema.table import Provenance

with report_missing_extra("pyod"):
    from pyod.models import knn, lof
    from pyod.models.base import BaseDetector
    from sklearn.neighbors import VALID_METRICS
    from sklearn.utils.validation import check_array, check_is_fitted

    from rowdist_integrations.inputs import TableInputMixin, to_seed, warn_host_fallback

__all__ = ["KNN", "LOF", "MultiScale"]

_KNN_METHODS = ["largest", "mean", "median"]
_HOST_METRIC_NAMES = {name for names in VALID_METRICS.values() for name in names}


class _TableDetector(TableInputMixin, BaseDetector):  # type: ignore[misc]
    """The base of all three detectors: validation, thresholding and tie handling."""

    contamination: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score each row against the other rows, and set the outlier threshold.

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
        is_fraction = isinstance(self.contamination, Real)
        if is_fraction:
            is_valid = 0 < self.contamination <= 0.5
        else:  # a PyThresh object, which chooses the threshold
            is_valid = hasattr(self.contamination, "fit")
        if not is_valid:
            raise RowdistError(
                f"contamination must be above 0 and at most 0.5, not {self.contamination!r}."
            )
        self._set_n_classes(y)
        self.decision_scores_ = self._fit_scores(X)
        self._process_decision_scores()
        if is_fraction:
            self._resolve_ties()
        return self

    def _fit_scores(self, X: Any) -> FloatArray:
        """Fit to `X`, and return each row's outlier score."""
        raise NotImplementedError

    def _resolve_ties(self) -> None:
        """Flag all rows tied at the threshold or none, whichever is closer to `contamination`.

        PyOD flags none of them, which on a categorical table often leaves no outliers at all.
        """
        scores = self.decision_scores_
        ranks = np.arange(len(scores))
        expected_count = int(np.sum(ranks > np.percentile(ranks, 100 * (1 - self.contamination))))
        flagged_count = int(self.labels_.sum())
        if flagged_count >= expected_count:
            return
        tied_score = scores[self.labels_ == 0].max()
        tied_count = int(np.sum(scores == tied_score))
        lower_scores = scores[scores < tied_score]
        excess = flagged_count + tied_count - expected_count
        shortfall = expected_count - flagged_count
        should_flag_ties = len(lower_scores) > 0 and excess < shortfall
        if should_flag_ties:
            self.threshold_ = (tied_score + lower_scores.max()) / 2
            self.labels_: IntArray = (scores >= tied_score).astype(int)
        note = (
            f"{tied_count:,} rows tie at the threshold and {'all' if should_flag_ties else 'none'} "
            f"of them are flagged: {self.labels_.sum():,} outliers, where contamination asks for "
            f"{expected_count:,}."
        )
        emit_warnings([note])


class _NeighborDetector(_TableDetector):
    """The base of KNN and LOF: the neighbor search, and the arguments that select a distance.

    The search is exact, so `algorithm`, `leaf_size` and `radius` are ignored.
    """

    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    _host_class: Any
    """The PyOD class that this one adapts."""
    _uses_host_metric = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score each row against the other rows, and set the outlier threshold.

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
        self._uses_host_metric = self._is_host_metric_requested()
        if self._uses_host_metric:
            self._host_class.fit(self, self._validate_numeric_input(X), y)
            warn_host_fallback(f"metric={self.metric!r}", "PyOD")
            return self
        if self.p != 2 or self.metric_params:
            argument = "metric_params" if self.metric_params else f"p={self.p!r}"
            raise RowdistError(
                f"A learned distance takes no {argument}. Leave it out, or name the stock metric "
                "that it is for. A method's own options go to rowdist.fit."
            )
        if self.n_jobs == 0 or not isinstance(self.n_jobs, Integral | None):
            raise RowdistError(
                f"n_jobs must be a number of threads, or -1 for all, not {self.n_jobs!r}."
            )
        return super().fit(X, y)

    def decision_function(self, X: Any) -> FloatArray:
        """Score rows against the fitted rows.

        As in PyOD, a row that was in the fit counts as its own neighbor.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            Rows with the columns of the fit, which are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            Outlier scores on the scale of `decision_scores_`. Higher is more anomalous.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `X` lacks a column of the fit, or a column's type has changed.
        """
        if self._uses_host_metric:
            return np.asarray(
                self._host_class.decision_function(self, self._validate_numeric_input(X))
            )
        rows = self._encode_new_rows(X)
        with set_thread_limit(self.n_jobs):
            return self._score_neighbors(*self._index.find_neighbors(self._neighbor_count, rows))

    def _score_neighbors(self, distances: Float32Array, neighbors: IntArray) -> FloatArray:
        """Return the scores of rows from their neighbors. Both arrays are (rows, k)."""
        raise NotImplementedError

    def _get_requested_metric(self) -> Metric | str:
        return "e2dm" if self.metric == "minkowski" else self.metric

    def _is_host_metric_requested(self) -> bool:
        """Return whether `metric` selects a PyOD distance other than its default, Euclidean."""
        if self.metric == "minkowski":
            return self.p != 2 or bool(self.metric_params)
        if isinstance(self.metric, str):
            return self.metric in _HOST_METRIC_NAMES
        return callable(self.metric)

    def _validate_numeric_input(self, X: Any) -> Any:
        try:
            return check_array(X, accept_sparse=True)
        except (TypeError, ValueError) as error:
            raise RowdistError(
                f"metric={self.metric!r} needs an array of numbers with none missing "
                f"({get_first_line(error)}). Leave it out to learn a distance."
            ) from error

    def _fit_neighbors(self, rows: EncodedRows, k: int) -> tuple[Float32Array, IntArray]:
        """Build and store the index, and return each row's `k` nearest other rows."""
        validate_neighbor_count(k, len(rows), exclude_self=True)
        validate_distance_count(len(rows), k, "Lower n_neighbors.")
        if not isinstance(self.metric, Metric):  # a user's Metric is not modified
            self.metric_ = self.metric_.drop_typo_tolerance()
        self._index, self._neighbor_count = self.metric_.build_index(rows), k
        with set_thread_limit(self.n_jobs):
            return self._index.find_neighbors(k)


class KNN(_NeighborDetector, knn.KNN):  # type: ignore[misc]
    """PyOD's k-nearest-neighbors detector, on a learned distance.

    Parameters
    ----------
    contamination : float or PyThresh object, default 0.1
        The fraction of fitted rows to flag, in (0, 0.5]. Rows tied at the threshold are all flagged
        or all not.
    n_neighbors : int, default 5
        The number of neighbors.
    method : {"largest", "mean", "median"}, default "largest"
        How the distances to the neighbors are reduced to a score.
    radius, algorithm, leaf_size
        Ignored with a learned distance, because the search is exact.
    metric : Metric, str or callable, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`. A PyOD distance such
        as "cosine" runs the PyOD class, with a warning.
    p, metric_params
        Options of a PyOD distance. They are rejected with a learned one.
    n_jobs : int, optional
        The number of search threads. By default, all CPUs are used.

    Attributes
    ----------
    decision_scores_ : ndarray of shape (n_samples,)
        The outlier score of each fitted row, which is excluded from its own neighbors.
    labels_ : ndarray of shape (n_samples,)
        1 for an outlier, and 0 otherwise.
    threshold_ : float
        The score above which a row is an outlier.
    metric_ : Metric
        The metric in use.
    """

    _host_class = knn.KNN

    def __init__(
        self,
        contamination: float = 0.1,
        n_neighbors: int = 5,
        method: str = "largest",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Metric | str = "e2dm",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.contamination = contamination
        self.n_neighbors = n_neighbors
        self.method = method
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _fit_scores(self, X: Any) -> FloatArray:
        if self.method not in _KNN_METHODS:
            raise build_unknown_name_error("method", self.method, _KNN_METHODS, "KNN")
        distances, neighbors = self._fit_neighbors(self._fit_and_encode(X), self.n_neighbors)
        return self._score_neighbors(distances, neighbors)

    def _score_neighbors(self, distances: Float32Array, neighbors: IntArray) -> FloatArray:
        return np.ascontiguousarray(self._get_dist_by_method(distances.astype(float)))


class LOF(_NeighborDetector, lof.LOF):  # type: ignore[misc]
    """PyOD's local outlier factor (Breunig et al., 2000), on a learned distance.

    Unlike in PyOD, a row with more than `n_neighbors` duplicates has a finite density.

    Parameters
    ----------
    n_neighbors : int, default 20
        The number of neighbors. It is lowered, with a warning, if the table has too few rows.
    algorithm, leaf_size
        Ignored with a learned distance, because the search is exact.
    metric : Metric, str or callable, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`. A PyOD distance such
        as "cosine" runs the PyOD class, with a warning.
    p, metric_params
        Options of a PyOD distance. They are rejected with a learned one.
    contamination : float or PyThresh object, default 0.1
        The fraction of fitted rows to flag, in (0, 0.5]. Rows tied at the threshold are all flagged
        or all not.
    n_jobs : int, optional
        The number of search threads. By default, all CPUs are used.
    novelty : bool, default True
        Whether new rows may be scored.

    Attributes
    ----------
    decision_scores_ : ndarray of shape (n_samples,)
        The outlier score of each fitted row, which is excluded from its own neighbors.
    labels_ : ndarray of shape (n_samples,)
        1 for an outlier, and 0 otherwise.
    threshold_ : float
        The score above which a row is an outlier.
    metric_ : Metric
        The metric in use.
    """

    _host_class = lof.LOF

    def __init__(
        self,
        n_neighbors: int = 20,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Metric | str = "e2dm",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float = 0.1,
        n_jobs: int | None = None,
        novelty: bool = True,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.n_jobs = n_jobs
        self.novelty = novelty

    @property
    def n_neighbors_(self) -> int:
        """The number of neighbors in use: `n_neighbors`, or fewer on a small table."""
        return int(self.detector_.n_neighbors_) if self._uses_host_metric else self._neighbor_count

    def decision_function(self, X: Any) -> FloatArray:
        """Return the local outlier factor of rows relative to the fitted rows.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            Rows with the columns of the fit, which are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            Outlier scores on the scale of `decision_scores_`. Higher is more anomalous.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `novelty` is False, or `X` does not have the columns of the fit.
        """
        if not self.novelty:
            raise RowdistError(
                "With novelty=False, LOF scores only the rows of its fit. "
                "Read decision_scores_ and labels_, or pass novelty=True."
            )
        return super().decision_function(X)

    def _fit_scores(self, X: Any) -> FloatArray:
        validate_number("n_neighbors", self.n_neighbors, 1, is_integer=True)
        rows = self._fit_and_encode(X)
        k = min(self.n_neighbors, len(rows) - 1)
        distances, neighbors = self._fit_neighbors(rows, k)
        if k < self.n_neighbors:
            emit_warnings([f"With {len(rows):,} rows, n_neighbors is lowered to {k:,}."])
        self._k_distances_by_row = self._compute_k_distances(distances, neighbors)
        self._reachability_densities = 1 / self._compute_mean_reachability(distances, neighbors)
        return self._score_neighbors(distances, neighbors)

    def _compute_mean_reachability(
        self, distances: Float32Array, neighbors: IntArray
    ) -> FloatArray:
        """Return each row's mean reachability distance, the inverse of its local density."""
        return np.asarray(np.maximum(distances, self._k_distances_by_row[neighbors]).mean(axis=1))

    def _score_neighbors(self, distances: Float32Array, neighbors: IntArray) -> FloatArray:
        neighbor_densities = self._reachability_densities[neighbors].mean(axis=1)
        return np.asarray(
            neighbor_densities * self._compute_mean_reachability(distances, neighbors)
        )

    def _compute_k_distances(self, distances: Float32Array, neighbors: IntArray) -> FloatArray:
        """Return each row's k-distance, with a positive estimate wherever it would be 0.

        More than k duplicates of a row are treated as uniformly spread over their gap: the mean
        distance to the k nearest distinct rows. Their k-distance is gap * k / duplicate_count.
        """
        k = distances.shape[1]
        k_distances = distances[:, -1].astype(float)
        zero_indices = np.flatnonzero(k_distances == 0)
        if not len(zero_indices):
            return k_distances

        rows = self._index.reference
        row_indices = np.arange(len(k_distances))
        has_duplicate = distances[:, 0] == 0
        first_duplicates = np.where(
            has_duplicate, np.minimum(row_indices, neighbors[:, 0]), row_indices
        )
        distinct_rows = rows[np.unique(first_duplicates)]
        distinct_distances, _ = self.metric_.build_index(distinct_rows).find_neighbors(
            min(k + 1, len(distinct_rows)), rows[zero_indices]
        )
        nonzero_counts = np.count_nonzero(distinct_distances, axis=1)
        gaps = distinct_distances.sum(axis=1, dtype=float) / np.maximum(nonzero_counts, 1)
        duplicate_counts = np.bincount(first_duplicates)[first_duplicates[zero_indices]]
        k_distances[zero_indices] = np.where(gaps > 0, gaps, 1) * k / duplicate_counts
        return k_distances


class MultiScale(_TableDetector):
    """`rowdist.outliers` as a PyOD detector.

    It combines neighbor distances at several scales, so it has no `n_neighbors`.

    Parameters
    ----------
    contamination : float or PyThresh object, default 0.1
        The fraction of fitted rows to flag, in (0, 0.5]. Rows tied at the threshold are all flagged
        or all not.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.
    exact : bool, default False
        Whether to search exactly even on a large table.
    random_state : int, RandomState or None, default 0
        The random seed.

    Attributes
    ----------
    decision_scores_ : ndarray of shape (n_samples,)
        The outlier score of each fitted row, which is excluded from its own neighbors.
    labels_ : ndarray of shape (n_samples,)
        1 for an outlier, and 0 otherwise.
    threshold_ : float
        The score above which a row is an outlier.
    metric_ : Metric
        The metric in use.
    """

    def __init__(
        self,
        contamination: float = 0.1,
        *,
        metric: Metric | str = "e2dm",
        exact: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.contamination = contamination
        self.metric = metric
        self.exact = exact
        self.random_state = random_state

    def decision_function(self, X: Any) -> FloatArray:
        """Score new rows against the fitted rows.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            Rows with the columns of the fit, which are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            Outlier scores on the scale of `decision_scores_`. Higher is more anomalous.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `X` lacks a column of the fit, or a column's type has changed.
        """
        rows = self._encode_new_rows(X)
        return self._outliers.score(rows)

    def explain(self, rows: Any) -> pd.DataFrame:
        """Attribute the outlier scores of `rows` to columns, as `Outliers.explain` does.

        Parameters
        ----------
        rows : sequence of int, or table
            Indices of fitted rows, or new rows.

        Returns
        -------
        DataFrame
            Each column's contribution to each row's score.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If an index is out of range, or the table lacks a column of the fit.
        """
        check_is_fitted(self)
        return self._outliers.explain(rows)

    def _fit_scores(self, X: Any) -> FloatArray:
        source, seed = self._read_fit_source(X), to_seed(self.random_state)
        result = rowdist.outliers(source, metric=self.metric, seed=seed, exact=self.exact)
        # An empty Provenance holds no database connection, so the detector can be pickled.
        self._outliers = replace(result, provenance=Provenance())
        self.metric_ = result.metric
        return result.scores
