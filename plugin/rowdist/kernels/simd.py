"""A numba SIMD type: a vector of LANE_COUNT float32 values that stays in registers.

A plain loop over an array of accumulators loads and stores them for every column. These operations
emit LLVM vector instructions, which compile to the processor's own: AVX-512, AVX2 or NEON.

Kernels call each operation without its `builder` or `_context` parameter, as in
`multiply_lanes(a, b)`. Unless stated otherwise, `a` is a vector and `b` is a vector or a float32.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from rowdist.kernels.runtime import compile_inline, compile_kernel

LANE_COUNT = 64  # at most 64, because `compare_less_equal` returns one bit of an int64 per lane
CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4
_MAGNITUDE_MASK = 0x7FFFFFFF  # all bits of a float32 except the sign

_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)


class _LanesType(types.Type):  # type: ignore[misc]
    """The numba type of a vector."""


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    """The data model that represents `_LanesType` as an LLVM vector."""

    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, _FLOAT32_VECTOR)


def _define_binary_intrinsic(return_type: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns `emit_ir(builder, a, b)` into an intrinsic of `(a, b)`."""

    def decorate_emitter(emit_ir: Callable[..., Any]) -> Any:
        def resolve_types(_context: Any, a: Any, b: Any) -> Any:
            def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
                return emit_ir(builder, *arguments)

            return return_type(a, b), generate_code

        return intrinsic(resolve_types)

    return decorate_emitter


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane, or `value` itself if it is a vector."""
    if isinstance(value.type, ir.VectorType):
        return value
    zeros = _FLOAT32_VECTOR(None)
    in_first_lane = builder.insert_element(zeros, value, _INT32_VECTOR.element(0))
    return builder.shuffle_vector(in_first_lane, zeros, _INT32_VECTOR(None))


@_define_binary_intrinsic(_LANES)
def _add_vectors(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, _broadcast_scalar(builder, b))


@compile_inline
def add_lanes(a: Any, b: Any) -> Any:
    """Return a + b. This wrapper makes the compiled loop of `assign_clusters` 5% faster."""
    return _add_vectors(a, b)


@_define_binary_intrinsic(_LANES)
def multiply_lanes(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, _broadcast_scalar(builder, b))


@_define_binary_intrinsic(_LANES)
def compute_abs_difference(builder: Any, a: Any, b: Any) -> Any:
    """Return |a - b|, by clearing the sign bits."""
    bits = builder.bitcast(builder.fsub(a, _broadcast_scalar(builder, b)), _INT32_VECTOR)
    return builder.bitcast(builder.and_(bits, _INT32_VECTOR(_MAGNITUDE_MASK)), a.type)


@_define_binary_intrinsic(_LANES)
def select_minimum(builder: Any, a: Any, b: Any) -> Any:
    b = _broadcast_scalar(builder, b)
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_define_binary_intrinsic(_LANES)
def select_maximum(builder: Any, a: Any, b: Any) -> Any:
    b = _broadcast_scalar(builder, b)
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_less_equal_mask(builder: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(LANE_COUNT))


@_define_binary_intrinsic(types.int64)
def compare_less_equal(builder: Any, a: Any, b: Any) -> Any:
    """Return a bit mask in which bit i is set if a[i] <= b[i]. Both must be vectors."""
    return _emit_less_equal_mask(builder, a, b)


@_define_binary_intrinsic(types.int64)
def count_less_equal(builder: Any, a: Any, b: Any) -> Any:
    """Return the number of lanes in which a <= b. Both must be vectors."""
    return builder.ctpop(_emit_less_equal_mask(builder, a, b))


def _emit_row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a vector pointer to `array[row]`, where `arguments` starts with `array, row`."""
    array_type, row_type = signature.args[:2]
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], row_type, types.intp)
    offset = builder.mul(row, cgutils.intp_t(LANE_COUNT))
    return builder.bitcast(builder.gep(data, [offset]), _FLOAT32_VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_lanes(_context: Any, array: Any, row: Any) -> Any:
    """Return one row of a contiguous (row_count, LANE_COUNT) float32 array as a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_row_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=_FLOAT32_BYTES)

    return _LANES(array, row), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def store_lanes(_context: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Overwrite one row of a contiguous (row_count, LANE_COUNT) float32 array with a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_row_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=_FLOAT32_BYTES)

    return types.none(array, row, lanes), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def create_zero_lanes(_context: Any) -> Any:
    return _LANES(), lambda *_: _FLOAT32_VECTOR(None)


@compile_kernel
def create_aligned_array(row_count: int) -> Any:
    """Return an uninitialized (row_count, LANE_COUNT) float32 array.

    It is aligned to a cache line, which doubles the speed of vector loads.
    """
    padded = np.empty(row_count * LANE_COUNT + CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    bytes_to_next_line = -np.int64(padded.ctypes.data) % CACHE_LINE_BYTES
    offset = bytes_to_next_line // padded.itemsize
    return padded[offset : offset + row_count * LANE_COUNT].reshape((row_count, LANE_COUNT))


def count_tiles(item_count: int) -> int:
    """Return the number of tiles of LANE_COUNT items that cover `item_count` items."""
    return (item_count + LANE_COUNT - 1) // LANE_COUNT
