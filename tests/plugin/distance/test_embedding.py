"""The landmark MDS embedding of a metric."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import rowdist
from rowdist.distance.embedding import fit_embedding
from rowdist.distance.learners import METHODS


def test_collinear_rows_are_embedded_exactly():
    line = pd.DataFrame({"x": [0.0, 1.0, 4.0, 10.0]})
    embedding = fit_embedding(rowdist.fit(line, "gower"), line, 3)
    points = embedding.embed_rows(pd.DataFrame({"x": [0.0, 10.0, 2.5]}))
    np.testing.assert_allclose(pdist(points), [1, 0.25, 0.75], atol=1e-5)
    assert not points[:, 1:].any()
    assert embedding.median_relative_error < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_median_relative_error_matches_all_pairs(method):
    orders = rowdist.demo.orders(1500)
    metric = rowdist.fit(orders, method)
    distances = squareform(metric.pairwise(orders), checks=False)
    errors = []
    for dimensions in (2, 16):
        embedding = fit_embedding(metric, orders, dimensions)
        euclidean = pdist(embedding.embed_rows(orders))
        measured = np.median(np.abs(euclidean[distances > 0] / distances[distances > 0] - 1))
        assert embedding.median_relative_error == pytest.approx(measured, rel=0.15)
        errors.append(measured)
    assert errors[1] < 0.25
    if METHODS[method].is_metric:  # extra axes cannot fit a non-metric
        assert errors[1] < errors[0]


@pytest.mark.slow
def test_coordinates_depend_only_on_seed_and_row(orders):
    metric = rowdist.fit(orders)
    embedding = fit_embedding(metric, orders, seed=3)
    points = embedding.embed_rows(orders)
    np.testing.assert_array_equal(fit_embedding(metric, orders, seed=3).embed_rows(orders), points)
    assert not np.array_equal(fit_embedding(metric, orders, seed=4).embed_rows(orders), points)
    single_point = pickle.loads(pickle.dumps(embedding)).embed_rows(orders[7:8])
    np.testing.assert_allclose(single_point, points[7:8], atol=1e-6)


@pytest.mark.parametrize("extreme", [1e12, np.inf])
def test_extreme_row_does_not_change_the_axes(orders, extreme):
    clean = orders[:300]
    metric = rowdist.fit(clean, "gower")
    dirty = pd.concat([clean, clean[:1].assign(total=extreme)])
    points = fit_embedding(metric, dirty).embed_rows(dirty)
    assert np.isfinite(points).all()
    np.testing.assert_allclose(
        pdist(points[:-1]), pdist(fit_embedding(metric, clean).embed_rows(clean)), atol=0.02
    )


@pytest.mark.parametrize("values", [["a"], ["a"] * 9, ["a"] * 99 + ["b"]])
def test_one_or_two_distinct_rows_are_embedded_exactly(values):
    frame = pd.DataFrame({"x": values})
    metric = rowdist.fit(frame, "gower")
    embedding = fit_embedding(metric, frame)
    euclidean = squareform(pdist(embedding.embed_rows(frame)))
    np.testing.assert_allclose(euclidean, metric.pairwise(frame), atol=1e-6)
    assert embedding.median_relative_error < 1e-6


def test_zero_dimensions_and_empty_table_are_rejected(orders):
    metric = rowdist.fit(orders, "gower")
    with pytest.raises(rowdist.RowdistError, match="dimensions"):
        fit_embedding(metric, orders, 0)
    with pytest.raises(rowdist.RowdistError, match="no rows"):
        fit_embedding(metric, orders[:0])
