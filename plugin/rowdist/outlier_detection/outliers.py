"""The public function `outliers` and its result, `Outliers`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rowdist import progress
from rowdist.distance.fitting import count_training_rows, resolve_metric
from rowdist.distance.metric import Metric
from rowdist.formatting.summaries import Summary
from rowdist.formatting.values import format_count, format_value
from rowdist.outlier_detection.approximate_scoring import ApproximateScoring
from rowdist.outlier_detection.explanations import Explainer, Explanation
from rowdist.outlier_detection.outlier_model import OutlierModel
from rowdist.outlier_detection.scoring_job import (
    RowPartition,
    ScoringJob,
    can_fit_in_memory,
    compute_exact_scores,
    validate_k,
)
from rowdist.outlier_detection.thresholds import compute_threshold, validate_flag_fraction
from rowdist.parallel.partitions import LocalPartitionedDataset
from rowdist.results import (
    FittedResult,
    add_repeated_rows_column,
    build_identifier_columns,
    build_result_table,
)
from rowdist.sampling import sample_by_content, select_sampled_rows
from rowdist.streaming import collect_all_rows, map_batches, scan_table
from rowdist.validation.drift import DriftBaseline
from rowdist_sql.aggregation.engine import Engine, open_engine
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.errors import RowdistError, emit_warnings, validate_number
from rowdist_sql.features.encoded_rows import EncodedRows, concatenate_optional_tables
from rowdist_sql.readers.sources import Data

# The highest-scoring rows that are written with reasons, whether or not they are flagged.
WRITTEN_REASON_COUNT = 5000
MAX_GROUPED_ROW_COUNT = 1000  # rows that are explained in order to group them by reason


def outliers(
    data: Data,
    k: int | None = None,
    *,
    metric: Metric | str | None = None,
    seed: int = 0,
    exact: bool = False,
    flag: float | None = None,
) -> "Outliers":
    """Score how anomalous each row is.

    The default score detects rows that are far from the others, at several scales, and rows with
    a cell that is improbable given the rest of the row.

    Parameters
    ----------
    data : DataFrame, path, database URL, connection or result of `rowdist.table`
        The table to score.
    k : int, optional
        If given, the score is the mean distance to the `k` nearest rows.
    metric : Metric or str, optional
        A fitted metric, or the name of the method to fit on `data`.
    seed : int, default 0
        The seed for sampling rows.
    exact : bool, default False
        Search exactly for every row's neighbors. By default, if that is expensive, only the
        highest scores come from an exact search and the others are estimates.
    flag : float, optional
        The fraction of the rows to flag, above 0 and at most 0.5. It sets a threshold, which
        also applies to new rows.

    Returns
    -------
    Outliers
        The scores, and the model that scores and explains other rows.

    Raises
    ------
    RowdistError
        If `data` cannot be read, has too few rows or lacks a column of `metric`, or if `k`,
        `metric` or `flag` is invalid.

    Warns
    -----
    RowdistWarning
        If scores are estimates, or ties leave far fewer rows flagged than `flag` requests.
    """
    if flag is not None:
        validate_flag_fraction(flag)
    with open_engine(data) as engine:
        validate_k(k, count_training_rows(engine, metric))
        job, keys, reader_notes = _read_job(resolve_metric(engine, metric), engine, k, seed)
    search_notes = []
    if exact or job.should_search_exactly():
        model, scores = compute_exact_scores(job)
    else:
        approximation = ApproximateScoring(job)
        model, scores = approximation.collect_results()
        search_notes.append(approximation.note)
    threshold, tie_notes = (None, []) if flag is None else compute_threshold(scores, flag)
    emit_warnings(search_notes + tie_notes)
    return Outliers(
        outlier_model=model,
        scores=scores,
        threshold=threshold,
        drift_baseline=DriftBaseline.from_rows(job.metric, job.sample),
        rows=None,
        keys=keys,
        notes=[*search_notes, *reader_notes, *tie_notes],
        provenance=engine.table.provenance,
    )


def _read_job(
    metric: Metric, engine: Engine, k: int | None, seed: int
) -> tuple[ScoringJob, pa.Table | None, Sequence[str]]:
    """Encode the table in one pass. Return the job, the rows' keys and the reader's notes."""
    sample_indices = sample_by_content(metric, engine, seed)
    batch_samples, batch_keys, batch_notes = [], [], []

    def iter_partitions() -> Iterator[RowPartition]:
        start = 0
        for batch in metric.encoder.scan_batches(engine, include_keys=True):
            stop = start + len(batch.rows)
            batch_samples.append(select_sampled_rows(batch.rows, start, sample_indices))
            batch_keys.append(batch.keys)
            batch_notes.append(batch.notes)
            progress.report_progress("Reading the rows", stop / engine.row_count)
            yield RowPartition(batch.rows, np.arange(start, stop))
            start = stop

    partitions = LocalPartitionedDataset.from_partitions(
        iter_partitions(), on_disk=not can_fit_in_memory(metric, engine.row_count)
    )
    sample = EncodedRows.concatenate_rows(batch_samples)
    job = ScoringJob(metric, engine.row_count, partitions, sample, k, seed)
    return job, concatenate_optional_tables(batch_keys), batch_notes[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outliers(FittedResult):
    """The outlier scores of a table, as returned by `rowdist.outliers`.

    Attributes
    ----------
    scores : ndarray of shape (row_count,)
        The scores, in table order. Higher is more anomalous.
    threshold : float or None
        The score above which a row is flagged, or None if `flag` was not given.
    flags : ndarray of bool, shape (row_count,)
        Whether each score exceeds `threshold`.
    metric : Metric
        The metric under which the rows are scored.
    notes : list of str
        Remarks on reading and scoring the table.
    """

    outlier_model: OutlierModel
    scores: FloatArray
    threshold: float | None
    rows: EncodedRows | None
    """The scored rows, for explanations. None if they are the model's reference rows."""
    stored_row_indices: IntArray | None = None
    """The ascending table indices of `rows`, if only the highest-scoring rows were saved."""

    @property
    def metric(self) -> Metric:
        """The metric under which the rows are scored."""
        return self.outlier_model.reference.metric

    @property
    def flags(self) -> BoolArray:
        """Whether each score exceeds `threshold`.

        Raises
        ------
        RowdistError
            If the result was fitted without `flag`.
        """
        if self.threshold is None:
            raise RowdistError("This result has no threshold. Fit it with flag=0.01, or --flag 1%.")
        return self.scores > self.threshold

    def score(self, new_rows: Data | EncodedRows) -> FloatArray:
        """Score new rows against the fitted table, on the same scale as `scores`.

        Parameters
        ----------
        new_rows : table
            Any source that `rowdist.outliers` accepts, with the fitted columns.

        Returns
        -------
        ndarray of shape (new_row_count,)

        Raises
        ------
        RowdistError
            If `new_rows` cannot be read or lacks a fitted column.
        """
        return map_batches(self.metric, new_rows, self.outlier_model.score_rows)

    def apply(self, new_rows: Data) -> "Outliers":
        """Score new rows as `score` does, and return a result that can be explained and written.

        Parameters
        ----------
        new_rows : table
            Any source that `rowdist.outliers` accepts, with the fitted columns.

        Returns
        -------
        Outliers
            The scores of `new_rows`, with the same model and threshold. Its notes report drift.

        Raises
        ------
        RowdistError
            If `new_rows` cannot be read or lacks a fitted column.
        """
        with open_engine(new_rows) as engine:
            scan = scan_table(
                self.metric, engine, self.outlier_model.score_rows, "Scoring", collect_all_rows
            )
        result = replace(
            self,
            scores=scan.values,
            rows=scan.rows,
            stored_row_indices=None,
            keys=scan.keys,
            notes=[*scan.notes, *self.drift_baseline.report_drift(self.metric, scan.rows)],
            provenance=engine.table.provenance,
        )
        return self._inherit_fit(result)

    def explain(self, rows: Data | None = None) -> pd.DataFrame:
        """Attribute the scores of rows to their columns.

        Parameters
        ----------
        rows : int, sequence of int, boolean mask or table, optional
            Positions in the scored table, or new rows. The default is the ten highest scores.

        Returns
        -------
        DataFrame
            One record per cell: `row`, `column`, `value`, `typical` (the value in similar rows)
            and `share`. A row's shares are in descending order and sum to 1.

        Raises
        ------
        RowdistError
            If a position is out of range or its row was not saved, or new rows cannot be read.
        """
        explanation, row_indices = self.build_explanation(rows)
        return explanation.to_frame(row_indices)

    def reasons(self, rows: Data | None = None) -> list[str]:
        """Describe in words the columns that contribute most to the scores of rows.

        Parameters
        ----------
        rows : int, sequence of int, boolean mask or table, optional
            Positions in the scored table, or new rows. The default is the ten highest scores.

        Returns
        -------
        list of str
            One text per row.

        Raises
        ------
        RowdistError
            If a position is out of range or its row was not saved, or new rows cannot be read.
        """
        explanation, row_indices = self.build_explanation(rows)
        descriptions = map(explanation.describe_row, range(len(row_indices)))
        return [". ".join(sentences.values()) or "no cell stands out" for sentences in descriptions]

    def build_explanation(self, rows: Data | None) -> tuple[Explanation, IntArray]:
        """Return the explanation of `rows`, and their indices in the scored or the new table."""
        rows = self.oddest(10) if rows is None else rows
        row_indices = _parse_row_indices(rows, len(self.scores), self.metric.names)
        if row_indices is not None:
            return self._explainer.explain_rows(self._select_rows(row_indices)), row_indices
        encoded_rows = self.metric.encoder.encode_rows(rows)
        return self._explainer.explain_rows(encoded_rows), np.arange(len(encoded_rows))

    def oddest(self, n: int = 10) -> IntArray:
        """Return the positions of the rows with the highest scores.

        Parameters
        ----------
        n : int, default 10
            The maximum number of rows.

        Returns
        -------
        ndarray of int
            Positions by descending score. Tied rows are in table order.

        Raises
        ------
        RowdistError
            If `n` is not a non-negative integer.
        """
        validate_number("The number of rows", n, 0, is_integer=True)
        n = min(n, len(self.scores))
        min_score = np.partition(self.scores, -n)[-n] if n else np.inf
        row_indices = np.flatnonzero(self.scores >= min_score)
        return row_indices[np.argsort(-self.scores[row_indices], kind="stable")][:n]

    def group_top_findings(self, top: int) -> list[IntArray]:
        """Group the highest-scoring rows by reason. Return the first `top` groups' row indices."""
        row_count = 2 * top
        max_row_count = min(len(self.scores), MAX_GROUPED_ROW_COUNT)
        while True:
            row_indices = self.oddest(row_count)
            if not len(row_indices) or not self._has_rows(row_indices):
                return list(row_indices[:top, None])  # without reasons, each row is its own group
            group_ids = self.build_explanation(row_indices)[0].group_by_reason()
            if group_ids.max() >= top or len(row_indices) >= max_row_count:
                # Truncate at the first row of the first surplus group.
                is_included = np.maximum.accumulate(group_ids) < top
                row_indices, group_ids = row_indices[is_included], group_ids[is_included]
                return [row_indices[group_ids == i] for i in np.unique(group_ids)]
            row_count = min(4 * row_count, MAX_GROUPED_ROW_COUNT)

    def build_summary(self, top: int = 10) -> Summary:
        """Return the printed summary, with one line for each of the first `top` groups."""
        groups = self.group_top_findings(top)
        row_indices = np.array([group[0] for group in groups], np.int64)
        columns: dict[str, Any] = {"score": self.scores[row_indices]}
        if self._has_rows(row_indices):
            columns["reason"] = self.reasons(row_indices)
        scale = "a usual row scores about 0"
        if not self.outlier_model.ensemble:
            scale = f"mean distance to the {self.outlier_model.reference.k} nearest"
        title = f"The {sum(map(len, groups)):,} oddest of {len(self.scores):,} rows ({scale})"
        identifiers = build_identifier_columns(self.keys, row_indices)
        frame = build_result_table(identifiers, columns).to_pandas()
        notes = self.notes
        if self.threshold is not None and len(self.scores):
            flagged = f"{format_count(int(self.flags.sum()), 'row')} ({self.flags.mean():.1%})"
            notes = [f"Flagged: {flagged}, above {format_value(self.threshold)}.", *notes]
        frame = add_repeated_rows_column(frame, self.get_row_identifiers(), groups)
        return Summary(title, frame, notes)

    def get_row_identifiers(self) -> pa.Table:
        """Return each row's key or, without a key, its position."""
        return pa.table(build_identifier_columns(self.keys, np.arange(len(self.scores))))

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.outlier_model)

    def _has_rows(self, row_indices: IntArray) -> bool:
        if self.stored_row_indices is None:
            return True
        return bool(np.isin(row_indices, self.stored_row_indices).all())

    def _select_rows(self, row_indices: IntArray) -> EncodedRows:
        if not self._has_rows(row_indices):
            raise RowdistError(
                "This result was saved without its rows, or with only the highest-scoring ones. "
                "Pass a table of the rows as rows=, instead of their positions."
            )
        if self.rows is None:
            return self.outlier_model.reference.select_by_row_index(row_indices)
        if self.stored_row_indices is None:
            return self.rows[row_indices]
        return self.rows[np.searchsorted(self.stored_row_indices, row_indices)]

    def _prepare_for_saving(self) -> "Outliers":
        """Return the result with `rows` reduced to those that are written with reasons."""
        if self.rows is None or self.stored_row_indices is not None:
            return self
        row_indices = np.sort(self._select_explained_rows())
        stored_rows = self.rows[row_indices].drop_unused_unseen()
        return replace(self, rows=stored_rows, stored_row_indices=row_indices)

    def __getstate__(self) -> dict[str, Any]:
        result = self._prepare_for_saving()
        return {field.name: getattr(result, field.name) for field in fields(self)}

    def _select_explained_rows(self) -> IntArray:
        """Return the indices of the rows that are saved, and written with reasons."""
        flagged_count = 0 if self.threshold is None else int(self.flags.sum())
        row_indices = self.oddest(max(WRITTEN_REASON_COUNT, flagged_count))
        if self.threshold is not None:  # most rows of a small batch are typical and need no reason
            row_indices = row_indices[self.scores[row_indices] > min(self.threshold, 0)]
        return row_indices

    def _to_arrow(self, **extra_columns: pa.Array) -> pa.Table:
        flag_columns = {} if self.threshold is None else {"flag": self.flags}
        columns = {"score": self.scores, **flag_columns, **extra_columns}
        identifiers = build_identifier_columns(self.keys, np.arange(len(self.scores)))
        return build_result_table(identifiers, columns)

    def _build_output_table(self) -> pa.Table:
        row_indices = self._select_explained_rows()
        if not self._has_rows(row_indices):
            row_indices = row_indices[:0]
        reasons = []
        for start in range(0, len(row_indices), WRITTEN_REASON_COUNT):
            reasons += self.reasons(row_indices[start : start + WRITTEN_REASON_COUNT])
        reason_indices = np.full(len(self.scores), -1, np.int32)  # -1: the row has no reason
        reason_indices[row_indices] = np.arange(len(row_indices))
        nullable_indices = pa.array(reason_indices, mask=reason_indices < 0)
        return self._to_arrow(reason=pa.array(reasons, pa.string()).take(nullable_indices))


def _parse_row_indices(rows: Any, row_count: int, column_names: list[str]) -> IntArray | None:
    """Return `rows` as indices into a table of `row_count` rows, or None if it is a table."""
    if isinstance(rows, pd.Series):  # may be a single row, even if all its values are integers
        if rows.index.inferred_type == "string" or set(column_names) <= set(map(str, rows.index)):
            return None
    elif not isinstance(rows, int | np.integer | range | list | tuple | np.ndarray | pd.Index):
        return None
    items = np.atleast_1d(np.asarray(rows, object))
    if items.ndim > 1 or any(isinstance(item, dict) for item in items[:1]):
        return None
    indices = np.array(items.tolist())
    if indices.dtype == bool and len(indices) == row_count:
        return np.flatnonzero(indices)
    if len(indices) and (
        indices.dtype.kind != "i" or indices.min() < 0 or indices.max() >= row_count
    ):
        raise RowdistError(
            f"rows must be positions from 0 to {row_count - 1:,}, or a table of rows."
        )
    return indices.astype(np.int64)
