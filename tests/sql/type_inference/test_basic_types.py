"""The features that a column gets from its storage type and from declarations."""

import datetime as dt
import decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rowdist
from rowdist_sql.features import NumericFeature


def test_basic_rules_infer_features_from_storage_types():
    n = np.arange(60)
    frame = pd.DataFrame(
        {
            "text": (n % 3).astype(str),
            "flag": n % 2 == 0,
            "whole": n % 7,
            "money": [decimal.Decimal(int(i)) / 4 for i in n],
            "day": [dt.date(2024, 1, 1) + dt.timedelta(int(i)) for i in n],
            "moment": pd.date_range("2024", periods=60, freq="h", tz="Asia/Tokyo", unit="ns"),
            "clock": [dt.time(int(i) % 24) for i in n],
            "wait": pd.to_timedelta(n % 5, "min"),
            "size": pd.Categorical(np.take(["S", "M", "L"], n % 3), ["S", "M", "L"], ordered=True),
            "shop_id": n % 4,
            "ShopID": n % 4 * 1.0,
            "paid": n % 4,
            "id": n * 7,
            "counter": n[::-1] + 1,
            "email": [f"{i}@example.com" if i > 5 else None for i in n],
            "tags": [[1]] * 60,
            "blob": [b"x"] * 60,
        }
    )
    with pytest.warns(rowdist.RowdistWarning, match="is left out"):
        metric = rowdist.fit(frame, "gower")
    semantic_types = {feature.name: feature.semantic_type for feature in metric.encoder.features}
    numeric = ["whole", "money", "day", "moment", "clock", "wait", "paid"]
    assert semantic_types == (
        dict.fromkeys(["text", "flag", "shop_id", "ShopID"], "categorical")
        | dict.fromkeys(numeric, "numeric")
        | {"size": "ordinal"}
    )
    identifiers = dict.fromkeys(["id", "counter", "email"], "identifier")
    assert metric.left_out == identifiers | {"tags": "nested", "blob": "binary"}
    declared_metric = rowdist.fit(
        frame, "gower", numeric=["counter", "text"], categorical=["email", "tags", "whole"]
    )
    assert list(declared_metric.left_out) == ["id", "blob"]
    assert "email" in rowdist.fit(frame[:49]).names
    assert metric.value_distances("flag").index.tolist() == [False, True]
    assert metric.value_distances("day").index[0] == dt.date(2024, 1, 1)


@pytest.mark.usefixtures("short_or_long")
def test_declared_keys_are_used_and_collations_are_ignored():
    connection = duckdb.connect()
    connection.execute(
        """
        CREATE TABLE shops (code INT PRIMARY KEY); INSERT INTO shops VALUES (1), (2), (9);
        CREATE TABLE sales (
            number INT PRIMARY KEY, shop INT REFERENCES shops (code), word TEXT COLLATE NOCASE
        );
        INSERT INTO sales VALUES (7, 1, 'a'), (5, 2, 'A'), (6, 9, 'a' || chr(0));
        """
    )
    with pytest.warns(rowdist.RowdistWarning, match="differ only in letter case"):
        result = rowdist.outliers(rowdist.table(connection, "sales"))
    assert [(c.name, c.values) for c in result.metric.encoder.features] == [
        ("shop", ("1", "2", "9")),
        ("word", ("A", "a", "a\0")),
    ]
    assert result.to_frame()["number"].tolist() == [7, 5, 6]


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2, 10**20],
        [1, 2, 2**63 + 5],
        pd.arrays.SparseArray([0, 1.5, 100]),
        [decimal.Decimal(1), 2.5, decimal.Decimal("Infinity")],
        [decimal.Decimal(1) / 3, decimal.Decimal.from_float(19.99), decimal.Decimal(10**12)],
        np.array([1, 2, 9], ">f8"),
        pd.period_range("2024-01", periods=3, freq="M"),
        [dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 5), dt.datetime(2024, 1, 1, 9)],
    ],
)
def test_numbers_in_any_container_are_numeric(cells):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object if isinstance(cells, list) else None)})
    metric = rowdist.fit(frame)
    assert isinstance(metric.encoder.features[0], NumericFeature)
    assert (np.diff(metric.pairwise(frame)[0]) > 0).all()


def test_ordered_categorical_is_ordinal_in_any_container(tmp_path):
    x = np.arange(90.0) ** 2
    sizes = pd.Categorical(["L", "S", "M"] * 30, ["S", "M", "L", "XL"], ordered=True)
    mixed = pd.Categorical([1, 2, "3+"] * 30, [1, 2, "3+"], ordered=True)
    frame = pd.DataFrame({"band": pd.qcut(x, 3), "size": sizes, "rooms": mixed}, index=x)
    frame[["size"]].to_parquet(tmp_path / "sizes.parquet")
    for source in (frame, pa.table(frame[["band", "size"]]), tmp_path / "sizes.parquet"):
        metric = rowdist.fit(source)
        assert {feature.semantic_type for feature in metric.encoder.features} == {"ordinal"}
        assert metric.value_distances("size").index.tolist() == ["S", "M", "L", "XL"]


def test_ordinal_order_accepts_values_as_text():
    frame = pd.DataFrame(
        {"g": [1, 1.5, 2], "ok": [True, False, True], "d": pd.date_range("2020", periods=3)}
    )
    orders = {
        "g": ["2.0", "1.5", "1"],
        "ok": ["False", "True"],
        "d": [f"2020-01-0{d}" for d in "321"],
    }
    metric = rowdist.fit(frame, ordinal=orders)
    assert metric.value_distances("g").index.tolist() == [2, 1.5, 1]
    assert {feature.semantic_type for feature in metric.encoder.features} == {"ordinal"}


def test_surrogate_text_and_integer_column_names_are_accepted():
    frame = pd.DataFrame(
        {0: pd.Series(["a", "\ud800", np.float32("nan")], dtype=object), 1: [1, 2, 3]}
    )
    metric = rowdist.fit(rowdist.table(frame, key=1), exclude=None)
    assert metric.value_distances(0).index.tolist() == ["\\ud800", "a", None]


def test_unseen_number_among_words_has_the_same_distance_in_any_batch():
    metric = rowdist.fit({"rooms": [1, 2, 3, "5+"]})
    expected_distance = metric.pairwise({"rooms": [4, 1]})[0, 1]
    assert metric.pairwise({"rooms": [4]}, {"rooms": ["1"]}) == expected_distance


@pytest.mark.parametrize(
    "stored",
    [
        "DATE",
        "TIMESTAMP",
        "TIMESTAMP_S",
        "TIMESTAMP_MS",
        "TIMESTAMP_NS",
        "TIMESTAMPTZ",
        "TIMESTAMPTZ_NS",
        "TIME",
        "TIME_NS",
        "TIMETZ",
    ],
)
def test_every_duckdb_temporal_type_is_numeric(stored):
    cells = ["01:00:00", "02:00:00", "05:00:00"]
    if "STAMP" in stored or stored == "DATE":
        cells = ["2024-01-01", "2024-01-02", "2024-01-05"]
    connection = duckdb.connect()
    connection.execute(f"CREATE TABLE t AS SELECT unnest(?)::{stored} AS x", [cells])
    assert rowdist.fit(connection, "gower").pairwise(connection)[0].tolist() == [0, 0.25, 1]
