"""Redundant and co-missing columns share one weight in the default method."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import rowdist
from rowdist_sql.type_inference.semantic import profiling
from support.metric_laws import assert_metric
from support.redundant_tables import (
    make_co_missing_columns,
    make_copied_columns,
    make_customers,
    make_long_tailed_table,
    to_categories,
)


def make_hierarchy_columns(rng, row_count, value_counts):
    code = rng.integers(value_counts[0], size=row_count)
    return {f"level{size}": to_categories(code % size, f"l{size}_") for size in value_counts}


def make_monotonic_columns(rng, row_count):
    x = rng.lognormal(0, 0.5, row_count)
    return {"x": x, "log": np.log(x), "falling": -3 * x}


def make_discretized_columns(rng, row_count, cuts, as_text=True):
    x = rng.normal(50, 15, row_count).round()
    bin_indices = np.digitize(x, cuts)
    return {"x": x, "band": to_categories(bin_indices) if as_text else bin_indices}


def make_one_hot_columns(
    rng, row_count, column_count, is_skewed=False, include_source=False, first_code=0
):
    frequencies = 0.6 ** np.arange(column_count) if is_skewed else np.ones(column_count)
    code = rng.choice(column_count, row_count, p=frequencies / frequencies.sum())
    indicators = {f"is{n}": (code == n).astype(int) for n in range(first_code, column_count)}
    return indicators | ({"source": to_categories(code)} if include_source else {})


def make_service_columns(rng, row_count):
    """Return six binary columns that all hold the placeholder "No service" in the same rows."""
    return make_co_missing_columns(
        rng, row_count, 0, 6, missing_fraction=0.22, value_count=2, placeholder="No service"
    )


def make_no_internet_columns(rng, row_count):
    service_columns = make_service_columns(rng, row_count)
    has_no_service = service_columns["t0"] == "No service"
    line = to_categories(rng.integers(2, size=row_count), "line").mask(has_no_service, "No")
    return service_columns | {"line": line}


REDUNDANT_CASES = {
    "copy": make_copied_columns,
    "copy of two values": partial(make_copied_columns, value_count=2),
    "five copies": partial(make_copied_columns, column_count=5),
    "copy with 2% errors": partial(make_copied_columns, error_rate=0.02),
    "four copies of two values with 2% errors": partial(
        make_copied_columns, value_count=2, column_count=4, error_rate=0.02
    ),
    "skewed copy with 1% errors": partial(
        make_copied_columns, value_count=2, error_rate=0.01, probabilities=[0.85, 0.15]
    ),
    "copies with a fifth missing": lambda rng, row_count: {
        name: cells.mask(rng.random(row_count) < 0.2)
        for name, cells in make_copied_columns(rng, row_count, column_count=3).items()
    },
    "hierarchy": partial(make_hierarchy_columns, value_counts=[600, 120, 24, 4]),
    "short hierarchy": partial(make_hierarchy_columns, value_counts=[12, 3]),
    "monotone": make_monotonic_columns,
    "two bins": partial(make_discretized_columns, cuts=[55]),
    "top bin": partial(make_discretized_columns, cuts=[68]),
    "four bins": partial(make_discretized_columns, cuts=[30, 45, 62]),
    "decades": partial(make_discretized_columns, cuts=range(10, 100, 10)),
    "decades as numbers": partial(make_discretized_columns, cuts=range(10, 100, 10), as_text=False),
    **{f"one-hot {n}": partial(make_one_hot_columns, column_count=n) for n in (3, 4, 7, 12)},
    **{
        f"skewed one-hot {n}": partial(make_one_hot_columns, column_count=n, is_skewed=True)
        for n in (3, 8)
    },
    **{
        f"one-hot {n} without the first": partial(
            make_one_hot_columns, column_count=n, first_code=1
        )
        for n in (3, 4, 8)
    },
    "one-hot and its source": partial(make_one_hot_columns, column_count=5, include_source=True),
}
CO_MISSING_CASES = {
    "numbers missing together": partial(make_co_missing_columns, numeric_count=6, text_count=0),
    "text missing together": partial(make_co_missing_columns, numeric_count=0, text_count=6),
    "both, half missing": partial(
        make_co_missing_columns, numeric_count=4, text_count=4, missing_fraction=0.5
    ),
    "both, mostly missing": partial(
        make_co_missing_columns, numeric_count=3, text_count=3, missing_fraction=0.9
    ),
    "no service": make_service_columns,
    "no internet": make_no_internet_columns,
    "many values missing together": partial(
        make_co_missing_columns, numeric_count=0, text_count=8, missing_fraction=0.4, value_count=10
    ),
}


def make_case_table(case, seed, row_count=1500):
    """Return the segment labels, the customers with the columns of `case`, and those names."""
    rng = np.random.default_rng(seed)
    segment, frame = make_customers(rng, row_count)
    extra_columns = (REDUNDANT_CASES | CO_MISSING_CASES)[case](rng, row_count)
    return segment, frame.assign(**extra_columns), list(extra_columns)


def compute_mean_distances(metric, frame):
    """Return each column's mean contribution to the distance between two random rows."""
    cells = metric.encoder.encode_rows(frame).cells
    shuffled = np.random.default_rng(0).permutation(cells)
    return pd.Series(metric.compute_column_distances(cells, shuffled).mean(axis=0), metric.names)


