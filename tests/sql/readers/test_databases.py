"""Reading SQLite, PostgreSQL and MariaDB, with DuckDB as the reference."""

import datetime as dt
import sqlite3
import sys
import uuid

import numpy as np
import pytest
import sqlalchemy as sa

import rowdist
from rowdist import RowdistError
from support.servers import SERVERS, Database, select_databases
from support.tables import get_snapshot, read_keys, read_typed_cells

pytestmark = pytest.mark.minimum_versions

SQLALCHEMY_SYSTEMS = ["sqlite", *SERVERS]
# Each column's declared type in DuckDB, SQLite, PostgreSQL and MariaDB.
COLUMN_TYPES = {
    "id": ["INTEGER PRIMARY KEY"] * 4,
    "word": ["TEXT"] * 4,
    "code": ["VARCHAR", "TEXT", "CHAR(8)", "CHAR(8)"],
    "price": ["DECIMAL(10, 2)"] * 4,
    "ratio": ["DOUBLE", "REAL", "DOUBLE PRECISION", "DOUBLE"],
    "day": ["DATE"] * 4,
    "seen": ["TIMESTAMP", "DATETIME", "TIMESTAMP", "DATETIME(6)"],
    "zoned": ["TIMESTAMPTZ", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP NULL"],
    "opens": ["TIME"] * 4,
    "took": ["INTERVAL", "TIME", "INTERVAL", "TIME"],
    "size": ["ENUM('S', 'M', 'L')", "TEXT", "size", "ENUM('S', 'M', 'L')"],
    "shop": ["UUID"] * 4,
    "paid": ["BOOLEAN"] * 4,
    "nothing": ["TEXT"] * 4,
}


def create_table_of_every_type(database):
    rng, rows = np.random.default_rng(0), []
    for i in range(60):
        draws = rng.integers(0, 12, 12).tolist()
        timestamp = dt.datetime(2024, 3, 1) + dt.timedelta(
            days=draws[0] * 9, hours=draws[1], seconds=0.25
        )
        aware_timestamp = timestamp.replace(microsecond=0, tzinfo=dt.UTC)
        aware_timestamp = aware_timestamp.astimezone(dt.timezone(dt.timedelta(hours=draws[2] - 6)))
        if database.system == "mariadb":
            aware_timestamp = aware_timestamp.astimezone(dt.UTC).replace(tzinfo=None)
        row = [
            ["a", "A", "á", "", "a ", "NULL"][draws[3] % 6],
            f"00{draws[4]}",
            draws[5] * 1.25,
            f"{rng.normal():.4f}",
            timestamp.date(),
            timestamp,
            aware_timestamp,
            dt.time(draws[6], 30),
            f"{draws[7] * 5}:10:00",
            "SML"[draws[8] % 3],
            uuid.UUID(int=(0x4ABC << 64) + (0xF << 124) + (0x8 << 60) + draws[9] % 4),
            draws[10] < 6,
        ]
        rows.append([i * 7, *(None if rng.random() < 0.1 else cell for cell in row), None])
    if database.system == "postgresql":
        database.run("CREATE TYPE size AS ENUM ('S', 'M', 'L')")
    system_index = ["duckdb", *SQLALCHEMY_SYSTEMS].index(database.system)
    columns = ", ".join(
        f'"{name}" {sql_types[system_index]}' for name, sql_types in COLUMN_TYPES.items()
    )
    if database.system == "mariadb" and "MariaDB" not in database.run("SELECT version()")[0][0]:
        columns = columns.replace("UUID", "CHAR(36)")  # MySQL has no UUID type
    database.create("orders", columns, rows)


@select_databases(*SQLALCHEMY_SYSTEMS)
@pytest.mark.parametrize("options", [{"name": "orders"}, {"query": "SELECT * FROM orders;"}])
@pytest.mark.slow
def test_every_column_type_gives_same_distances_as_duckdb(database, tmp_path, options):
    reference = Database("duckdb", str(tmp_path / "reference.duckdb"))
    create_table_of_every_type(reference)
    create_table_of_every_type(database)
    duckdb_table = rowdist.table(reference.source)
    table = rowdist.table(database.source, key="id", **options)
    assert get_field_types(table) == get_field_types(duckdb_table)
    expected = rowdist.fit(duckdb_table).pairwise(duckdb_table)
    np.testing.assert_allclose(rowdist.fit(table).pairwise(table), expected, atol=1e-6)
    np.testing.assert_allclose(
        rowdist.fit(duckdb_table).pairwise(table, duckdb_table), expected, atol=1e-6
    )


def get_field_types(source):
    return [field.type for field in get_snapshot(source).fields.values()]


def read_numbers(source, name):
    with source.open_snapshot() as table:
        return table.select_expressions([table.fields[name].number_sql])[0].to_pylist()


def test_primary_and_foreign_keys_are_read_from_catalog(database):
    database.create("shops", "n INTEGER PRIMARY KEY", [[1], [2]])
    columns = "a INTEGER, b VARCHAR(5), shop INTEGER, PRIMARY KEY (b, a), "
    columns += "FOREIGN KEY (shop) REFERENCES shops (n)"
    database.create("orders", columns, [[1, "x", 1], [2, "x", 2]])
    table = rowdist.table(database.source, "ORDERS")
    assert read_keys(table) == {"b": ["x", "x"], "a": [1, 2]}
    fields = get_snapshot(table).fields
    assert [name for name, field in fields.items() if field.is_categorical] == ["shop"]
    assert read_keys(rowdist.table(database.source, "orders", key=[])) == {}


def test_views_and_queries_are_read_and_unknown_names_rejected(database):
    database.create("orders", "n INTEGER", [[1], [3], [2]])
    assert len(rowdist.table(database.source)) == 3
    database.run("CREATE VIEW large AS SELECT * FROM orders WHERE n > 1")
    assert len(rowdist.table(database.source, "large")) == 2
    query = "-- 100% :of them\nSELECT n FROM orders WHERE 'a%' LIKE 'a%' ORDER BY n DESC -- end"
    assert read_numbers(rowdist.table(database.source, query=query), "n") == [3, 2, 1]
    for options, message in [
        ({}, "Name one of"),
        ({"name": "order"}, "Did you mean 'orders'"),
        ({"query": "SELECT lost FROM orders"}, "lost"),
        ({"query": "SELECT n FROM orders WHERE n > 9"}, "has no rows"),
    ]:
        with pytest.raises(RowdistError, match=message):
            rowdist.fit(rowdist.table(database.source, **options))


@pytest.mark.parametrize("suffix", ["; -- it's done", ";--x\n/* a; 'b' */\n", " /* ; */ ;; \n"])
def test_query_may_end_in_semicolon_and_comment(database, suffix):
    database.create("t", "x FLOAT4, word TEXT", [[1234567.0, "; -- a"], [2.0, "b"]])
    table = rowdist.table(database.source, query=f"SELECT x FROM t WHERE word = '; -- a'{suffix}")
    assert read_numbers(table, "x") == [1234567]


@pytest.mark.parametrize(
    ("database", "query", "expected"),
    [
        ("postgresql", "SELECT $a$'; --$a$ AS s; -- '", "'; --"),
        ("postgresql", r"SELECT '\' || E'\'; --' || (5 # 1) AS s; -- '", "\\'; --4"),
        ("mariadb", "# first\nSELECT '\\'; #' AS s; # it's last", "'; #"),
        ("sqlite", "SELECT '; --' AS s FROM (SELECT 1 AS [']); -- '", "; --"),
    ],
    indirect=["database"],
)
def test_semicolon_in_quoted_text_is_preserved(database, query, expected):
    database.create("t", "n INTEGER", [[1]])
    table = rowdist.table(database.source, query=query)
    assert read_typed_cells(table) == {"s": ("text", [expected])}


def test_empty_table_reports_no_rows(database):
    database.run("CREATE TABLE t (n INTEGER, day DATE, word TEXT)")
    with pytest.raises(RowdistError, match="has no rows"):
        rowdist.fit(rowdist.table(database.source))


@select_databases("postgresql")
def test_arrays_of_enums_and_domains_are_nested(database):
    database.run(
        "CREATE TYPE size AS ENUM ('S', 'L')",
        "CREATE DOMAIN quantity AS INTEGER",
        "CREATE DOMAIN sizes AS size[]",
        "CREATE TABLE t (a size[], b quantity[], c sizes, d size, e quantity)",
        "INSERT INTO t VALUES ('{S}', '{1}', '{L}', 'S', 2)",
    )
    assert get_field_types(rowdist.table(database.source)) == ["nested"] * 3 + ["text", "number"]


def test_sqlite_engine_with_query_only_is_read_and_stays_read_only():
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE t (paid BOOLEAN)")
        connection.exec_driver_sql("INSERT INTO t VALUES (1)")
        connection.exec_driver_sql("PRAGMA query_only = ON")
    assert get_field_types(rowdist.table(engine)) == ["boolean"]
    assert get_field_types(rowdist.table(engine, query="SELECT paid FROM t")) == ["boolean"]
    with pytest.raises(RowdistError):
        rowdist.table(engine, query="WITH one AS (SELECT 1) DELETE FROM t")
    with engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA query_only").scalar() == 1
        assert connection.exec_driver_sql("SELECT count(*) FROM t").scalar() == 1


@select_databases(*SERVERS)
def test_table_name_may_be_schema_qualified(database):
    schema = f"s{uuid.uuid4().hex}"
    database.run(f"CREATE SCHEMA {schema}", f"CREATE TABLE {schema}.t (n INTEGER PRIMARY KEY)")
    table = rowdist.table(database.source, f"{schema}.t")
    database.run(f"DROP TABLE {schema}.t", f"DROP SCHEMA {schema}")
    assert table.provenance.key == ("n",)


@select_databases(*SQLALCHEMY_SYSTEMS)
def test_table_is_copied_when_opened(database):
    database.create("orders", "n INTEGER", [[1], [2]])
    table = rowdist.table(database.source)
    database.run("DROP TABLE orders")
    assert read_numbers(table, "n") == [1, 2]


@select_databases(*SQLALCHEMY_SYSTEMS)
def test_multiple_batches_preserve_values_and_order(database, monkeypatch):
    monkeypatch.setattr("rowdist_sql.readers.cursors.BATCH_CELL_COUNT", 100)
    monkeypatch.setattr("rowdist_sql.readers.postgresql.BATCH_BYTES", 20)
    words = [None, "", "\ufeffa", 'b"\n,', "\\.", "\\N"] * 50
    database.create("orders", "word TEXT", [[word] for word in words])
    table = rowdist.table(database.source)
    assert read_typed_cells(table)["word"] == ("text", words)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "DROP TABLE orders",
        "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
        "WITH gone AS (DELETE FROM orders RETURNING n) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM orders",
        "SELECT wipe()",
    ],
)
def test_query_cannot_modify_database(database, query):
    database.create("orders", "n INTEGER", [[1]])
    function_bodies = {
        "postgresql": "LANGUAGE sql AS 'DELETE FROM orders RETURNING n'",
        "mariadb": "BEGIN DELETE FROM orders; RETURN 1; END",
    }
    source = database.source
    if database.system in function_bodies:
        database.run(f"CREATE FUNCTION wipe() RETURNS INTEGER {function_bodies[database.system]}")
    if database.system in SQLALCHEMY_SYSTEMS:
        source = database.create_engine(isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with pytest.raises(RowdistError):
        rowdist.table(source, query=query)
    assert database.run("SELECT * FROM orders") == [(1,)]


@select_databases(*SQLALCHEMY_SYSTEMS)
def test_engine_stays_writable_after_read(database):
    database.create("orders", "n INTEGER", [[1]])
    engine = database.create_engine(pool_size=1)
    assert len(rowdist.table(engine)) == 1
    with engine.begin() as connection:
        assert connection.exec_driver_sql("DELETE FROM orders").rowcount == 1
    engine.dispose()


@select_databases("postgresql")
def test_postgresql_specific_types_are_converted(database):
    database.run(
        "CREATE TABLE t (a INTEGER[], b BYTEA, n NUMERIC, m MONEY, d DATE, i INTERVAL, f REAL)",
        "INSERT INTO t VALUES ('{1}', 'x', 'NaN', 1234.5, 'infinity', '-1 day +2 hours', 0.1),"
        "(NULL, NULL, 2.5, NULL, '1970-01-02', '1 month', '-Infinity')",
        f"ALTER DATABASE {database.source.rpartition('/')[2]} SET datestyle = 'SQL, DMY'",
    )
    table = rowdist.table(database.source)
    assert get_field_types(table)[:2] == ["nested", "binary"]
    assert [read_numbers(table, name) for name in "nmdif"] == [
        [None, 2.5],
        [1234.5, None],
        [np.inf, 86400],
        [-22 * 3600, 30 * 86400],
        [float(np.float32(0.1)), -np.inf],
    ]


@select_databases("mariadb")
def test_mariadb_specific_types_are_converted(database):
    columns = "b BIT(1), t TINYINT(1), d DATE, u BIGINT UNSIGNED PRIMARY KEY, x BLOB"
    database.create(
        "t", columns, [[0, 5, "1970-01-02", 1, "x"], [1, 1, "0000-00-00", 2**64 - 1, ""]]
    )
    table = rowdist.table(database.source)
    assert get_field_types(table) == ["boolean", "number", "date", "number", "binary"]
    assert [read_numbers(table, name) for name in "btd"] == [[0, 1], [5, 1], [86400, None]]
    assert read_keys(table)["u"] == [1, 2**64 - 1]


@select_databases("sqlite")
def test_sqlite_columns_with_mixed_types_are_inferred(database):
    rows = [[str(i), i, i + 0.5, i] for i in range(40)] + [[None, "", "ten", 0.5]]
    database.create("t", "k TEXT PRIMARY KEY, blank INTEGER, word REAL, free", rows)
    table = rowdist.table(database.source)
    assert (read_numbers(table, "blank")[-2:], read_numbers(table, "free")[-2:]) == (
        [39, None],
        [39, 0.5],
    )
    assert get_field_types(table)[0] == "text"
    assert "rows are numbered" in get_snapshot(table).notes[-1]
    assert "'ten' in data row 41" in " ".join(rowdist.fit(table).notes)


def test_sqlite_is_opened_by_path_url_or_engine_without_writing(tmp_path):
    path = tmp_path / "a #1 100%.anything"
    with sqlite3.connect(path) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
    connection.close()
    original_bytes = path.read_bytes()
    in_memory_engine = sa.create_engine("sqlite://")
    assert len(rowdist.table(path)) == len(rowdist.table(f"sqlite:///{path}")) == 1
    assert len(rowdist.table(in_memory_engine, query="SELECT 1 AS n")) == 1
    assert path.read_bytes() == original_bytes
    for prefix in ("", "sqlite:///", "duckdb:///"):
        with pytest.raises(RowdistError, match="No file"):
            rowdist.table(f"{prefix}{tmp_path}/missing.db", "t")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("scheme", "driver"), [("postgresql", "psycopg"), ("mysql", "pymysql")])
def test_missing_driver_error_names_package_extra(monkeypatch, scheme, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(RowdistError, match=rf"rowdist\[{scheme}\]"):
        rowdist.table(f"{scheme}://", "orders")
