"""Row counts of arbitrarily many integer keys, summed by DuckDB in bounded memory."""

from collections.abc import Iterable

import pyarrow as pa

from rowdist_sql.connections.duckdb_connections import (
    convert_duckdb_errors,
    open_scratch_connection,
)
from rowdist_sql.queries import render_query

# Partial counts are summed once they have this many rows more than twice the previous sum.
MAX_PENDING_ROW_COUNT = 1 << 23


def merge_key_counts(partial_counts: Iterable[pa.Table]) -> pa.Table:
    """Sum tables with the columns (key, rows), each with unique keys. The result is unordered."""
    pending: list[pa.Table] = []
    for counts in partial_counts:
        pending.append(counts)
        if sum(map(len, pending)) > 2 * len(pending[0]) + MAX_PENDING_ROW_COUNT:
            pending = [_sum_by_key(pending)]
    return pending[0] if len(pending) == 1 else _sum_by_key(pending)


def _sum_by_key(partial_counts: list[pa.Table]) -> pa.Table:
    with convert_duckdb_errors("the counts"), open_scratch_connection() as connection:
        connection.register("parts", pa.concat_tables(partial_counts))
        return connection.sql(render_query("merge_key_counts")).to_arrow_table()
