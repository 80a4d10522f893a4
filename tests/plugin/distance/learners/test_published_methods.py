"""Properties that every published method must have, also on degenerate tables."""

import itertools

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from rowdist.distance.learners.e2dm_paper import BINNING_METHODS
from rowdist_sql.errors import RowdistWarning
from rowdist_sql.type_inference.semantic import profiling

METHODS_WITHOUT_BINNING = ["gower", "eskin", "of", "iof", "dilca", "condist"]
SETTINGS = {  # keyword arguments of `rowdist.fit`, by test id
    **{name: {"method": name} for name in METHODS_WITHOUT_BINNING},
    **{name: {"method": "e2dm-paper", "binning": name, "max_iter": 3} for name in BINNING_METHODS},
}
parametrize_settings = pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)


@pytest.mark.parametrize(
    ("method", "frame"),
    [
        ("iof", pd.DataFrame({"p": list("aaabbc")})),
        ("dilca", pd.DataFrame(itertools.product("abc", "de"), columns=["p", "q"])),
    ],
)
def test_zero_distance_between_different_values_warns(method, frame):
    with pytest.warns(RowdistWarning, match="distance 0 in 'p'"):
        assert rowdist.fit(frame, method).value_distances("p").loc["a", "c"] == 0
    assert not METHODS[method].is_metric


DEGENERATE_TABLES = {
    "one row": {"p": ["a"], "x": [1.5]},
    "two rows": {"p": ["a", "b"], "x": [1.5, 2]},
    "one category": {"p": ["a", "b", None, "a"]},
    "one number": {"x": [1.5, 2, None, 9]},
    "constants": {"p": ["a"] * 4, "q": [None] * 4, "x": [1.5] * 4, "y": [1.5, 2, 2, 3]},
    "infinity": {"p": list("aabbc"), "x": [-np.inf, 1.5, 2, None, np.inf]},
    "one finite number": {"p": list("aabc"), "x": [1.5, 1.5, np.inf, None]},
    "extreme range": {"p": list("aabbcc"), "x": [-1e300, 0.1, 0.2, 0.3, 1e300, np.inf]},
    "tiny range": {"p": list("aabc"), "x": [1e16, 1e16 + 2, 1e16, 1e16 + 4]},
    "mostly ties": {"p": list("ab" * 10), "x": [0.5] * 19 + [3]},
    "ordinal": {
        "p": list("aabbc"),
        "o": pd.Categorical(["M", "S", None, "XL", "S"], ["XS", "S", "M", "L", "XL"], ordered=True),
    },
    "one rank": {"p": list("aab"), "o": pd.Categorical(["M"] * 3, ["S", "M"], ordered=True)},
}


def assert_valid_distances(distances, method):
    assert np.isfinite(distances).all()
    assert (distances >= 0).all()
    assert (distances == distances.T).all()
    assert not distances.diagonal().any()
    if METHODS[method].is_metric:
        two_step_distances = (distances[:, :, None] + distances).min(axis=1)
        assert (distances <= two_step_distances * (1 + 1e-5)).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("table", DEGENERATE_TABLES.values(), ids=DEGENERATE_TABLES)
@parametrize_settings
def test_degenerate_tables_give_valid_distances(setting, table):
    frame = pd.DataFrame(table)
    assert_valid_distances(rowdist.fit(frame, **setting).pairwise(frame), setting["method"])


@pytest.mark.slow
@parametrize_settings
def test_infrequent_and_unseen_values_have_positive_distance(setting, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_FREQUENT_COUNT", 1020)  # v1028 and v1029 are infrequent
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(1030).repeat(2), rng.integers(1000, size=500)]
    frame = pd.DataFrame({"p": [f"v{code:04}" for code in codes], "q": codes % 3 == 0})
    queries = pd.DataFrame({"p": ["v1028", "v1029", "new", "newer", "v0001", "v0002"], "q": True})
    metric = rowdist.fit(frame, **setting)
    distances = metric.pairwise(queries)
    assert_valid_distances(distances, setting["method"])
    assert distances[0, 1] > 0
    assert distances[2, 3] == distances[2, 0] == distances.max()


@pytest.mark.slow
@parametrize_settings
def test_saving_column_order_and_search_preserve_distances(setting, orders, tmp_path):
    rowdist.fit(orders, **setting).save(tmp_path / "metric")
    metric = rowdist.load(tmp_path / "metric")
    distances = metric.pairwise(orders)
    reordered = rowdist.fit(orders[orders.columns[::-1]], **setting)
    np.testing.assert_array_equal(reordered.pairwise(orders), distances)
    np.fill_diagonal(distances, np.inf)
    np.testing.assert_array_equal(metric.neighbors(orders, 5)[0], np.sort(distances)[:, :5])


@pytest.mark.parametrize(
    "method", ["e2dm-paper", "condist", "dilca", "gower", "eskin", "of", "iof"]
)
def test_outliers_and_cluster_accept_each_method(method):
    rng = np.random.default_rng(0)
    is_left = np.arange(150) < 100
    frame = pd.DataFrame({name: is_left * 9 + rng.normal(size=150) for name in "xy"})
    frame["p"] = np.where(is_left, "left", "right")
    frame.loc[0, ["x", "y"]] = [-6, 15]
    assert rowdist.outliers(frame, 5, metric=method).scores.argmax() == 0
    labels = rowdist.cluster(frame, 2, metric=method).labels
    assert ((labels == labels[1]) == is_left)[1:].all()
