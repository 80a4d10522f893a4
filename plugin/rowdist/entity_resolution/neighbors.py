"""`rowdist.neighbors`: each row's nearest neighbors, and the likeliest duplicate pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rowdist.distance.fitting import count_training_rows, resolve_metric
from rowdist.distance.metric import Metric, validate_distance_count, validate_neighbor_count
from rowdist.entity_resolution.match_weights import compute_match_weights
from rowdist.formatting.summaries import Summary
from rowdist.formatting.values import format_distinct_pair, format_value
from rowdist.results import Result, build_identifier_columns, build_result_table
from rowdist.sampling import read_batch
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.aggregation.sampling import draw_rows
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import validate_number
from rowdist_sql.features import TextFeature
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.readers.sources import Data
from rowdist_sql.schema.keys import find_row_index

DEFAULT_NEIGHBOR_COUNT = 5
MAX_LISTED_DIFFERENCE_COUNT = 4
# The number of nearest pairs that get a match weight. It is higher with text, which can give a
# high weight at a large distance, and whose neighbor search dominates the run time anyway.
CANDIDATE_PAIR_COUNT, TEXT_CANDIDATE_PAIR_COUNT = 5000, 100_000
CANDIDATES_PER_RESULT = 10  # added for each pair requested
# A column's typical distance is this quantile over all pairs of a sample of rows.
TYPICAL_DISTANCE_QUANTILE, DISTANCE_SAMPLE_SIZE = 0.75, 32


def neighbors(
    data: Data, k: int | None = None, *, of: Any = None, metric: Metric | str | None = None
) -> "Neighbors":
    """Find the exact k nearest neighbors of every row, or of one row.

    Parameters
    ----------
    data : DataFrame, path or table
        The rows to search. Use `rowdist.table` for a database table or query, or to name a key.
    k : int, optional
        The number of neighbors per row, not counting the row itself. By default 5, or all other
        rows if there are fewer.
    of : scalar or tuple, optional
        The key of the only row to query, as a tuple if the key has several columns. If the table
        has no key, the zero-based row number. By default every row is queried.
    metric : Metric or str, optional
        A fitted metric, or the name of the method to fit on `data`. By default, that of `fit`.

    Returns
    -------
    Neighbors
        The neighbors and their distances. Its `closest` method ranks the pairs as duplicates.

    Raises
    ------
    RowdistError
        If `data` cannot be read or has too few rows, if `k` is not an integer from 1 to the number
        of other rows, if the result would be too large, or if no row matches `of`.
    """
    with open_engine(data) as engine:
        row_count = count_training_rows(engine, metric)
        if k is None:
            k = max(1, min(DEFAULT_NEIGHBOR_COUNT, row_count - 1))
        validate_neighbor_count(k, row_count, exclude_self=True)
        if of is None:
            query_indices = np.arange(row_count)
        else:
            query_indices = np.array([find_row_index(engine.table, of)])
        validate_distance_count(len(query_indices), k, "Lower k.")
        metric = resolve_metric(engine, metric)
        rows, keys, notes, _ = read_batch(metric, engine)
    index = metric.build_index(rows)
    distances, indices = index.find_neighbors(
        k, query_indices=None if of is None else query_indices
    )
    return Neighbors(
        metric=metric,
        rows=rows,
        query_indices=query_indices,
        distances=distances,
        indices=indices,
        first_duplicate_indices=index.first_duplicate_indices,
        keys=keys,
        notes=list(notes),
        provenance=engine.table.provenance,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Neighbors(Result):
    """The result of `rowdist.neighbors`.

    `to_frame` and `write` give one row per query and neighbor: the query's key, the neighbor's key
    with the prefix `neighbor_`, `rank` (from 1) and `distance`.

    Attributes
    ----------
    metric : Metric
        The distance that was used.
    rows : EncodedRows
        All rows of the table, encoded.
    query_indices : ndarray of shape (query_count,)
        The indices of the queried rows.
    distances : ndarray of shape (query_count, k)
        The distance to each neighbor, in ascending order.
    indices : ndarray of shape (query_count, k)
        The row index of each neighbor.
    first_duplicate_indices : ndarray of shape (row_count,)
        For each row, the index of the first row that equals it in the metric's columns.
    keys : pyarrow.Table or None
        Each row's key, or None if the table has no key.
    notes : list of str
        The warnings about how the table was read.
    """

    metric: Metric
    rows: EncodedRows
    query_indices: IntArray
    distances: FloatArray
    indices: IntArray
    first_duplicate_indices: IntArray

    def closest(self, n: int = 10) -> pd.DataFrame:
        """Return the pairs of neighbors that are likeliest to be the same entity.

        Agreement on a rare value counts most, and missing cells do not count. A group of equal
        rows is listed once, and its first row represents it in other pairs.

        Parameters
        ----------
        n : int, default 10
            The maximum number of pairs.

        Returns
        -------
        pandas.DataFrame
            One row per pair, by descending `evidence`. The columns are both keys, `distance`,
            `differences` (the columns that differ most), `evidence` (the match weight, in log
            odds) and `copies` (the size of the group if the rows are equal, or else 0).

        Raises
        ------
        RowdistError
            If `n` is not a non-negative integer.
        """
        validate_number("The number of pairs", n, 0, is_integer=True)
        has_text = any(isinstance(feature, TextFeature) for feature in self.metric.encoder.features)
        base_count = TEXT_CANDIDATE_PAIR_COUNT if has_text else CANDIDATE_PAIR_COUNT
        a, b, distances = self._select_candidate_pairs(base_count + CANDIDATES_PER_RESULT * n)
        match_weights = compute_match_weights(self.metric, self.rows, a, b)
        selected = np.lexsort((distances, -match_weights))[:n]
        a, b, groups = a[selected], b[selected], self.first_duplicate_indices
        cells = self.rows.cells[np.c_[a, b]]
        column_distances = self.metric.compute_column_distances(
            cells[:, 0], cells[:, 1], self.rows.unseen
        )
        results = {
            "distance": distances[selected],
            "differences": list(map(self._describe_differences, cells, column_distances)),
            "evidence": match_weights[selected],
            "copies": np.where(groups[a] == groups[b], np.bincount(groups)[groups[a]], 0),
        }
        return self._build_pair_table(a, b, results).to_pandas()

    def build_summary(self, top: int = 10) -> Summary:
        """Summarize the `top` closest pairs or, for a single query, all of its neighbors."""
        if len(self.query_indices) > 1:
            pairs = self.closest(top)
            title = f"The {len(pairs):,} closest pairs among {len(self.rows):,} rows"
            return Summary(title, pairs)
        pairs = self.closest(self.indices.size)
        # The leading columns hold the query's key in every row, so they move to the title.
        key_names = list(build_identifier_columns(self.keys, self.query_indices))
        query_label = ", ".join(
            f"{format_value(name)} {format_value(pairs.iloc[0, i])}"
            for i, name in enumerate(key_names)
        )
        return Summary(f"The rows most like {query_label}", pairs.iloc[:, len(key_names) :])

    def _select_candidate_pairs(self, max_count: int) -> tuple[IntArray, IntArray, FloatArray]:
        """Return both row indices and the distance of up to `max_count` nearest, distinct pairs."""
        groups, queries = self.first_duplicate_indices, np.arange(len(self.query_indices))
        if len(queries) > 1:  # every row was queried, so keep the first of each group of equal rows
            queries = queries[groups == queries]
        a, b = self.query_indices[queries], self.indices[queries]
        distances = self.distances[queries]
        selected = np.arange(b.size)
        if b.size > max_count:
            # Penalize shared missingness, or mostly empty rows would displace the other pairs.
            penalties = _compute_missing_penalties(self.metric, self.rows)
            penalized = (distances + np.minimum(penalties[a, None], penalties[b])).ravel()
            selected = np.sort(np.argpartition(penalized, max_count)[:max_count])
        a = a[selected // b.shape[1]]
        b, distances = b.ravel()[selected], distances.ravel()[selected]
        low, high = np.sort([groups[a], groups[b]], axis=0)
        _, first_indices = np.unique(low * len(groups) + high, return_index=True)
        distinct = np.sort(first_indices)
        return a[distinct], b[distinct], distances[distinct]

    def _describe_differences(self, pair: FloatArray, column_distances: FloatArray) -> str:
        """Describe the columns in which two encoded rows differ, by descending distance."""
        order = np.argsort(-column_distances, kind="stable")
        differing = order[: np.count_nonzero(column_distances)]
        phrases = []
        for j in differing[:MAX_LISTED_DIFFERENCE_COUNT]:
            values = [self.metric.encoder.decode_value(j, row, self.rows.unseen) for row in pair]
            texts = format_distinct_pair(*values)
            phrases.append(f"{format_value(self.metric.names[j])} {' vs '.join(texts)}")
        if len(differing) > MAX_LISTED_DIFFERENCE_COUNT:
            phrases.append(f"and {len(differing) - MAX_LISTED_DIFFERENCE_COUNT} more")
        return "; ".join(phrases) or "none"

    def _get_covered_keys(self) -> pa.Table | None:
        return None if self.keys is None else self.keys.take(self.query_indices)

    def _build_pair_table(self, a: IntArray, b: IntArray, results: dict[str, Any]) -> pa.Table:
        return build_result_table(
            build_identifier_columns(self.keys, a),
            build_identifier_columns(self.keys, b, "neighbor_") | results,
        )

    def _to_arrow(self) -> pa.Table:
        k = self.indices.shape[1]
        results = {
            "rank": np.tile(np.arange(1, k + 1), len(self.query_indices)),
            "distance": self.distances.ravel(),
        }
        a, b = np.repeat(self.query_indices, k), self.indices.ravel()
        return self._build_pair_table(a, b, results)


def _compute_missing_penalties(metric: Metric, rows: EncodedRows) -> FloatArray:
    """Return, for each row, the sum of the typical distances of its missing columns."""
    sample = draw_rows(rows, metric.encoder.features, DISTANCE_SAMPLE_SIZE).cells
    column_distances = metric.compute_column_distances(sample[:, None], sample, rows.unseen)
    typical_distances = np.quantile(column_distances, TYPICAL_DISTANCE_QUANTILE, axis=(0, 1))
    penalties = np.zeros(len(rows), np.float32)
    for i, distance in zip(metric.encoder.primary_indices, typical_distances, strict=True):
        penalties[metric.encoder.features[i].is_missing(rows.cells[:, i])] += distance
    return penalties
