"""The caller's locks, transactions and settings are preserved, and do not affect results."""

import csv
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import oracle

import rowdist
from rowdist import RowdistError
from rowdist_sql.connections.drivers import quote_qualified_name
from support.servers import SERVERS, Database, get_server_url, select_databases


def run_subprocess(code):
    """Run Python `code` in another process, and return its exit status."""
    return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode


def access_file_through_every_call(path, result):
    """Make every call that reads the first bytes of `path` to detect its format."""
    rowdist.outliers(rowdist.table(path, "orders"))
    for invalid_call in (
        rowdist.load,
        result.save,
        result.write,
        partial(rowdist.report, {"a": [1]}),
    ):
        with suppress(RowdistError):
            invalid_call(path)
    result.write(path, "scores")


@pytest.mark.slow
def test_open_duckdb_file_stays_locked(orders, tmp_path):
    with duckdb.connect(path := tmp_path / "shop.duckdb") as database:
        database.from_df(orders).create("orders")
        access_file_through_every_call(path, rowdist.outliers(orders))
        assert run_subprocess(f"import duckdb; duckdb.connect('{path}')")


@pytest.mark.slow
def test_attached_duckdb_file_stays_locked(orders, tmp_path):
    with duckdb.connect() as database:
        database.execute(f"ATTACH '{(path := tmp_path / 'shop.duckdb')}'")
        for open_file in (
            rowdist.table,
            lambda path: rowdist.outliers(orders).write(path, "scores"),
        ):
            with pytest.raises(RowdistError, match="pass it to rowdist in place of the path"):
                open_file(path)
            assert run_subprocess(f"import duckdb; duckdb.connect('{path}')")


@pytest.mark.slow
def test_sqlite_wal_file_loses_no_rows_of_another_process(orders, tmp_path):
    path = tmp_path / "shop.sqlite"
    insert = "INSERT INTO orders (order_id) VALUES (1)"
    code = f"import sqlite3; c = sqlite3.connect('{path}'); c.executescript('{insert}'); c.close()"
    with closing(sqlite3.connect(path, isolation_level=None)) as user_connection:
        user_connection.execute("PRAGMA journal_mode = WAL")
        orders.to_sql("orders", user_connection)
        access_file_through_every_call(path, rowdist.outliers(orders))
        for _ in range(2):
            assert not run_subprocess(code)
            assert Path(f"{path}-wal").exists()  # the last connection to close would remove it
            user_connection.execute(insert)
    assert len(rowdist.table(path, "orders")) == len(orders) + 4


@pytest.mark.parametrize(
    "setting",
    [
        "SET default_order = 'desc'; SET default_null_order = 'nulls_first'",
        "SET default_collation = 'nocase'; SET integer_division = true",
        "SET arrow_lossless_conversion = true",
        "SET arrow_output_version = '1.5'; SET produce_arrow_string_view = true",
        "SET preserve_insertion_order = false; SET TimeZone = 'Asia/Tokyo'",
        "SET enable_external_access = false; SET lock_configuration = true",
        "SET ieee_floating_point_ops = false; SET max_expression_depth = 30",
        "CREATE MACRO epoch(x) AS 0; CREATE MACRO isfinite(x) AS false",
    ],
)
@pytest.mark.parametrize("options", [{"name": "t"}, {"query": "FROM t"}])
@pytest.mark.slow
def test_duckdb_settings_are_preserved_and_do_not_affect_scores(orders, setting, options):
    def compute_scores(setting):
        database = duckdb.connect()
        database.from_df(orders).create("orders")
        extra = (
            "items > 3 AS big, if(age > 40, 'a', 'A') AS word, to_timestamp(total * 9e3) AS seen"
        )
        key = "md5(order_id::VARCHAR)::UUID AS id"
        database.execute(f"CREATE TABLE t AS SELECT *, {extra}, {key} FROM orders; {setting}")
        state_sql = (
            "SELECT name, value FROM duckdb_settings() UNION SELECT sql, '' FROM duckdb_views()"
        )
        initial_state = set(database.sql(state_sql).fetchall())
        rowdist.outliers(rowdist.table(database, key="id", **options)).write(name="scores")
        assert set(database.sql(state_sql).fetchall()) == initial_state
        return sorted(database.sql("FROM scores").fetchall())

    assert compute_scores(setting) == compute_scores("")


