"""Resolution and validation of the file or table that results are written to."""

import duckdb
import pytest

import rowdist
from rowdist import RowdistError
from rowdist_sql.writers.targets import validate_target, write_results
from support.servers import select_databases
from support.writers import NO_PROVENANCE, ROW_TUPLES, ROWS, SCHEMA, write_rows


def assert_write_refused(message, target, name=None, replace=True, provenance=NO_PROVENANCE):
    with pytest.raises(RowdistError, match=message):
        validate_target(target, name, replace=replace, provenance=provenance, schema=SCHEMA)
    with pytest.raises(RowdistError, match=message):
        write_results(ROWS, target, name, replace=replace, provenance=provenance, schema=SCHEMA)


def test_existing_table_requires_replace(database):
    write_rows(database.source, "scores")
    assert_write_refused("exists", database.source, "scores", replace=False)
    assert database.run("SELECT * FROM scores") == ROW_TUPLES
    write_rows(database.source, "scores", ROWS[:1], replace=True)
    assert database.run("SELECT * FROM scores") == ROW_TUPLES[:1]
    assert database.list_tables() == ["scores"]


@pytest.mark.slow
def test_source_table_and_views_are_not_replaced(database):
    database.create("orders", "n INTEGER", [[1]])
    database.run(
        "CREATE VIEW near AS SELECT * FROM orders", "CREATE VIEW far AS SELECT * FROM near"
    )
    schema = {"postgresql": "public", "mariadb": database.source.rpartition("/")[2]}
    qualified = f"{schema.get(database.system, 'main')}.orders"
    write_rows(database.source, "scores")
    for options in ({"name": "ORDERS"}, {"name": "far"}, {"query": "SELECT * FROM far"}):
        provenance = rowdist.table(database.source, **options).provenance
        for target, name in [(None, "orders"), (database.source, qualified)]:
            assert_write_refused("source", target, name, provenance=provenance)
        assert_write_refused("never replaced", None, "near", provenance=provenance)
        write_rows(None, "scores", replace=True, provenance=provenance)
    assert database.run("SELECT * FROM far") == [(1,)]


@select_databases("postgresql")
def test_postgresql_partitions_and_parents_are_not_replaced(database):
    database.run(
        "CREATE TABLE orders (n INTEGER) PARTITION BY LIST (n)",
        "CREATE TABLE part PARTITION OF orders DEFAULT",
        "CREATE FUNCTION recent() RETURNS SETOF orders LANGUAGE sql AS 'SELECT * FROM orders'",
    )
    provenance = rowdist.table(database.source, query="SELECT * FROM recent()").provenance
    assert_write_refused("not marked", None, "part", provenance=provenance)
    database.run("INSERT INTO orders VALUES (1)")
    assert_write_refused("source", None, "part", provenance=provenance)
    assert_write_refused(
        "source", None, "orders", provenance=rowdist.table(database.source, "part").provenance
    )
    write_rows(database.source, "scores")
    database.run(
        "CREATE TABLE history (LIKE scores) PARTITION BY LIST (reason)",
        "ALTER TABLE history ATTACH PARTITION scores DEFAULT",
    )
    assert_write_refused("'history', which depends on it", None, "scores", provenance=provenance)
    assert_write_refused("63 bytes", None, "x" * 64, provenance=provenance)


def test_write_uses_users_duckdb_connection(tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE orders AS SELECT 1 AS n; CREATE SCHEMA results")
        for source in (connection, connection.table("orders"), tmp_path / "shop.duckdb"):
            assert_write_refused(
                "source", connection, "shop.Orders", provenance=rowdist.table(source).provenance
            )
        write_rows(connection, "results.scores")
        assert connection.sql("FROM results.scores").fetchall() == ROW_TUPLES
        assert connection.sql("SHOW TABLES").fetchall() == [("orders",)]


def test_source_file_is_not_replaced_through_link_or_view(tmp_path):
    path = tmp_path / "orders.csv"
    path.write_text("n\n1\n")
    (tmp_path / "link.csv").symlink_to(path)
    provenance = rowdist.table(path).provenance
    assert_write_refused("source", tmp_path / "link.csv", provenance=provenance)
    assert_write_refused("no database", None, "scores", provenance=provenance)
    connection = duckdb.connect().execute(f"CREATE VIEW orders AS FROM '{path}'")
    assert_write_refused("source", path, provenance=rowdist.table(connection).provenance)
    assert path.read_text() == "n\n1\n"


def test_invalid_target_is_refused_without_creating_files(tmp_path):
    assert_write_refused("End the name", tmp_path / "out.txt")
    assert_write_refused("No directory", tmp_path / "missing" / "out.csv")
    assert_write_refused("No directory", tmp_path / "missing" / "out.duckdb", "scores")
    assert_write_refused("no database", tmp_path / "out.csv", "scores")
    assert_write_refused("no database", None, "scores")
    assert_write_refused("name of a table", None)
    validate_target(
        tmp_path / "new.sqlite", "scores", replace=False, provenance=NO_PROVENANCE, schema=SCHEMA
    )
    assert not list(tmp_path.iterdir())
