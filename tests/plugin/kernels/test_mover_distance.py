"""The co-occurrence mover's distance, against a linear program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from rowdist.kernels.mover_distance import compute_mover_distances
from support.reference_distance import make_distance_table


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def solve_linear_program(a, b, ground):
    lighter, heavier = sorted([a, b], key=np.sum)
    if not heavier.any():
        return 0.0
    identity, ones = np.eye(len(a)), np.ones(len(a))
    outflow, inflow = np.kron(identity, ones), np.kron(ones, identity)
    cost = linprog(ground.ravel(), A_ub=inflow, b_ub=heavier, A_eq=outflow, b_eq=lighter).fun
    return (cost + ground.max() / 2 * (heavier.sum() - lighter.sum())) / heavier.sum()


@pytest.mark.parametrize("bin_count", [1, 2, 5, 12])
@pytest.mark.parametrize("has_equal_sums", [False, True])
def test_mover_distances_match_linear_program(rng, bin_count, has_equal_sums):
    if has_equal_sums:
        histograms = rng.multinomial(20, np.ones(bin_count) / bin_count, 6) / 4
    else:
        histograms = rng.random((6, bin_count)) * (rng.random((6, bin_count)) < 0.7)
    histograms[0] = 0
    ground = make_distance_table(rng, bin_count)
    expected = [solve_linear_program(a, b, ground) for a in histograms for b in histograms]
    repeat_count = 60  # enough for the largest case to be split across threads
    first, second = np.tile(np.indices((6, 6)).reshape(2, -1), repeat_count)
    distances = compute_mover_distances(histograms, first, second, ground)
    assert_allclose(distances, np.tile(expected, repeat_count), atol=1e-9)


def test_no_pairs_give_empty_result(rng):
    empty, ground = np.zeros(0, np.int64), make_distance_table(rng, 3)
    assert compute_mover_distances(np.ones((2, 3)), empty, empty, ground).shape == (0,)