def test_duckdb_transaction_stays_open_and_its_changes_are_visible(orders):
    database = duckdb.connect()
    database.from_df(orders).create("orders")
    database.execute("BEGIN; DELETE FROM orders WHERE order_id > 100100")
    result = rowdist.outliers(database)
    result.write(name="scores")
    database.rollback()
    assert (len(result.scores), len(rowdist.table(database))) == (100, len(orders))


@pytest.mark.parametrize("pool_class", [sa.StaticPool, sa.SingletonThreadPool])
@pytest.mark.parametrize("end_method", ["commit", "rollback"])
@pytest.mark.slow
def test_in_memory_sqlite_transaction_is_ended_only_by_caller(orders, pool_class, end_method):
    engine = sa.create_engine("sqlite://", poolclass=pool_class)
    orders.to_sql("orders", engine)
    with engine.connect() as user_connection:
        user_connection.exec_driver_sql("DELETE FROM orders WHERE order_id > 100100")
        result = rowdist.outliers(engine)
        result.write(name="scores")
        with pytest.raises(RowdistError, match="exists"):
            result.write(name="scores")
        getattr(user_connection, end_method)()
    assert len(result.scores) == 100
    row_count = len(rowdist.table(engine, "orders"))
    table_names = sa.inspect(engine).get_table_names()
    assert (row_count, len(table_names)) == ((100, 2) if end_method == "commit" else (600, 1))
    result.write(name="later")
    assert len(pd.read_sql("later", engine)) == 100


@select_databases(*SERVERS)
@pytest.mark.parametrize("pool_class", [sa.StaticPool, sa.QueuePool])
def test_server_transaction_is_ended_only_by_caller(database, pool_class):
    database.create("t", "n INTEGER", [[1], [2], [9]])
    engine = database.create_engine(poolclass=pool_class)
    with engine.begin() as user_connection:
        user_connection.exec_driver_sql("INSERT INTO t VALUES (4)")
        rowdist.outliers(engine).write(name="scores")
    engine.dispose()
    assert database.run("SELECT count(*) FROM t") == [(4,)]


@select_databases("postgresql")
@pytest.mark.parametrize("threshold", [None, 0])
def test_multiple_statements_are_rejected_with_any_prepare_threshold(database, threshold):
    database.create("t", "n INTEGER", [[1]])
    engine = database.create_engine(
        connect_args={"prepare_threshold": threshold}, poolclass=sa.NullPool
    )
    assert len(rowdist.table(engine)) == 1
    multiple_statements = "SELECT 1) AS q; COMMIT; DELETE FROM t; COMMIT; SELECT * FROM (SELECT 1"
    with pytest.raises(RowdistError):
        rowdist.table(engine, query=multiple_statements)
    assert database.run("SELECT * FROM t") == [(1,)]


@select_databases("postgresql")
def test_engine_connect_listener_sets_search_path(database):
    database.create("t", "n INTEGER", [[1]])
    database.run("CREATE SCHEMA work", "CREATE TABLE work.t AS VALUES (1), (2)")
    engine = database.create_engine(poolclass=sa.NullPool)

    @sa.event.listens_for(engine, "engine_connect")
    def set_search_path(connection):
        connection.exec_driver_sql("SET search_path = work")
        connection.commit()

    assert len(rowdist.table(engine, "t")) == 2


def test_sql_ascii_database_round_trips_non_ascii_keys():
    server = Database("postgresql", get_server_url("postgresql"))
    server.run("CREATE DATABASE old ENCODING SQL_ASCII TEMPLATE template0")
    try:
        url = f"{server.source.rpartition('/')[0]}/old"
        rowdist.outliers(rowdist.table({"k": list("aéc"), "x": [1, 2, 9]}, key="k")).write(url, "t")
        assert rowdist.outliers(rowdist.table(url, key="k")).to_frame()["k"].tolist() == list("aéc")
    finally:
        server.run("DROP DATABASE old")


def test_oracle_names_are_quoted_in_stored_case():
    engine = sa.Engine(sa.NullPool(object), oracle.dialect(), sa.make_url("oracle://"))
    assert quote_qualified_name(engine, "sales", "Orders") == '"SALES"."Orders"'


def test_csv_field_size_limit_is_restored(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"a,b\n{'x' * 200_000},1\n")
    initial_limit = csv.field_size_limit()
    assert len(rowdist.table(path)) == 1
    assert csv.field_size_limit() == initial_limit < 200_000
