"""The tiled distance matrix, against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from rowdist.kernels.distance import compute_distance_matrix, compute_manhattan_distances
from support.reference_distance import TERM_CONFIGURATIONS, TILE_BOUNDARY_SIZES, ReferenceDistance


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=TERM_CONFIGURATIONS)
def terms(request, rng):
    return ReferenceDistance.make_random(rng, **TERM_CONFIGURATIONS[request.param])


def test_distance_matrix_is_bit_exact(rng, terms):
    shapes = [(size_a, size_b) for size_a in (0, 1, 65) for size_b in TILE_BOUNDARY_SIZES]
    for size_a, size_b in [*shapes, (600, 700)]:  # the last shape is split across threads
        a, b = terms.draw_rows(rng, size_a), terms.draw_rows(rng, size_b)
        points_a, points_b = terms.build_points(a), terms.build_points(b)
        distances = compute_distance_matrix(terms.pack_tables(), points_a, points_b)
        assert_array_equal(distances, terms.compute_matrix(a, b), strict=True)


@pytest.mark.parametrize("row_count", TILE_BOUNDARY_SIZES)
@pytest.mark.parametrize("column_count", [0, 1, 70])
def test_manhattan_distances_match_scipy(rng, row_count, column_count):
    # The array is not contiguous, and its values are exact in float32.
    vectors = rng.integers(-99, 99, (column_count, row_count)).T / 8
    assert_array_equal(compute_manhattan_distances(vectors), cdist(vectors, vectors, "cityblock"))