@pytest.mark.slow
@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("case", REDUNDANT_CASES | CO_MISSING_CASES)
def test_redundant_and_co_missing_columns_do_not_dominate_clustering(case, k):
    segment, frame, _ = make_case_table(case, seed=1 if k else 2)
    assert adjusted_rand_score(segment, rowdist.cluster(frame, k).labels) > 0.9


@pytest.mark.parametrize("case", REDUNDANT_CASES)
def test_redundant_group_has_the_weight_of_one_independent_column(case):
    _, frame, extra_columns = make_case_table(case, 0)
    frame["alone"] = to_categories(np.random.default_rng(99).integers(4, size=len(frame)))
    means = compute_mean_distances(rowdist.fit(frame), frame)
    assert 0.5 < means[extra_columns].sum() / means["alone"] < 1.5


@pytest.mark.parametrize("case", CO_MISSING_CASES)
def test_co_missingness_gives_no_weight_bonus(case):
    _, frame, extra_columns = make_case_table(case, 0)
    assert rowdist.fit(frame).summary()["weight"][extra_columns].between(0.95, 1.25).all()


@pytest.mark.slow
@pytest.mark.parametrize("k", [3, None])
def test_hierarchy_with_infrequent_values_shares_one_weight(k):
    rng = np.random.default_rng(0)
    segment, frame = make_customers(rng, 12_000)
    extra_columns = make_hierarchy_columns(rng, 12_000, [4800, 2400, 48, 4])
    frame = frame.assign(**extra_columns)
    metric = rowdist.fit(frame)
    assert metric.summary()["weight"][list(extra_columns)].sum() < 1.5
    assert adjusted_rand_score(segment, rowdist.cluster(frame, k, metric=metric).labels) > 0.9


