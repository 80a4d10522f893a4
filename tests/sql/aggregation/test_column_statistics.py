"""Samples, ranges and cached columns equal the results of querying the whole table."""

import numpy as np
import pyarrow as pa
import pytest

import rowdist
from rowdist_sql.aggregation import statistics
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.arrays import sort_hash_indices
from rowdist_sql.schema.table import Table, build_select_list

EDGE_CASE_TABLE = pa.table(
    {
        "none": pa.nulls(6, pa.float64()),
        "floats": [1.5, float("nan"), None, float("inf"), -0.0, -float("inf")],
        "infinite": [float("inf")] * 6,
        "singles": pa.array([0.1, 2, None, float("nan"), 1e30, -7], pa.float32()),
        "huge": pa.array([2**64 - 1, 2**53 + 1, 0, None, 7, 7], pa.uint64()),
        "tiny": pa.array([-128, 127, 0, None, 7, 7], pa.int8()),
        "text": ["a", "A", None, "", " a\0", "é"],
        "viewed": pa.array(["a", "longer than twelve", None, "", "b", "b"], pa.string_view()),
        "coded": pa.array(["a", "b", None, "", "b", "b"]).dictionary_encode(),
    }
)


@pytest.mark.slow
def test_fit_reads_only_a_sample_and_query_count_is_independent_of_max_iter(orders, monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLE_ROW_COUNT", 100)
    monkeypatch.setattr("rowdist_sql.schema.table.MAX_SMALL_TABLE_ROW_COUNT", 100)
    monkeypatch.delattr(Table, "iter_batches")
    connection_uses, open_connection = [], Table.open_connection
    monkeypatch.setattr(
        Table, "open_connection", lambda self: connection_uses.append(1) or open_connection(self)
    )
    rowdist.fit(orders, max_iter=1)
    single_round_count = len(connection_uses)
    rowdist.fit(orders, max_iter=30)
    assert len(connection_uses) == 2 * single_round_count


@pytest.mark.parametrize("bits", [3, 12, 63])
@pytest.mark.parametrize("row_count", [0, 1, 1024, 5000])
def test_sort_hash_indices_equals_stable_argsort(row_count, bits):
    hashes = np.random.default_rng(0).integers(0, 2**bits - 1, row_count)
    for typed_hashes in (hashes, hashes.astype(np.uint64) * 2):
        np.testing.assert_array_equal(
            sort_hash_indices(typed_hashes), np.argsort(typed_hashes, kind="stable")
        )


def test_ranges_from_sample_equal_ranges_from_query(monkeypatch):
    with open_engine(EDGE_CASE_TABLE) as engine:
        fields = [
            (name, field) for name, field in engine.table.fields.items() if field.type == "number"
        ]
        sample_ranges = statistics.ColumnStatistics(engine, []).compute_ranges(fields)
        monkeypatch.setattr(statistics, "SAMPLE_ROW_COUNT", 0)
        assert sample_ranges == statistics.ColumnStatistics(engine, []).compute_ranges(fields)


def test_cached_arrow_columns_equal_query_results(monkeypatch):
    monkeypatch.setattr("rowdist_sql.schema.table.BATCH_ROW_COUNT", 4)
    with open_engine(pa.concat_tables([EDGE_CASE_TABLE, EDGE_CASE_TABLE[1:]])) as engine:
        rows = engine.table
    cached_expressions = [
        field.number_sql if field.type == "number" else field.text_sql
        for field in rows.fields.values()
    ]
    assert all(rows.store.get_cached_column(cell) is not None for cell in cached_expressions)
    for cells in (
        cached_expressions,
        [*cached_expressions[:3], f"1 + {cached_expressions[5]}", *cached_expressions[3:]],
    ):
        expected = rows.run_query(f"SELECT {build_select_list(cells)} FROM {rows.relation}")
        streamed = zip(*rows.iter_batches(cells), strict=True)
        assert rows.select_expressions(cells).to_pydict() == expected.to_pydict()
        assert rows.select_expressions(cells, 2).to_pydict() == expected[:2].to_pydict()
        assert [pa.concat_arrays(c).to_pylist() for c in streamed] == [
            c.to_pylist() for c in expected
        ]
