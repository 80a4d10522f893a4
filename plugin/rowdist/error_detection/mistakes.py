"""The public entry point of error detection, `mistakes`, and its result, `Mistakes`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rowdist import progress
from rowdist.distance.fitting import resolve_metric
from rowdist.distance.metric import Metric
from rowdist.error_detection.constraint_listing import build_constraint_frame
from rowdist.error_detection.error_model import (
    ErrorModel,
    FindingBatch,
    fit_error_model,
    is_missing_value,
)
from rowdist.formatting.summaries import Summary
from rowdist.formatting.values import format_count
from rowdist.results import (
    FittedResult,
    add_repeated_rows_column,
    build_identifier_columns,
    build_result_table,
)
from rowdist.sampling import sample_by_content, select_sampled_rows
from rowdist.validation.drift import DriftBaseline
from rowdist_sql.aggregation.engine import Engine, open_engine
from rowdist_sql.arrays import IntArray
from rowdist_sql.errors import validate_number
from rowdist_sql.features.encoded_rows import EncodedBatch, EncodedRows, concatenate_optional_tables
from rowdist_sql.readers.sources import Data

LIKELY_CONFIDENCE_THRESHOLD = 0.5  # the summary counts these cells as "more likely than not"


def mistakes(data: Data, metric: Metric | str | None = None, seed: int = 0) -> "Mistakes":
    """Find the cells that are likely erroneous, each with a suggested repair and its evidence.

    Parameters
    ----------
    data : path, data frame or Table
        The table to check: any source that `rowdist.fit` accepts. It is not modified.
    metric : Metric or str, optional
        A fitted metric, or the name of a method to fit on `data`. By default, the default method
        is fitted. The metric determines which columns are checked and how they are parsed; the
        counts always come from `data`. A column with a weight of 0 is not checked.
    seed : int, default 0
        The seed of the sample on which predictors are selected, for a table of more than 500,000
        rows. The counts always cover every row.

    Returns
    -------
    Mistakes
        The cells with a confidence of at least 0.05: wrong values, then missing ones, each part
        most confident first.

    Raises
    ------
    RowdistError
        If `data` cannot be read or lacks a column of `metric`, if `metric` is not a known method,
        or if `seed` is not a non-negative integer.
    """
    with open_engine(data) as engine:
        validate_number("seed", seed, 0, is_integer=True)
        model, batch, evidence = fit_error_model(resolve_metric(engine, metric), engine, seed)
        checked_batches: Iterable[tuple[EncodedBatch, FindingBatch]]
        if len(batch.rows) == engine.row_count:
            checked_batches = [(batch, model.find_errors(batch, evidence))]
        else:
            checked_batches = _iter_checked_batches(model, engine)
        drift_baseline = DriftBaseline.from_rows(model.metric, batch.rows)
        result, _ = _build_result(model, drift_baseline, engine, checked_batches, seed)
        return result


def _iter_checked_batches(
    model: ErrorModel, engine: Engine
) -> Iterator[tuple[EncodedBatch, FindingBatch]]:
    """Yield each batch with its findings. One scan reads both the cells and the row keys."""
    for batch in model.metric.encoder.scan_batches(
        engine, include_keys=True, include_raw_text=True
    ):
        yield batch, model.find_errors(batch)


def _build_result(
    model: ErrorModel,
    drift_baseline: DriftBaseline,
    engine: Engine,
    checked_batches: Iterable[tuple[EncodedBatch, FindingBatch]],
    seed: int = 0,
) -> tuple["Mistakes", EncodedRows]:
    """Return the merged findings of `checked_batches`, and a sample of their rows."""
    finding_batches = [model.find_format_violations(engine.table)]
    row_count = engine.row_count
    sample_indices = sample_by_content(model.metric, engine, seed)
    key_batches, sample_batches = [], []
    row_offset = 0
    for batch, (row_indices, findings) in checked_batches:
        key_batches.append(batch.keys)
        finding_batches.append(FindingBatch(row_offset + row_indices, findings))
        sample_batches.append(select_sampled_rows(batch.rows, row_offset, sample_indices))
        row_offset += len(batch.rows)
        progress.report_progress("Checking", row_offset / max(row_count, 1))
    row_indices, findings = FindingBatch.concatenate_batches(finding_batches).sort_by_priority()
    result = Mistakes(
        error_model=model,
        drift_baseline=drift_baseline,
        total=row_count,
        row_indices=row_indices,
        findings=findings,
        keys=concatenate_optional_tables(key_batches),
        notes=list(batch.notes),
        provenance=engine.table.provenance,
    )
    return result, EncodedRows.concatenate_rows(sample_batches)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mistakes(FittedResult):
    """The likely erroneous cells of a table, as `mistakes` returns them.

    Wrong values come first and missing values after them, each part most confident first.
    `to_frame` and `write` give one row per cell: the row's key (or `row`, its index from 0), then

    - `column`: the column's name.
    - `value`: the cell as text.
    - `suggestion`: the repair in the column's own format, or missing if there is no good one.
    - `confidence`: the estimated probability that the cell is erroneous, from 0.05 to 0.99.
    - `evidence`: a sentence stating counts of the fitted table, which one query can verify.
    - `check`: the type of the violated constraint, such as `range`, `spelling` or `missing`.

    Attributes
    ----------
    metric : Metric
        The metric that determines which columns are checked and how they are parsed.
    total : int
        The number of rows that were checked.
    notes : list of str
        Warnings about how the data was read and, after `apply`, about drift.
    row_indices : ndarray of shape (cell_count,)
        The row index of each reported cell.
    findings : pyarrow.Table
        The six columns above, aligned with `row_indices`.
    error_model : ErrorModel
        The fitted model, which `apply` uses and `save` stores.
    """

    error_model: ErrorModel
    total: int
    row_indices: IntArray
    findings: pa.Table

    @property
    def metric(self) -> Metric:
        """The metric that determines which columns are checked and how they are parsed."""
        return self.error_model.metric

    def apply(self, new_rows: Data) -> "Mistakes":
        """Check new rows against the counts of the fitted table, without refitting.

        Parameters
        ----------
        new_rows : path, data frame or Table
            The rows to check. They must have the columns that the metric uses.

        Returns
        -------
        Mistakes
            The findings in `new_rows`. Its `notes` report any drift from the fitted table.

        Raises
        ------
        RowdistError
            If `new_rows` cannot be read or lacks a column that the metric uses.
        """
        with open_engine(new_rows) as engine:
            checked_batches = _iter_checked_batches(self.error_model, engine)
            result, sample = _build_result(
                self.error_model, self.drift_baseline, engine, checked_batches
            )
        notes = result.notes + self.drift_baseline.report_drift(self.metric, sample)
        return self._inherit_fit(replace(result, notes=notes))

    def list_constraints(self) -> pd.DataFrame:
        """Return the rules that were learned from the fitted table.

        Returns
        -------
        pandas.DataFrame
            One row per constraint, with its `check`, the tuple of `columns` in which it can report
            a cell, a `description`, the number of fitted rows that obey it (`support`), and the
            number that do not (`violation_count`). A violation is a finding only if the evidence
            against the cell is strong enough. After `apply`, the counts remain those of the fit.
        """
        return build_constraint_frame(self.error_model)

    def group_top_findings(self, top: int) -> list[IntArray]:
        """Return the indices into `findings` of the first `top` groups of cells.

        The cells of a group have the same column, value, suggestion and evidence.
        """
        validate_number("The number of findings", top, 0, is_integer=True)
        frame = self.findings.select(["column", "value", "suggestion", "evidence"]).to_pandas()
        group_ids = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
        return [np.flatnonzero(group_ids == group_id) for group_id in pd.unique(group_ids)[:top]]

    def build_summary(self, top: int = 10) -> Summary:
        """Return the printed summary: a title, and one line for each of the `top` groups."""
        groups = self.group_top_findings(top)
        table = self._to_arrow().take(np.array([indices[0] for indices in groups], np.int64))
        frame = table.to_pandas().fillna({"value": "(missing)", "suggestion": ""})
        frame = frame.drop(columns="check")  # the evidence needs the width, and implies the check
        frame["confidence"] = frame["confidence"].round(2)
        frame = add_repeated_rows_column(frame, self.get_row_identifiers(), groups)

        is_missing = is_missing_value(self.findings)
        confidences = self.findings["confidence"].to_numpy()[~is_missing]
        cell_count, missing_count = len(confidences), np.count_nonzero(is_missing)
        title = f"{format_count(cell_count, 'cell')} in {format_count(self.total, 'row')}"
        title += " may be wrong"
        if cell_count:
            likely_count = np.count_nonzero(confidences >= LIKELY_CONFIDENCE_THRESHOLD)
            title += f", {likely_count:,} more likely than not"
        if missing_count:
            title += f"; {format_count(int(missing_count), 'value')} may be missing"
        return Summary(title, frame, self.notes)

    def get_row_identifiers(self) -> pa.Table:
        """Return the key, or else the row index, of each reported cell."""
        return pa.table(build_identifier_columns(self.keys, self.row_indices))

    def _to_arrow(self) -> pa.Table:
        columns = {name: self.findings[name] for name in self.findings.column_names}
        return build_result_table(build_identifier_columns(self.keys, self.row_indices), columns)
