"""The interleaved binary search that quantizes numbers, against NumPy."""

import numpy as np
import pytest

from rowdist.kernels.group_counts import count_points_below


@pytest.mark.parametrize("point_count", [1, 2, 7, 128])
def test_count_points_below_matches_searchsorted(point_count):
    rng = np.random.default_rng(point_count)
    points = np.append(np.sort(rng.normal(size=point_count - 1)), np.inf)
    numbers = np.r_[rng.normal(size=100), points, -np.inf, np.nan]
    expected = np.searchsorted(points, numbers)
    np.testing.assert_array_equal(count_points_below(numbers, points), expected)
