"""The scalar distances, on vectors of a category, a number in three bins and a number in one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowdist.kernels.pair_distance import (
    compute_distances_to_vector,
    compute_indexed_distances,
    compute_pair_distance,
)

CATEGORY_TABLE = np.arange(1.0, 26).reshape(5, 5)
EDGES = np.array([-0.5, 1.0])
SLOPES = np.arange(1.0, 10).reshape(3, 3) / 7
PARAMETERS = np.concatenate([CATEGORY_TABLE.ravel(), EDGES, SLOPES.ravel(), [0.3]])
LAYOUT = np.array([[0, 0, 5, 1], [25, 27, 3, 0], [36, 36, 1, 0]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_vectors(rng, count):
    """Return vectors that include out-of-range codes, and numbers equal to a bin edge."""
    columns = rng.integers(-3, 7, count), rng.integers(-4, 5, count) / 2, rng.random(count)
    return np.column_stack(columns)


def compute_expected(a, b):
    index_a, index_b = (np.clip(vector[..., 0] + 1, 0, 4).astype(int) for vector in (a, b))
    bin_a, bin_b = (np.searchsorted(EDGES, vector[..., 1]) for vector in (a, b))
    differences = abs(a - b)
    category_term = np.where(differences[..., 0] > 0, CATEGORY_TABLE[index_a, index_b], 0)
    return category_term + SLOPES[bin_a, bin_b] * differences[..., 1] + 0.3 * differences[..., 2]


@pytest.mark.parametrize("row_count", [0, 1, 65])
def test_distances_to_vector_match_reference(rng, row_count):
    a = draw_vectors(rng, row_count)
    for b in draw_vectors(rng, 20):
        distances = compute_distances_to_vector(PARAMETERS, LAYOUT, a, b)
        assert_array_equal(distances, compute_expected(a, b))


@pytest.mark.parametrize("row_count", [0, 1, 65])
def test_indexed_distances_match_decoded_vectors(rng, row_count):
    values, offsets = draw_vectors(rng, 10).T.ravel(), np.array([0, 10, 20])
    a = rng.integers(10, size=(row_count, 3), dtype=np.int32)
    for b in rng.integers(10, size=(20, 3), dtype=np.int32):
        distances = compute_indexed_distances(PARAMETERS, LAYOUT, values, offsets, a, b)
        assert_array_equal(distances, compute_expected(values[offsets + a], values[offsets + b]))


def test_pair_distance_sums_three_addends_per_entry(rng):
    def split_addends(vector):
        return np.outer(vector, [0.5, 0.25, 0.25]).ravel()

    for a, b in zip(draw_vectors(rng, 100), draw_vectors(rng, 100), strict=True):
        distance = compute_pair_distance(PARAMETERS, LAYOUT, split_addends(a), split_addends(b))
        assert distance == pytest.approx(compute_expected(a, b), rel=1e-14)


def test_fractional_category_code_gives_nan():
    integral, fractional = np.zeros(9), np.full(9, 0.1)
    assert np.isnan(compute_pair_distance(PARAMETERS, LAYOUT, integral, fractional))
    assert np.isnan(compute_pair_distance(PARAMETERS, LAYOUT, fractional, integral))
