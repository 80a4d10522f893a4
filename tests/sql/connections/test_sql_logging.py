"""SQL statements are logged at DEBUG level, without passwords or bound values."""

import logging

import duckdb
import numpy as np
import pytest
import sqlalchemy as sa

import rowdist
from rowdist_sql.connections.duckdb_connections import open_scratch_connection
from support.servers import SERVERS, select_databases


@pytest.fixture
def get_statements(caplog):
    """Enable logging as an application would, and return a function that lists the statements."""
    caplog.set_level(logging.DEBUG, logger="rowdist")
    return lambda: [
        message
        for name, level, message in caplog.record_tuples
        if (name, level) == ("rowdist.sql", logging.DEBUG)
    ]


def create_orders(database):
    rows = [[f"private-{index}", index**1.5] for index in range(9)]
    database.create("orders", "id VARCHAR(20) PRIMARY KEY, total REAL", rows)


def test_reads_and_writes_are_logged_without_row_values(database, get_statements):
    create_orders(database)
    result = rowdist.outliers(rowdist.table(database.source, "orders"), 2)
    assert any("FROM" in sql and "orders" in sql for sql in get_statements())
    for _ in range(2):
        result.write(name="scores", append=True)
    statements = get_statements()
    for prefix in ("CREATE TABLE", "DELETE", ("INSERT INTO", "COPY"), "COMMIT"):
        assert any(sql.startswith(prefix) for sql in statements), prefix
    assert "private-" not in "\n".join(statements)
    assert database.run("SELECT count(*) FROM scores JOIN orders USING (id)") == [(9,)]


@select_databases(*SERVERS)
def test_server_query_is_logged_without_connection_password(database, get_statements):
    create_orders(database)
    rowdist.fit(rowdist.table(database.source, query="SELECT total AS amount FROM orders"))
    log = "\n".join(get_statements())
    assert "SELECT total AS amount FROM orders" in log
    assert sa.make_url(database.source).password not in log


def test_query_on_users_duckdb_connection_is_logged(get_statements):
    query = "SELECT range AS amount FROM range(5)"
    rowdist.table(duckdb.connect(), query=query)
    assert query in get_statements()


def test_passwords_and_control_characters_are_not_logged(get_statements):
    with open_scratch_connection() as connection:
        connection.execute("SELECT 'password=hunter2', '\x1b[2J', ?", ["bound"])
        connection.execute("SELECT 1").sql("SELECT 'postgresql://ann:hunter2@host/db'")
    assert get_statements()[-3:] == [
        r"SELECT 'password=***', '\x1b[2J', ?",
        "SELECT 1",
        "SELECT 'postgresql://ann:***@host/db'",
    ]


@pytest.mark.usefixtures("short_or_long")
def test_logging_does_not_change_scores(orders, tmp_path, caplog):
    orders[:60].to_csv(tmp_path / "orders.csv", index=False)
    expected = rowdist.outliers(tmp_path / "orders.csv").scores
    assert not caplog.records
    caplog.set_level(logging.DEBUG, logger="rowdist.sql")
    np.testing.assert_array_equal(rowdist.outliers(tmp_path / "orders.csv").scores, expected)
    assert caplog.records


def test_connection_is_not_wrapped_if_logging_is_disabled():
    with open_scratch_connection() as connection:
        assert type(connection) is duckdb.DuckDBPyConnection
