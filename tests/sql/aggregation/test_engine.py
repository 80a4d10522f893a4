"""The DuckDB engine gives one result for every source, and leaves the source unchanged."""

import subprocess
import sys

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import rowdist
from rowdist_sql.aggregation import engine


@pytest.mark.slow
def test_every_source_type_gives_the_same_distances(orders, tmp_path):
    orders.to_parquet(tmp_path / "orders [1].parquet")
    with duckdb.connect(tmp_path / "shop.duckdb") as stored:
        stored.execute("CREATE TABLE orders AS FROM orders; CREATE VIEW seen AS FROM orders")
    connection = duckdb.connect()
    connection.execute("CREATE TEMP TABLE temporary_orders AS FROM orders")
    expected = rowdist.fit(orders).pairwise(orders)
    text_columns = ["product", "channel", "payment"]
    for source in [
        tmp_path / "orders [1].parquet",
        rowdist.table(tmp_path / "shop.duckdb", "orders"),
        rowdist.table(f"duckdb:///{tmp_path}/shop.duckdb", "main.seen"),
        rowdist.table(tmp_path / "shop.duckdb", query="FROM orders"),
        connection,
        connection.table("temporary_orders"),
        pl.from_pandas(orders),
        pl.from_pandas(orders).with_columns(
            pl.col("region").cast(pl.Enum(orders.region.unique().tolist()))
        ),
        pa.Table.from_pandas(orders),
        *(
            orders.astype(dict.fromkeys(text_columns, dtype))
            for dtype in (object, "string", "category")
        ),
        orders.astype({"items": float}),
        orders[orders.columns[::-1]],
    ]:
        np.testing.assert_array_equal(rowdist.fit(source).pairwise(source), expected)


@pytest.mark.slow
def test_user_connection_keeps_its_settings_and_tables(orders):
    connection = duckdb.connect()
    connection.execute("SET preserve_insertion_order = false; CREATE TABLE t AS FROM orders")
    state = "SELECT name, value FROM duckdb_settings() UNION SELECT sql, '' FROM duckdb_tables()"
    before = set(connection.sql(state).fetchall())
    rowdist.outliers(connection)
    assert set(connection.sql(state).fetchall()) == before


def test_duckdb_file_is_unlocked_between_jobs_and_shared_with_open_connection(orders, tmp_path):
    path = tmp_path / "shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE t AS FROM orders")
        source = rowdist.table(path)
        assert rowdist.fit(source).row_count == len(orders)
    with duckdb.connect(path) as connection:
        connection.execute("DELETE FROM t WHERE items > 3")
    assert rowdist.fit(source).row_count == (orders["items"] <= 3).sum()


@pytest.mark.slow
def test_duckdb_progress_bar_is_disabled():
    script = """
import rowdist
from rowdist_sql.aggregation import engine
with rowdist.table({"a": [1]}).open_snapshot() as table, table.open_connection() as connection:
    print(connection.sql("SELECT current_setting('enable_progress_bar')").fetchall())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[(False,)]\n"


@pytest.mark.parametrize("max_unnested_row_count", [0, 1000])
def test_value_counts_of_a_stored_table_ignore_collations(monkeypatch, max_unnested_row_count):
    monkeypatch.setattr(engine, "MAX_UNNESTED_ROW_COUNT", max_unnested_row_count)
    connection = duckdb.connect()
    connection.execute(
        "SET default_collation = 'noaccent';"
        "CREATE TABLE t (name VARCHAR COLLATE NOCASE, size INTEGER, city VARCHAR);"
        "INSERT INTO t VALUES ('a', 1, 'é'), ('A', 1, 'e'), ('a', NULL, 'e'), (NULL, 2, 'e')"
    )
    names = ["name", "size", "city"]
    with engine.open_engine(connection) as duckdb_engine:
        cells = [duckdb_engine.table.get_field(name).text_sql for name in names]
        value_counts = duckdb_engine.count_values(names, cells, lambda *_: True)
    assert [dict(zip(*value_counts[i].to_pydict().values(), strict=True)) for i in range(3)] == [
        {"a": 2, "A": 1, None: 1},
        {"1": 2, "2": 1, None: 1},
        {"é": 1, "e": 3},
    ]
