"""Conversion of scikit-learn style arguments, which every host estimator takes, to rowdist's."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted

from rowdist.distance.fitting import resolve_metric
from rowdist.distance.metric import Metric
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.errors import RowdistError, emit_warnings
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.readers.sources import table
from rowdist_sql.schema.table import Source


class TableInputMixin:
    """Lets an estimator's X be anything that `rowdist.table` accepts. It stores no Source."""

    metric: Metric | str
    metric_: Metric

    def _read_fit_source(self, X: Any) -> Source:
        """Return `X` as a Source, and set `n_features_in_` and `feature_names_in_`."""
        source = _to_source(X)
        self.n_features_in_ = len(source.provenance.columns)
        self.feature_names_in_ = np.array(list(source.provenance.columns), object)
        if _is_array(X):
            del self.feature_names_in_
        return source

    def _get_requested_metric(self) -> Metric | str:
        return self.metric

    def _fit_and_encode(self, X: Any) -> EncodedRows:
        """Set `metric_`, and return the encoded rows of `X`."""
        with open_engine(self._read_fit_source(X)) as engine:
            self.metric_ = resolve_metric(engine, self._get_requested_metric())
            rows = self.metric_.encoder.encode_rows(engine.table)
        if not len(rows):
            raise RowdistError("There are no rows to fit. Check the table or the query's filter.")
        return rows

    def _encode_new_rows(self, X: Any) -> EncodedRows:
        """Encode `X`. An array's columns are named by position, so its width must be the fit's."""
        check_is_fitted(self, "metric_")
        source = _to_source(X)
        column_count = len(source.provenance.columns)
        if _is_array(X) and column_count != self.n_features_in_:
            raise RowdistError(
                f"X has {column_count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns as to fit."
            )
        return self.metric_.encoder.encode_rows(source)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def to_seed(random_state: Any) -> int:
    """Return an integer seed for scikit-learn's `random_state` argument."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def warn_host_fallback(argument: str, host: str) -> None:
    """Warn that `argument` selects a distance of `host`, so that no distance is learned."""
    emit_warnings([f"With {argument} this is stock {host}. Leave that out to learn a distance."])


def _is_array(X: Any) -> bool:
    """Return whether `X` is array-like, as opposed to a table with column names or a path."""
    if isinstance(X, list | tuple):
        return not (X and isinstance(X[0], Mapping))
    has_column_names = (
        hasattr(X, "columns") or hasattr(X, "keys") or hasattr(X, "__arrow_c_stream__")
    )
    return sparse.issparse(X) or (hasattr(X, "__array__") and not has_column_names)


def _to_source(X: Any) -> Source:
    if sparse.issparse(X):
        raise RowdistError("A sparse matrix is not a table. Pass the columns that it came from.")
    if not _is_array(X):
        return table(X)
    # Without dtype=object, NumPy converts the numbers of a list that also has text to strings.
    cells = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if cells.dtype.names:
        return table(cells)
    if cells.ndim != 2:
        raise RowdistError(f"X has shape {cells.shape}. Reshape your data to rows by columns.")
    try:
        check_array(cells[:1], dtype=None, ensure_all_finite=False)
    except ValueError as error:
        raise RowdistError(str(error).partition("\n")[0]) from error
    return table(cells)
