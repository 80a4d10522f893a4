"""Exported feature SQL gives the values that the encoder gives, or the export is refused."""

from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import rowdist
from rowdist_sql.export.dialects import get_dialect
from rowdist_sql.export.expressions import FeatureCompiler
from rowdist_sql.features.columns import FeatureTransform
from support.servers import select_databases

GROUP_MARKS = " '\u00a0\u2009\u202f\u2019"
TIMESTAMPS = pd.date_range("2024-01-01", periods=99, freq="7h")


def store_texts(database, texts):
    database.create("t", "n INTEGER, x TEXT", list(enumerate(texts)))


def run_query(database, query):
    if database.system == "duckdb":
        with duckdb.connect(database.source) as connection:
            return connection.sql(query).fetchall()
    with database.create_engine(poolclass=sa.NullPool).connect() as connection:
        return connection.execution_options(no_parameters=True).exec_driver_sql(query).all()


def select_feature(database, encoder, feature):
    """Return the exported value of `feature` in each row of the table t."""
    dialect = get_dialect(database.system)
    sql = dialect.render_sql(FeatureCompiler(encoder.columns, dialect).compile_feature(feature))
    return [value for (value,) in run_query(database, f"SELECT {sql} FROM t ORDER BY n")]


def select_labels(database, clusters):
    query = clusters.to_sql("t", database.system)
    return [
        label for (label,) in run_query(database, f"SELECT cluster FROM ({query}) q ORDER BY n")
    ]


@pytest.mark.parametrize("fitted_format", ["{}", "{}.5"])
def test_numbers_with_group_marks_are_parsed(database, fitted_format):
    encoder = rowdist.fit({"x": [fitted_format.format(37 * n) for n in range(45)]}).encoder
    numbers = {"2_425": 2425, "2_425.5": 2425.5, " -1_234_567.25 ": -1234567.25, "+12_000": 12000}
    texts = [text.replace("_", mark) for mark in GROUP_MARKS for text in numbers]
    store_texts(database, texts)
    expected = list(numbers.values()) * len(GROUP_MARKS)
    assert encoder.encode_rows({"x": texts}).cells[:, 0].tolist() == expected
    assert select_feature(database, encoder, encoder.features[0]) == expected


def test_misplaced_group_marks_are_not_parsed(database):
    encoder = rowdist.fit({"x": [f"{37 * n}.5" for n in range(45)]}).encoder
    texts = ["24 25", "2425 000", "2'42", "2 425.123 4", "'425", "0 425", "2 kg", "+-2 425", " "]
    store_texts(database, texts)
    assert select_feature(database, encoder, encoder.features[0]) == [None] * len(texts)


@pytest.mark.slow
def test_labels_of_grouped_numbers_equal_predict(database):
    numbers = np.random.default_rng(0).normal(3000, 1500, 120)
    texts = [f"{number:,.1f}".replace(",", GROUP_MARKS[i % 6]) for i, number in enumerate(numbers)]
    store_texts(database, texts)
    clusters = rowdist.cluster({"x": texts}, 4)
    assert select_labels(database, clusters) == clusters.predict({"x": texts}).tolist()


@pytest.mark.slow
@select_databases("sqlite")
@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%H:%M", "%Y%m%d"],
)
def test_sqlite_labels_of_iso_dates_equal_predict(database, date_format):
    timestamps = pd.date_range("2024-01-01", periods=99, freq="31h")
    texts = timestamps.strftime(date_format).tolist()
    store_texts(database, texts)
    clusters = rowdist.cluster({"x": texts}, 4)
    assert select_labels(database, clusters) == clusters.predict({"x": texts}).tolist()


@pytest.mark.parametrize(
    "date_format",
    [
        "%d %b %Y",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%Y-%m",
        "%Y-%m-%d %I:%M %p",
        "%Y-%m-%d %H:%M UTC",
        "%I:%M %p",
    ],
)
def test_sqlite_export_of_non_iso_dates_is_refused(date_format, tmp_path):
    rowdist.fit({"x": TIMESTAMPS.strftime(date_format).tolist()}).save(tmp_path / "metric")
    encoder = rowdist.load(tmp_path / "metric").encoder
    compiler = FeatureCompiler(encoder.columns, get_dialect("sqlite"))
    with pytest.raises(rowdist.RowdistError, match=r"'x' cannot be expressed in SQLite.*ISO 8601"):
        compiler.compile_feature(encoder.features[0])


@dataclass(frozen=True)
class CentsTransform(FeatureTransform):
    name = "cents"

    def build_sql(self, operands):
        return operands.build_modulo(f"{operands.number} * 100", 100)


def test_new_transform_is_encoded_and_exported_from_one_definition(database):
    database.create("t", "n INTEGER, x DOUBLE PRECISION", [(0, 1.25), (1, -0.25), (2, 7.5)])
    rows = {"x": [1.25, -0.25, 7.5]}
    encoder = rowdist.fit(rows, "gower").encoder
    feature = replace(encoder.features[0], transform=CentsTransform())
    encoded_rows = replace(encoder, features=[feature]).encode_rows(rows)
    assert encoded_rows.cells[:, 0].tolist() == [25, 75, 50]
    assert select_feature(database, encoder, feature) == [25, 75, 50]
