"""The query from `Clusters.to_sql` gives the labels of `predict` in each supported database."""

import datetime as dt
import uuid

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import rowdist
from rowdist_sql.type_inference.semantic import profiling
from support.servers import quote_name, select_databases
from support.tables import make_ledger

SQL_TYPES = {  # in DuckDB, SQLite, PostgreSQL and MariaDB or MySQL
    "double": ("DOUBLE", "REAL", "DOUBLE PRECISION", "DOUBLE"),
    "timestamp": ("TIMESTAMP", "TIMESTAMP", "TIMESTAMP", "DATETIME(6)"),
    "time": ("TIME", "TIME", "TIME", "TIME(6)"),
    "case_insensitive_text": (
        "TEXT COLLATE NOCASE",
        "TEXT COLLATE NOCASE",
        "TEXT COLLATE caseless",
        "VARCHAR(200) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci",
    ),
    "padded_text": ("TEXT", "TEXT COLLATE RTRIM", "CHAR(9)", "VARCHAR(9) CHARACTER SET latin1"),
}
CREATE_CASELESS_COLLATION = (
    "CREATE COLLATION caseless (provider=icu, locale='und-u-ks-level1', deterministic=false)"
)


def create_table(database, frame, types, name="t"):
    """Store `frame` with a leading key column `n`, and return the table as a source."""
    dialect_index = ["duckdb", "sqlite", "postgresql", "mariadb"].index(database.system)
    sql_types = [
        SQL_TYPES[type_name][dialect_index] if type_name in SQL_TYPES else type_name
        for type_name in types
    ]
    columns = [
        f"{quote_name(column)} {type_name}"
        for column, type_name in zip(frame, sql_types, strict=True)
    ]
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [(n, *row) for n, row in enumerate(cells)]
    database.create(name, ", ".join(["n INTEGER PRIMARY KEY", *columns]), rows)
    return rowdist.table(database.source, name, key="n")


def run_query(database, query):
    """Run `query` on a new connection with the server's default settings."""
    if database.system == "duckdb":
        with duckdb.connect(database.source) as connection:
            return connection.sql(query).fetchall()
    with database.create_engine(poolclass=sa.NullPool).connect() as connection:
        return connection.execution_options(no_parameters=True).exec_driver_sql(query).all()


def query_labels(database, clusters, name="t", **options):
    """Run the exported query on table `name`, and return its labels in key order."""
    query = clusters.to_sql(name, dialect=database.system, **options)
    rows = run_query(database, f"SELECT cluster FROM ({query}) q ORDER BY n")
    return [label for (label,) in rows]


def assert_sql_matches_predict(database, clusters, name="t"):
    predicted = clusters.apply(rowdist.table(database.source, name, key="n")).to_frame()
    assert predicted["cluster"].nunique() > 1
    assert query_labels(database, clusters, name) == predicted.sort_values("n")["cluster"].tolist()


@pytest.mark.minimum_versions
def test_sql_matches_predict_with_nulls_and_unseen_values(database):
    types = ["TEXT"] * 5 + ["INTEGER", "DECIMAL(10, 2)", "double"]
    train, new_rows = (rowdist.demo.orders(600, seed).drop(columns="order_id") for seed in (0, 1))
    clusters = rowdist.cluster(create_table(database, train, types, "train"), 7)
    new_rows.loc[::7, "product"] = "kites"
    new_rows.loc[::5, "channel"] = ""
    new_rows.loc[::11, "total"] = -1e7
    rng = np.random.default_rng(0)
    create_table(database, new_rows.mask(rng.random(new_rows.shape) < 0.3), types)
    assert_sql_matches_predict(database, clusters, "train")
    assert_sql_matches_predict(database, clusters)
    labeled_rows = run_query(database, clusters.to_sql("t", database.system))
    assert [len(row) for row in labeled_rows] == [10] * 600  # the key, 8 columns and the label


