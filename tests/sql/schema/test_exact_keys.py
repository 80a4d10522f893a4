"""Keys of any type are read, looked up and written without loss of precision."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rowdist
from rowdist import RowdistError
from support.servers import select_databases

INT128_LIMIT = 2**127


@pytest.mark.parametrize(
    ("column_type", "keys"),
    [
        ("UHUGEINT", [INT128_LIMIT + 1, INT128_LIMIT + 2, 3]),
        ("HUGEINT", [INT128_LIMIT - 1, -INT128_LIMIT + 1, 3]),
        ("UHUGEINT", [1, 2, 3]),
        ("BIGNUM", [10**50 + 1, 10**50 + 2, -3]),
        ("UBIGINT", [2**63 + 1, 2**63 + 2, 3]),
        ("DECIMAL(30, 2)", [f"{10**25}.01", f"{10**25}.02", "0.10"]),
        ("TIMETZ", ["10:00:00+01", "10:00:00+02", "10:00:00+03"]),
        ("BIT", ["01", "001", "1"]),
        ("INTERVAL", ["1 month", "1 day 02:00:00", "-00:00:00.000001"]),
        ("TIMESTAMP_NS", [f"2024-01-01 00:00:00.00000000{n}" for n in (1, 2, 3)]),
        ("DATE", ["infinity", "0044-03-15 (BC)", "2024-01-01"]),
    ],
)
@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.slow
def test_duckdb_keys_round_trip_exactly(tmp_path, column_type, keys, by_path):
    path, keys = tmp_path / "shop.duckdb", [str(key) for key in keys]
    connection = duckdb.connect(path)
    select_sql = f"SELECT unnest(?)::{column_type} AS k, unnest([1, 2, 9]) AS x"
    connection.execute(f"CREATE TABLE t AS {select_sql}", [keys])
    if by_path:
        connection.close()
    source = rowdist.table(path if by_path else connection, key="k")
    result = rowdist.outliers(source, 2)
    assert rowdist.neighbors(source, of=keys[1]).query_indices.tolist() == [1]
    result.write(name="scores")
    result.write(tmp_path / "scores.csv")
    result.write(tmp_path / "scores.sqlite", "scores")
    joined = duckdb.connect(path).sql("SELECT score FROM t JOIN scores USING (k) ORDER BY x")
    assert [score for (score,) in joined.fetchall()] == result.scores.tolist()
    assert [key.lstrip("'") for key in pd.read_csv(tmp_path / "scores.csv", dtype=str).k] == keys
    written_keys = rowdist.table(tmp_path / "scores.sqlite", query="SELECT k || '' FROM scores")
    with written_keys.open_snapshot() as table:
        assert table.run_query(f"FROM {table.relation}")[0].to_pylist() == keys


@select_databases("postgresql")
@pytest.mark.parametrize(
    ("column_type", "keys"),
    [
        ("NUMERIC(30, 2)", [f"{10**25}.01", f"{10**25}.02", "0.10"]),
        ("NUMERIC", [str(10**50 + n) for n in (1, 2, 3)]),
        ("TIMETZ", ["10:00:00+01", "10:00:00+02", "10:00:00+03"]),
        ("VARBIT", ["01", "001", "1"]),
        ("INTERVAL", ["1 year", "-1 day +02:00:00", "1 mon -00:00:00.000001"]),
        ("TIMESTAMP", ["infinity", "0044-03-15 12:00 BC", "2024-01-01"]),
    ],
)
def test_postgresql_keys_round_trip_exactly(database, column_type, keys):
    database.create("t", f"k {column_type} PRIMARY KEY, x REAL", zip(keys, [1, 2, 9], strict=True))
    result = rowdist.outliers(database.source, 2)
    result.write(name="scores")
    joined = database.run("SELECT score FROM t JOIN scores USING (k) ORDER BY x")
    assert [score for (score,) in joined] == result.scores.tolist()


def test_uint64_keys_are_written_to_every_database(database):
    keys = [2**63 + 1, 2**63 + 2, 2**64 - 1]
    frame = pd.DataFrame({"k": np.array(keys, "u8"), "x": [2, 1, 9]})
    rowdist.outliers(rowdist.table(frame, key="k"), 2).write(database.source, "scores")
    written_keys = [key for (key,) in database.run("SELECT k FROM scores ORDER BY score")]
    assert [int(key) for key in written_keys] == keys


def test_frame_keys_beyond_native_types_are_exact_or_rejected():
    keys = [Decimal(10**45 + n) for n in (1, 2, 3)]
    source = rowdist.table(pa.table({"k": keys, "x": [1, 2, 9]}), key="k")
    assert rowdist.outliers(source).to_frame()["k"].tolist() == list(map(str, keys))
    for keys in ([10**40, 2 * 10**40 + 1], pd.to_timedelta([1001, 5000], "ns")):
        with pytest.raises(RowdistError, match="may have been rounded"):
            rowdist.table({"k": keys}, key="k")


def test_row_lookup_requires_exact_key(orders):
    days = pd.DataFrame({"k": [dt.date(2024, 1, d) for d in (1, 2, 3)], "_number": [2, 0, 1]})
    assert rowdist.neighbors(days, of=2).query_indices.tolist() == [2]
    for source, inexact_key in [
        (rowdist.table(orders, key="order_id"), 100001.6),
        (rowdist.table(days, key="k"), "2024-01-02 10:00"),
        (days, 1.4),
        (days, -1),
    ]:
        with pytest.raises(RowdistError, match="No row has"):
            rowdist.neighbors(source, of=inexact_key)
