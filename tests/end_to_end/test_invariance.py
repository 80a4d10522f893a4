"""Results depend on a table's content, and not on its row order, column order or neutral names."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist import sampling
from rowdist.clustering import centroids
from rowdist.distance.embedding import fit_embedding
from rowdist.outlier_detection import scoring_job
from rowdist.validation import drift
from rowdist_sql.aggregation import statistics
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.aggregation.sampling import draw_positions
from rowdist_sql.type_inference.semantic import name_hints

pytestmark = pytest.mark.filterwarnings("ignore::rowdist.RowdistWarning")


def make_table(row_count):
    """Return columns v0 to v8, of which v5 and v6 have equal distributions, as do v7 and v8."""
    rng = np.random.default_rng(0)
    segment = rng.integers(4, size=row_count)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=row_count), "D")
    flag = np.where(rng.random(row_count) < 0.2 + 0.2 * segment, "on", "off")
    level = rng.normal(segment, 0.5).round(1)
    columns = [
        np.array(["north", "south", "east", "west"])[segment],
        rng.lognormal(segment, 0.3).round(2),
        start,
        start + pd.to_timedelta(rng.poisson(0.4, row_count), "D"),
        [f"AB-{number}" for number in rng.permutation(row_count) + 10_000],
        flag,
        rng.permutation(flag),
        level,
        rng.permutation(level),
    ]
    frame = pd.DataFrame({f"v{i}": cells for i, cells in enumerate(columns)})
    frame.loc[3, "v0"], frame.loc[5, "v1"], frame.loc[7, "v4"] = "nroth", 9000, "AB10007"
    return frame


def compute_results(frame, in_duckdb):
    """Return each task's results by the frame's index, so that row orders can be compared."""
    with duckdb.connect() as connection:
        source = frame
        if in_duckdb:
            connection.from_df(frame.assign(row_key=frame.index)).create("rows")
            source = rowdist.table(connection, "rows", key="row_key")
        metric = rowdist.fit(source)
        clusters = rowdist.cluster(source, metric=metric, starts=1)
        scores = rowdist.outliers(source, metric=metric).scores
        mistakes = rowdist.mistakes(source, metric)
    by_row = pd.DataFrame({"score": scores, "cluster": clusters.labels}, frame.index).sort_index()
    findings = mistakes.findings.select(["value", "suggestion", "confidence"]).to_pandas()
    findings = findings.set_index(frame.index[mistakes.row_indices]).rename_axis("row")
    medoids = frame.index[clusters.medoid_keys[0]] if not in_duckdb else clusters.medoid_keys[0]
    return by_row, findings.sort_values(["row", "value"]), np.asarray(medoids)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "is_sampled", "in_duckdb"), [(300, False, False), (1500, True, True)]
)
def test_results_are_independent_of_order_and_names(monkeypatch, row_count, is_sampled, in_duckdb):
    if is_sampled:
        monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 1000)
        monkeypatch.setattr(sampling, "SAMPLE_SIZE", 800)
        monkeypatch.setattr(statistics, "SAMPLE_ROW_COUNT", 500)
        monkeypatch.setattr(centroids, "SEARCH_SAMPLE_SIZE", 300)
        monkeypatch.setattr(scoring_job, "MAX_EXACT_SEARCH_COST", 0)
    frame = make_table(row_count)
    renamed = frame.set_axis([f"v{9 - i}" for i in range(9)], axis=1)
    shuffled = renamed.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)

    expected, actual = (compute_results(table, in_duckdb) for table in (frame, shuffled))

    assert len(expected[1]) > 0
    pd.testing.assert_frame_equal(actual[0], expected[0], rtol=1e-9)
    pd.testing.assert_frame_equal(actual[1], expected[1], rtol=1e-9)
    np.testing.assert_array_equal(actual[2], expected[2])


def test_sample_is_independent_of_names_among_columns_with_equal_values():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.permutation(200) % 20 for name in "abc"})
    shuffled = frame.sample(frac=1, random_state=0).set_axis(list("cab"), axis=1)
    samples = []
    for table in (frame, shuffled):
        with open_engine(table) as engine:
            samples.append(table.to_numpy()[draw_positions(engine, list("abc"), 30)])
    np.testing.assert_array_equal(*samples)


def test_drift_baseline_is_independent_of_row_order(monkeypatch):
    monkeypatch.setattr(drift, "DRIFT_SAMPLE_SIZE", 100)
    frame = make_table(300)[["v0", "v1"]]
    expected, actual = (rowdist.outliers(table).drift_baseline for table in (frame, frame[::-1]))
    assert [feature.bin_fractions.tolist() for feature in actual.monitored_features] == [
        feature.bin_fractions.tolist() for feature in expected.monitored_features
    ]


def test_embedding_is_independent_of_row_order():
    frame = make_table(700)
    metric = rowdist.fit(frame)
    expected, actual = (
        fit_embedding(metric, table).embed_rows(frame) for table in (frame, frame[::-1])
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "zip": rng.integers(10_000, 99_999, 200),
            "spend": rng.lognormal(3, 1.5, 200).round(2),
            "joined": pd.date_range("2024-01-01", periods=200),
            "floor": rng.integers(1, 6, 200),
            "tier": rng.choice(["low", "mid", "top"], 200),
            "serial": np.arange(200),
            "unused": rng.normal(size=200),
        }
    )


COLUMN_OPTIONS = {
    "numeric": ["zip", "spend", "joined"],
    "categorical": "floor",
    "ordinal": {"tier": ["low", "mid", "high", "top"]},
    "weights": {"floor": 3},
    "max_iter": 2,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection",
    [{"exclude": "unused"}, {"columns": ["zip", "spend", "joined", "floor", "tier", "serial"]}],
    ids=["exclude", "columns"],
)
@pytest.mark.parametrize("has_recorded_options", [True, False], ids=["format_3", "format_2"])
def test_like_keeps_column_options(customers, tmp_path, selection, has_recorded_options):
    metric = rowdist.fit(customers, **COLUMN_OPTIONS, **selection)
    if not has_recorded_options:
        columns = [replace(column, option=None) for column in metric.encoder.columns]
        metric = replace(metric, encoder=replace(metric.encoder, columns=columns))
    rowdist.cluster(customers, 2, metric=metric, starts=1).save(tmp_path / "earlier")
    clusters = rowdist.load(tmp_path / "earlier")
    for _ in range(2):
        clusters = rowdist.cluster(customers, like=clusters, starts=1)
        assert (clusters.metric.names, clusters.metric.options) == (metric.names, metric.options)
        np.testing.assert_array_equal(
            clusters.metric.pairwise(customers), metric.pairwise(customers)
        )


def test_like_keeps_column_options_with_another_method(customers):
    metric = rowdist.fit(customers, exclude="unused", **COLUMN_OPTIONS)
    earlier = rowdist.cluster(customers, 2, metric=metric, starts=1)
    later = rowdist.cluster(customers, like=earlier, metric="gower", starts=1).metric
    assert (later.method, later.names, later.user_weights) == ("gower", metric.names, {"floor": 3})
    assert later.summary()["kind"]["floor"].startswith("categorical")


@pytest.mark.parametrize(
    ("has_hint", "matching_names", "other_names"),
    [
        (
            name_hints.is_code_name,
            ["home_phone", "homePhone", "Home Phone", "telephone", "SHIPZIP", "HTTPStatus"],
            [
                "revenue_iphone",
                "revenueIphone",
                "revenue_iPhone",
                "Sold IPhone",
                "gzip",
                "headphone",
            ],
        ),
        (
            name_hints.is_time_name,
            ["event_time", "eventTime", "Event Date", "datetime", "timestamp_ms"],
            ["overtime", "votes_candidate", "Lifetime", "format", "qualität"],
        ),
        (
            name_hints.is_birth_name,
            ["date_of_birth", "birthDate", "Birthday"],
            ["rebirth", "stillbirths"],
        ),
    ],
)
def test_name_hints_match_whole_words(has_hint, matching_names, other_names):
    assert [name for name in matching_names + other_names if has_hint(name)] == matching_names


def infer_semantic_type(numbers):
    return rowdist.fit(pd.DataFrame({"v": numbers})).summary()["kind"]["v"]


@pytest.mark.parametrize("low_fraction", [0.45, 0.5, 0.55])
@pytest.mark.parametrize("modes", [(0, 10), (0, -40), (4, 100)])
def test_symmetric_bimodal_column_is_not_skewed(modes, low_fraction):
    rng = np.random.default_rng(0)
    centers = np.where(rng.random(2000) < low_fraction, *modes)
    assert infer_semantic_type(rng.normal(centers, 1)) == "numeric"


@pytest.mark.parametrize("negative_fraction", [0, 0.25, 0.5])
def test_long_tailed_column_is_compared_by_ratio(negative_fraction):
    rng = np.random.default_rng(0)
    signs = np.where(rng.random(2000) < negative_fraction, -1, 1)
    assert "by ratio" in infer_semantic_type(signs * rng.lognormal(3, 1.2, 2000))
