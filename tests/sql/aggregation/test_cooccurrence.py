"""Co-occurrence counts equal those of pandas, whether DuckDB or NumPy computes them."""

import itertools

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist_sql.aggregation import cooccurrence
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.features.encoding import build_feature_sql
from rowdist_sql.schema.table import Table
from support.tables import make_high_cardinality_table, make_random_table


def count_cooccurrences(frame, features):
    with open_engine(frame) as engine:
        return engine.count_cooccurrences(
            features, [build_feature_sql(feature, engine.table.fields) for feature in features]
        )


def compute_bins_with_pandas(frame, feature):
    cells = frame[feature.name]
    if feature.semantic_type == "numeric":
        bins = pd.cut(cells, [-np.inf, *feature.bin_edges, np.inf], labels=False)
        return bins.fillna(feature.bin_count - 1).astype(int)
    text = [None if pd.isna(v) else str(v).lower().removesuffix(".0") for v in cells.astype(object)]
    bin_by_value = {value: min(i, feature.frequent_count) for i, value in enumerate(feature.values)}
    return pd.Series([bin_by_value[value] for value in text])


@pytest.mark.parametrize(
    "frame", [*map(make_random_table, range(15)), make_high_cardinality_table()]
)
@pytest.mark.usefixtures("short_or_long")
@pytest.mark.slow
def test_joint_counts_equal_pandas_crosstab(frame):
    features = rowdist.fit(frame, "gower").encoder.features
    counts = count_cooccurrences(frame, features)
    bins = [compute_bins_with_pandas(frame, feature) for feature in features]
    for (i, a), (j, b) in itertools.product(enumerate(features), repeat=2):
        expected = pd.crosstab(bins[i].to_numpy(), bins[j].to_numpy())
        expected = expected.reindex(
            index=range(a.bin_count), columns=range(b.bin_count), fill_value=0
        )
        np.testing.assert_array_equal(counts.get_joint_counts(i, j), expected)


@pytest.mark.usefixtures("short_or_long")
@pytest.mark.slow
def test_joint_counts_of_wide_table_equal_pandas_crosstab():
    frame = (
        pd.DataFrame(np.random.default_rng(0).integers(0, 12, (400, 60)))
        .astype(str)
        .add_prefix("c")
    )
    features = rowdist.fit(frame, "gower").encoder.features
    expected = pd.crosstab(*(compute_bins_with_pandas(frame, features[i]) for i in (0, 59)))
    np.testing.assert_array_equal(
        count_cooccurrences(frame, features).get_joint_counts(0, 59), expected
    )


@pytest.mark.parametrize(
    "frame", [*map(make_random_table, range(15)), make_high_cardinality_table()]
)
@pytest.mark.slow
def test_numpy_and_duckdb_counts_give_the_same_metric(frame, monkeypatch):
    numpy_metric = rowdist.fit(frame)
    monkeypatch.setattr("rowdist_sql.schema.table.MAX_SMALL_TABLE_ROW_COUNT", 0)
    duckdb_metric = rowdist.fit(frame)
    assert numpy_metric.summary().equals(duckdb_metric.summary())
    np.testing.assert_array_equal(numpy_metric.pairwise(frame), duckdb_metric.pairwise(frame))


@pytest.mark.parametrize("max_unnested_row_count", [0, 1000])
def test_duckdb_counts_a_small_file_as_numpy_counts_a_frame(
    tmp_path, monkeypatch, max_unnested_row_count
):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 12, (200, 55))).add_prefix("c")
    frame.to_csv(tmp_path / "table.csv", index=False)
    features = rowdist.fit(frame, "gower").encoder.features
    expected = count_cooccurrences(frame, features).matrix
    monkeypatch.setattr(cooccurrence, "MAX_UNNESTED_ROW_COUNT", max_unnested_row_count)
    monkeypatch.delattr(Table, "fetch_columns")
    with open_engine(tmp_path / "table.csv") as engine:
        engine.prepare_columns(list(frame))
        cells = [build_feature_sql(feature, engine.table.fields) for feature in features]
        np.testing.assert_array_equal(engine.count_cooccurrences(features, cells).matrix, expected)
