"""The SIMD operations, against NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowdist.kernels import simd


@numba.njit
def apply_all_operations(pair, scalar, out):
    a, b = simd.load_lanes(pair, 0), simd.load_lanes(pair, 1)
    for i, operand in enumerate((b, simd.add_lanes(simd.create_zero_lanes(), scalar))):
        simd.store_lanes(out[i], 0, simd.add_lanes(a, operand))
        simd.store_lanes(out[i], 1, simd.multiply_lanes(a, operand))
        simd.store_lanes(out[i], 2, simd.compute_abs_difference(a, operand))
        simd.store_lanes(out[i], 3, simd.select_minimum(a, operand))
        simd.store_lanes(out[i], 4, simd.select_maximum(a, operand))
    return simd.count_less_equal(a, b), simd.count_less_equal(a, a), simd.compare_less_equal(a, b)


@pytest.mark.slow  # the test's own kernel is compiled on every run
def test_vector_operations_match_numpy():
    pair = (np.random.default_rng(0).integers(-3, 4, (2, 64)) / 3).astype(np.float32)
    scalar = np.float32(1 / 3)
    a, b = pair.copy()
    out = np.empty((2, 5, 64), np.float32)
    [mask] = np.packbits(a <= b, bitorder="little").view("<i8")
    assert apply_all_operations(pair, scalar, out) == (np.sum(a <= b), 64, mask)
    for actual, y in zip(out, (b, scalar), strict=True):
        assert_array_equal(actual, [a + y, a * y, abs(a - y), np.minimum(a, y), np.maximum(a, y)])


def test_aligned_array_starts_on_cache_line():
    assert simd.create_aligned_array(0).shape == (0, 64)
    for row_count in range(1, 20):
        array = simd.create_aligned_array(row_count)
        assert (array.shape, array.dtype) == ((row_count, 64), np.float32)
        assert array.ctypes.data % 64 == 0