def make_typed_columns(seed, row_count=400):
    """Return, by column name: the values, the SQL type, and text expected in the summary."""
    rng, ledger = np.random.default_rng(seed), make_ledger(row_count, seed)
    days = pd.Timestamp("2023-11-01") + pd.to_timedelta(rng.integers(200, size=row_count), "D")
    timestamps = ledger["booked"] + pd.to_timedelta(rng.integers(60e6, size=row_count), "us")
    epoch_milliseconds = timestamps.astype("datetime64[ms]").astype("int64")
    ends = [dt.date(9999, 12, 31) if n % 3 else day.date() for n, day in enumerate(days)]
    return {
        "booked": (timestamps, "timestamp", "weekday, time of day"),
        "paid": (ledger["paid"], "timestamp", "gap since booked"),
        "ends": (ends, "DATE", "9999-12-31"),
        "born": (days.date - rng.integers(20_000, size=row_count) * dt.timedelta(1), "DATE", "age"),
        "at": ((timestamps + pd.Timedelta("9h")).dt.time, "time", "midnight"),
        "called": (ledger["called"], "INTEGER", "hours and minutes"),
        "hour": (rng.integers(24, size=row_count), "INTEGER", "in hours"),
        "day": (days.strftime("%Y%m%d").astype(int), "INTEGER", "weekday"),
        "created_at": (epoch_milliseconds, "BIGINT", "time of day"),
        "zip": (ledger["zip"], "INTEGER", "code"),
        "card": (2**60 + rng.integers(5, size=row_count), "BIGINT", "cat"),
        "amount": (ledger["amount"], "FLOAT4", "skewed"),
        "weight": (ledger["weight"], "double", "-9999"),
        "urgent": (ledger["urgent"], "INTEGER", "categorical"),
        "signed": (pd.array(rng.random(row_count) < 0.4, "boolean"), "BOOLEAN", "categorical"),
        "empty": ([None] * row_count, "TEXT", "constant"),
    }


@pytest.mark.slow
def test_sql_matches_predict_for_every_semantic_type(database):
    """Cluster on each column almost alone, so that no other column masks an error."""
    train, new_rows = (
        pd.DataFrame({name: values for name, (values, _, _) in make_typed_columns(seed).items()})
        for seed in (0, 1)
    )
    types = [sql_type for _, sql_type, _ in make_typed_columns(0).values()]
    new_rows = new_rows.astype(object)
    new_rows.loc[:3, "called"] = [2400, 2500, -5, 1299]
    new_rows.loc[:3, "hour"] = [24, 25, -1, 0]
    new_rows.loc[:3, "day"] = [20240229, 20230229, 20241301, 0]
    new_rows.loc[:1, "zip"] = [123, 99999]
    new_rows.loc[:1, "booked"] = [
        pd.Timestamp("1969-12-31 23:59:59.9999"),
        pd.Timestamp("2090-01-01"),
    ]
    new_rows.loc[0, "card"] = 2**60 + 9
    source = create_table(database, train, types, "train")
    is_missing = np.random.default_rng(0).random(new_rows.shape) < 0.05
    create_table(database, new_rows.mask(is_missing), types)
    for name, (*_, expected_type) in make_typed_columns(0).items():
        extra_columns = {"paid": ["booked"], "empty": ["urgent"]}.get(name, [])
        categorical = ["card"] if name == "card" else []
        metric = rowdist.fit(source, columns=[name, *extra_columns], categorical=categorical)
        assert expected_type in metric.summary()["kind"][name], name
        k = {"urgent": 2, "signed": 2, "empty": 2, "card": 4}.get(name, 9)
        assert_sql_matches_predict(database, rowdist.cluster(source, k, metric=metric))
    assert_sql_matches_predict(database, rowdist.cluster(source, 4))


def test_text_comparison_is_exact_under_any_collation(database):
    if database.system == "postgresql":
        database.run(CREATE_CASELESS_COLLATION)
    words = ["e", "E", "e ", "é", "É", "", " "]
    frame = pd.DataFrame({"a": words * 9, "b": words * 9})
    source = create_table(database, frame, ["case_insensitive_text", "padded_text"])
    clusters = rowdist.cluster(source, 7, metric=rowdist.fit(source, columns="a"))
    assert len(set(query_labels(database, clusters))) == 7
    assert_sql_matches_predict(database, clusters)
    padded_clusters = rowdist.cluster(source, 4, metric=rowdist.fit(source, columns="b"))
    assert_sql_matches_predict(database, padded_clusters)


def test_special_characters_in_names_and_values_are_escaped(database):
    values = [
        "it's",
        "\\",
        "\\' OR 1=1 --",
        "%s",
        "100%",
        ":a",
        "?",
        "$1",
        "a\nb",
        '"',
        "😀",
        "{0}",
    ]
    values += ["'); DROP TABLE t; --", "/*", "NULL", "x" * 150 + "é"]
    names = ["a'b", 'c"d', "e`f", "g%s %(h)s", "i :j ?", "k\\", "{l}.m", "select", "é; --"]
    frame, table = pd.DataFrame(dict.fromkeys(names, values * 3)), "o\"r`d.e'r%s; --"
    create_table(database, frame, ["TEXT"] * len(names), table)
    clusters = rowdist.cluster(frame, len(values))
    rows = run_query(database, clusters.to_sql(table, database.system, output='n"e`w%'))
    assert [row[-1] for row in sorted(rows)] == clusters.labels.tolist()
    assert database.list_tables() == [table]


