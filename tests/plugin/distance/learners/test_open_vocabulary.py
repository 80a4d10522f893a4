"""Rare and unseen values are outliers in a closed vocabulary, but not in an open one.

A column's vocabulary is open if new values keep appearing, as in a long-tailed distribution.
"""

import numpy as np
import pytest

import rowdist
from rowdist_integrations.pyod import KNN, LOF, MultiScale
from support.redundant_tables import (
    make_customers,
    make_long_tailed_table,
    to_categories,
)
from support.tables import make_clustered_table


def test_typo_does_not_form_a_cluster():
    frame = make_clustered_table(3, 60, 0)[0]
    frame.loc[0, "kind"] = "typo"
    assert rowdist.cluster(frame).k == 3


@pytest.mark.slow
@pytest.mark.parametrize("column_count", [1, 3])
@pytest.mark.parametrize("exponent", [1.2, 2.2])
@pytest.mark.parametrize("row_count", [1000, 4000])
def test_unseen_values_are_not_outliers_in_an_open_vocabulary(row_count, exponent, column_count):
    flagged_fractions = []
    for seed in range(3):  # a threshold at rank 10 of 1,000 has a relative error of 1/3
        rng = np.random.default_rng(seed)
        frame = make_long_tailed_table(rng, row_count + 3000, exponent, column_count)
        train, new_rows = frame[:row_count], frame[row_count:]
        metric = rowdist.fit(train)
        detectors = [
            detector_class(contamination=0.01, metric=metric).fit(train)
            for detector_class in (MultiScale, KNN, LOF)
        ]
        flagged_fractions.append([detector.predict(new_rows).mean() for detector in detectors])
    assert np.mean(flagged_fractions, axis=0).max() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("value_count", [3, 40, 1500])
def test_unseen_and_singleton_values_are_outliers_in_a_closed_vocabulary(value_count):
    rng = np.random.default_rng(0)
    _, frame = make_customers(rng, 15_000)
    frame["status"] = to_categories(rng.integers(value_count, size=15_000))
    frame.loc[:4, "status"] = [f"typo{n}" for n in range(5)]
    result = rowdist.outliers(frame)
    unseen_scores = result.score(frame[100:200].assign(status="drone"))
    threshold = np.quantile(result.scores, 0.99)
    assert np.median(result.scores[:5]) > threshold
    assert np.median(unseen_scores) > threshold
