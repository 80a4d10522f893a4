"""The metric axioms and ordinal order hold for every method that declares is_metric."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from support.metric_laws import assert_metric
from support.tables import (
    append_unseen_rows,
    make_independent_table,
    make_random_table,
)

TRUE_METRIC_METHODS = [name for name, method in METHODS.items() if method.is_metric]


@pytest.mark.parametrize("frame", [*map(make_random_table, range(40)), make_independent_table()])
def test_default_method_satisfies_metric_axioms(frame):
    rows = append_unseen_rows(frame)
    assert_metric(rowdist.fit(frame).pairwise(rows), rows)


@pytest.mark.slow
@pytest.mark.parametrize("method", TRUE_METRIC_METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_method_with_is_metric_satisfies_metric_axioms(method, seed):
    frame = make_random_table(seed)
    assert_metric(rowdist.fit(frame, method).pairwise(frame), frame)


@pytest.mark.parametrize("seed", range(4))
def test_exact_transport_satisfies_axioms_and_approximates_tree_transport(seed):
    frame = make_random_table(seed, 120)
    exact = rowdist.fit(frame, transport="exact").pairwise(frame)
    assert_metric(exact, frame)
    assert np.abs(exact - rowdist.fit(frame).pairwise(frame)).mean() < 0.05


@pytest.mark.parametrize("method", TRUE_METRIC_METHODS)
def test_ordinal_distances_increase_with_rank(method):
    frame = pd.DataFrame(
        {"level": ["low", "high"] * 20 + ["mid"] * 9, "like": ["a"] * 40 + ["b"] * 9}
    )
    order = ["low", "mid", "high", "top"]
    table = rowdist.fit(frame, method, ordinal={"level": order}).value_distances("level")
    assert table.index.tolist() == order
    assert (np.diff(table.loc["low"]) > 0).all()