def test_sql_matches_predict_for_infrequent_and_ordinal_values(database, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_FREQUENT_COUNT", 6)
    frame = make_ledger(500)[["vendor", "amount"]].assign(grade=list("abcde") * 100)
    source = create_table(database, frame, ["TEXT", "double", "TEXT"])
    metric = rowdist.fit(source, ordinal={"grade": list("edcbaz")})
    assert metric.encoder.features[0].has_infrequent_bin
    assert_sql_matches_predict(database, rowdist.cluster(source, 12, metric=metric))


@pytest.mark.parametrize("method", ["e2dm-paper", "gower", "condist"])
@select_databases("sqlite")
def test_sql_matches_predict_for_loaded_result_of_each_method(database, method, orders, tmp_path):
    source = create_table(database, orders.iloc[:, 5:], ["TEXT", "INTEGER", "double", "double"])
    rowdist.cluster(source, 3, metric=method).save(tmp_path / "clusters")
    assert_sql_matches_predict(database, rowdist.load(tmp_path / "clusters"))


@pytest.mark.slow
def test_sql_supports_one_cluster_and_over_a_hundred(database):
    frame = pd.DataFrame(np.random.default_rng(0).integers(12, size=(400, 2)), columns=["a", "b"])
    source = create_table(database, frame, ["INTEGER"] * 2)
    assert query_labels(database, rowdist.cluster(source, 1)) == [0] * 400
    assert_sql_matches_predict(database, rowdist.cluster(source, 130))


@pytest.mark.slow
@select_databases("duckdb", "postgresql")
def test_sql_supports_time_zones_infinities_intervals_and_schemas(database):
    rng = np.random.default_rng(0)
    intervals = pd.to_timedelta(rng.integers(400 * 86_400, size=300), "s")
    timestamps = pd.Timestamp("2024-01-01", tz="UTC") + intervals
    frame = pd.DataFrame({"at": timestamps, "took": intervals, "x": rng.normal(size=300)})
    stored = frame.astype(str).assign(
        took=[f"{interval.total_seconds()} seconds" for interval in intervals]
    )
    stored.loc[:2, "at"] = ["infinity", "-infinity", None]
    stored.loc[3:5, "x"] = ["NaN", "Inf", "-Inf"]
    create_table(database, stored, ["TIMESTAMPTZ", "INTERVAL", "double"])
    for zone in ("America/Los_Angeles", dt.timezone(-dt.timedelta(hours=3.5)), "UTC"):
        zoned_frame = frame.assign(at=timestamps.tz_convert(zone))[["at"]]
        assert_sql_matches_predict(database, rowdist.cluster(zoned_frame, 9))
    clusters = rowdist.cluster(frame[["took", "x"]], 9)
    assert_sql_matches_predict(database, clusters)
    database.run('CREATE SCHEMA "a.b"', 'CREATE TABLE "a.b".u AS SELECT * FROM t')
    assert query_labels(database, clusters, "u", schema="a.b") == query_labels(database, clusters)


@select_databases("sqlite")
def test_sqlite_parses_numeric_text_or_returns_null(database):
    frame = pd.DataFrame({"x": [f"{n / 4}" for n in range(200)] + [" ", "n/a", "ask"]})
    clusters = rowdist.cluster(create_table(database, frame, ["TEXT"]), 5)
    assert "stored as text" in clusters.metric.summary()["kind"]["x"]
    assert_sql_matches_predict(database, clusters)
    database.run("UPDATE t SET x = '1,234.5' WHERE n = 0")
    assert query_labels(database, clusters)[:2] == [None, clusters.labels[1]]


@select_databases("duckdb", "postgresql", "mariadb")
@pytest.mark.parametrize("template", ["{:.2f}", "{:,.2f}", " {:.0f}", "{:+.3e}"])
@pytest.mark.slow
def test_sql_parses_numeric_text_or_returns_null(database, template):
    numbers = np.random.default_rng(0).normal(1000, 900, 200)
    frame = pd.DataFrame({"x": [*map(template.format, numbers), " ", "n/a", "ask", None]})
    clusters = rowdist.cluster(create_table(database, frame, ["TEXT"]), 5)
    assert "stored as text" in clusters.metric.summary()["kind"]["x"]
    assert_sql_matches_predict(database, clusters)
    database.run("UPDATE t SET x = '(5.00)' WHERE n = 0")
    assert query_labels(database, clusters)[:2] == [None, clusters.labels[1]]


@pytest.mark.parametrize(
    ("cells", "dialect", "message"),
    [
        (pd.date_range("2024", periods=99, freq="7h", tz="Asia/Tokyo"), "mysql", "MySQL.*Tokyo"),
        (pd.to_timedelta(np.arange(99) % 50, "h"), "sqlite", "SQLite.*interval"),
        ([f"${n}.50" for n in range(99)], "sqlite", "SQLite.*stored as text"),
        ([f"{n}%" for n in range(99)], "postgresql", "PostgreSQL.*stored as text"),
        ([f"{n % 28 + 1} Mar {n + 1900}" for n in range(99)], "duckdb", "DuckDB.*stored as text"),
    ],
)
def test_unsupported_column_raises_error_unless_its_weight_is_zero(cells, dialect, message):
    frame = pd.DataFrame({"odd one": cells, "plain": list("abc") * 33})
    with pytest.raises(rowdist.RowdistError, match=f"'odd one' cannot be expressed in {message}"):
        rowdist.cluster(frame, 5).to_sql("t", dialect)
    zero_weight_metric = rowdist.fit(frame, weights={"odd one": 0})
    zero_weight_clusters = rowdist.cluster(frame, 3, metric=zero_weight_metric)
    assert "odd one" not in zero_weight_clusters.to_sql("t", dialect)


def cluster_csv(tmp_path, values):
    """Cluster a CSV file whose x and y repeat `values`. Return the result and their labels."""
    path = tmp_path / "fitted.csv"
    pd.DataFrame({"x": values * 12, "y": values * 12, "z": 1}).to_csv(path, index=False)
    clusters = rowdist.cluster(path, len(values), starts=1)
    assert len(set(clusters.labels)) == len(values)
    return clusters, clusters.labels[: len(values)].tolist()


def create_two_column_table(database, values, column_type):
    frame = pd.DataFrame({"x": values, "y": values}, dtype=object)
    create_table(database, frame, [column_type] * 2)


@pytest.mark.parametrize(
    ("csv_values", "column_type", "stored_values"),
    [
        (["yes", "no", None], "BOOLEAN", [True, False, None]),
        (["N", "Y"], "BOOLEAN", [False, True]),
        (["N", "Y"], "TEXT", ["N", "Y"]),
        (["1", "20", "A", "B", "C"], "INTEGER", [1, 20]),
        (["1.5", "2.25", "A", "B", "C"], "double", [1.5, 2.25]),
        (["2024-01-05", "2024-08-09"], "DATE", ["2024-01-05", "2024-08-09"]),
    ],
)
@pytest.mark.slow
def test_unambiguous_column_type_conversion_preserves_labels(
    database, tmp_path, csv_values, column_type, stored_values
):
    clusters, expected = cluster_csv(tmp_path, csv_values)
    create_two_column_table(database, stored_values, column_type)
    assert query_labels(database, clusters) == expected[: len(stored_values)]


@pytest.mark.parametrize(
    ("csv_values", "column_type", "stored_values"),
    [
        (["007", "012"], "INTEGER", [7, 12]),
        (["07", "7"], "INTEGER", [7, 7]),
        (["yes", "Y", "no"], "BOOLEAN", [True, True, False]),
        (["1.50", "2.50", "A", "B", "C"], "double", [1.5, 2.5]),
        (["1.234", "2,5"], "TEXT", ["1.234"]),
        (["09:30", "17:00"], "timestamp", ["1970-01-02 09:30:00", "1970-01-02 17:00:00"]),
    ],
)
@pytest.mark.minimum_versions
@pytest.mark.slow
def test_type_mismatch_raises_error_or_returns_null(
    database, tmp_path, csv_values, column_type, stored_values
):
    clusters, _ = cluster_csv(tmp_path, csv_values)
    create_two_column_table(database, stored_values, column_type)
    if database.system in ("duckdb", "postgresql"):
        with pytest.raises(
            (duckdb.Error, sa.exc.DataError), match=r"rowdist fitted column [xy] as"
        ):
            query_labels(database, clusters)
    else:
        assert query_labels(database, clusters) == [None] * len(stored_values)


@pytest.mark.parametrize(
    "csv_values",
    [
        ["1,200.5", "3.5", "900"],
        ["$15", "$900"],
        ["true", "false"],
        ["31.01.24", "15.06.99"],
        ["2024-01-05T10:00:00+09:00", "2024-01-05T10:00:00-09:00"],
        ["9:30 PM", "9:30 AM"],
        ["5", "900", "NA"],
    ],
)
@pytest.mark.slow
def test_column_loaded_as_text_never_gets_another_label(database, tmp_path, csv_values):
    clusters, expected = cluster_csv(tmp_path, csv_values)
    create_two_column_table(database, csv_values, "TEXT")
    if database.system in ("duckdb", "postgresql"):
        with pytest.raises(
            (duckdb.Error, sa.exc.DBAPIError), match=r"(?i)rowdist|cast|conver|input|function"
        ):
            query_labels(database, clusters)
    else:
        for label, predicted in zip(query_labels(database, clusters), expected, strict=True):
            assert label in (None, predicted)


def test_text_that_the_file_reader_trims_gives_null(database, tmp_path):
    clusters, expected = cluster_csv(tmp_path, [" red", "blue", None])
    create_two_column_table(database, ["red", None, " red", "blue\r", "blue\xa0", ""], "TEXT")
    assert query_labels(database, clusters) == [expected[0], expected[2], None, None, None, None]


def test_text_that_a_column_type_normalizes_gives_null(database):
    values = ["red ", str(uuid.UUID(int=2**127 + 0xABC)).upper(), "blue"]
    clusters = rowdist.cluster(pd.DataFrame({"x": values * 12, "y": values * 12}), 3, starts=1)
    create_two_column_table(database, ["red", values[1].lower(), "blue"], "TEXT")
    assert query_labels(database, clusters) == [None, None, clusters.labels[2]]


@select_databases("duckdb", "postgresql", "mariadb")
def test_sql_reads_enums_and_domains_as_text(database):
    values = ["small", "large"]
    clusters = rowdist.cluster(pd.DataFrame({"x": values * 12, "y": values * 12}), 2, starts=1)
    types = ["ENUM('small', 'large')"] * 2
    if database.system != "mariadb":
        database.run(f"CREATE TYPE date_size AS {types[0]}")
        types = ["date_size"] * 2
    if database.system == "postgresql":
        database.run("CREATE DOMAIN word AS TEXT")
        types[1] = "word"
    create_table(database, pd.DataFrame({"x": values, "y": values}), types)
    assert query_labels(database, clusters) == clusters.labels[:2].tolist()


@pytest.fixture(scope="module")
def wide_clusters():
    rng = np.random.default_rng(0)
    is_first = (np.arange(30)[:, None] % 2 == 0) ^ (rng.random((30, 1010)) < 0.1)
    frame = pd.DataFrame(np.where(is_first, "a", "b")).add_prefix("c")
    # Within the column limit, only dates, which have several features each, give this many.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(profiling, "MAX_COLUMN_COUNT", frame.shape[1])
        return frame, rowdist.cluster(frame, 2, metric="gower", starts=1)


@pytest.mark.slow
def test_sql_supports_over_a_thousand_features(database, wide_clusters):
    frame, clusters = wide_clusters
    create_table(database, frame, ["CHAR(1)"] * frame.shape[1])
    assert clusters.to_sql("t").count(" AS rowdist_slot_") > 1000
    assert query_labels(database, clusters) == clusters.labels.tolist()


@select_databases("sqlite")
def test_sqlite_parses_deepest_feature_expression_within_nested_sums(database, monkeypatch):
    monkeypatch.setattr("rowdist.clustering.sql_export.SUM_FAN_OUT", 3)  # two levels
    frame = pd.DataFrame(
        {name: make_typed_columns(0)[name][0] for name in ("hour", "urgent", "day")}
    )
    clusters = rowdist.cluster(create_table(database, frame, ["INTEGER"] * 3), 9, starts=1)
    assert "weekday" in clusters.metric.summary()["kind"]["day"]
    assert_sql_matches_predict(database, clusters)


def test_invalid_dialect_or_table_name_raises_error(orders):
    clusters = rowdist.cluster(orders, 2)
    with pytest.raises(rowdist.RowdistError, match="Did you mean 'postgresql'"):
        clusters.to_sql("t", "postgres")
    with pytest.raises(rowdist.RowdistError, match="cannot be a name"):
        clusters.to_sql("")