@pytest.mark.parametrize("row_count", [12, 30, 60, 200])
def test_independent_columns_are_not_redundant_in_small_tables(row_count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        value_counts = [row_count * 3, row_count, row_count // 2, 2, 2, 2, 2, 3, 5]
        frame = pd.DataFrame(
            {
                f"c{i}": to_categories(rng.integers(n, size=row_count))
                for i, n in enumerate(value_counts)
            }
        )
        frame["x"] = rng.normal(size=row_count)
        assert rowdist.fit(frame, columns=list(frame)).weights.min() > 0.9


def test_columns_that_separate_small_segments_keep_their_weight():
    rng, segment = np.random.default_rng(0), np.repeat([0, 1, 2], [1900, 80, 20])
    frame = pd.DataFrame(
        {
            "account": to_categories(segment),
            "payment": to_categories(segment, "p"),
            "spend": rng.normal(np.array([100, 300, 500])[segment], 25),
            "items": rng.normal(np.array([10, 50, 30])[segment], 3),
            "region": rng.choice(["north", "south"], 2000),
        }
    )
    clusters = rowdist.cluster(frame, 3)
    assert clusters.centroids.grid.feature_weights[:2].min() > 0.9
    assert not set(clusters.labels[segment == 0]) & set(clusters.labels[segment > 0])


@pytest.mark.parametrize("error_rate", [0, 0.02, 0.1])
def test_redundant_columns_define_clusters_when_the_rest_is_noise(error_rate):
    rng = np.random.default_rng(0)
    noise = {f"noise{i}": to_categories(rng.integers(3, size=1500)) for i in range(3)}
    frame = pd.DataFrame(make_copied_columns(rng, 1500, 3, 4, error_rate) | noise)
    assert adjusted_rand_score(frame["copy0"], rowdist.cluster(frame, 3).labels) > 0.8


def make_shop_table(rng, row_count=1000):
    segment = rng.integers(3, size=row_count)
    return segment, pd.DataFrame(
        {
            "product": to_categories(segment, "p"),
            "delivery": to_categories(segment, "d"),
            "total": rng.normal(np.array([10, 60, 400])[segment], np.array([2, 10, 50])[segment]),
            "till": to_categories(rng.integers(2, size=row_count), "t"),
            "clerk": to_categories(rng.integers(3, size=row_count), "c"),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("k", [3, None])
def test_number_with_gaps_between_categories_reinforces_clusters(k):
    segment, frame = make_shop_table(np.random.default_rng(0))
    assert adjusted_rand_score(segment, rowdist.cluster(frame, k).labels) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["copy", "five copies", "short hierarchy", "monotone", "four bins", "one-hot 4"]
)
def test_dependency_violation_is_an_outlier(case):
    _, frame, extra_columns = make_case_table(case, 0)
    cells = frame[extra_columns[-1]]
    row_index = np.flatnonzero(cells == cells.min())[0]
    frame.loc[row_index, extra_columns[-1]] = cells.max()
    scores = rowdist.outliers(frame).scores
    assert np.sum(scores >= scores[row_index]) <= 15


@pytest.mark.parametrize("column_count", [1, 2, 5])
def test_typo_in_redundant_column_is_an_outlier(column_count):
    rng = np.random.default_rng(0)
    frame = make_customers(rng)[1].assign(
        **make_copied_columns(rng, 1500, column_count=column_count)
    )
    frame.loc[0, "copy0"] = "typo"
    scores = rowdist.outliers(frame).scores
    assert np.sum(scores >= scores[0]) <= 15


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_metric_axioms_hold_with_redundant_co_missing_and_rare_values(seed, monkeypatch):
    max_frequent_count = [400, 8, 30][seed % 3]  # at 400, the row count, no value is infrequent
    monkeypatch.setattr(profiling, "MAX_FREQUENT_COUNT", max_frequent_count)
    rng = np.random.default_rng(seed)
    frame = make_long_tailed_table(rng, 400, [1.2, 1.6, 2.2, 3][seed % 4], 2).drop(columns="amount")
    extra_columns = make_co_missing_columns(rng, 400, 2, 3) | make_copied_columns(rng, 400)
    frame = frame.assign(**extra_columns).round(1)
    frame.loc[rng.random(400) < 0.2, ["t0", "t1", "tail0"]] = "No service"  # a placeholder
    metric = rowdist.fit(frame[:300])
    for name in frame:  # one column at a time, so that no other masks a violation
        queries = frame.iloc[[0] * 200].assign(**{name: frame[name][200:].to_numpy()})
        assert_metric(metric.pairwise(queries), queries.replace(-0.0, 0.0).reset_index(drop=True))
