"""Fitting and scoring from several threads and forked processes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rowdist


def compute_outlier_scores(seed):
    return rowdist.outliers(rowdist.demo.orders(2000, seed % 2)).scores


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_processes_give_identical_results(orders):
    expected = [compute_outlier_scores(0), compute_outlier_scores(1)] * 2
    source = rowdist.table(orders)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(compute_outlier_scores, range(4))), expected)
        metrics = pool.map(rowdist.fit, [source] * 4)
        assert len({metric.pairwise(source).sum() for metric in metrics}) == 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        forked_scores = pool.map_async(compute_outlier_scores, range(4)).get(timeout=120)
        np.testing.assert_array_equal(forked_scores, expected)
