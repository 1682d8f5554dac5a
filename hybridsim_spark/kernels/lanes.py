"""A SIMD vector type for Numba kernels.

A value of this type is a fixed number of floats or integers, its lanes, which stay in registers through a
loop. It has +, −, ×, ÷ and &, with another vector or a scalar on the right. LLVM splits it into
whatever the processor offers.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

CACHE_LINE = 64
WIDTH = 64  # the lanes of the widest kernels: one for each query of a strip


def aligned_zeros(rows: int, width: int, dtype: type) -> np.ndarray:
    """Allocate a matrix that starts on a cache line. A vector across two lines loads at half speed."""
    size = rows * width * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(rows, width)


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(lanes).as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """Emit a vector that has a scalar in every lane."""
    if isinstance(kind, Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, lanes.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), lanes.width), None))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Read `width` (a constant) values of a contiguous array from a flat offset. Bounds are not checked."""
    lanes = Lanes(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, lanes), align=1)

    return lanes(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write a vector into a contiguous array at a flat offset. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, lanes), align=1)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def at_least(_: Any, lanes: Any, limit: Any) -> Any:
    """Return an integer whose bit i is set where lane i is at least the limit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = builder.fcmp_ordered(">=", args[0], spread(context, builder, args[1], limit, lanes))
        return builder.zext(builder.bitcast(reached, ir.IntType(lanes.width)), ir.IntType(64))

    return types.int64(lanes, limit), emit


@intrinsic
def like(_: Any, lanes: Any, array: Any) -> Any:
    """Convert to an array's type: integers to wider signed ones or floats; floats to unsigned ones, rounded up."""
    result = Lanes(array.dtype, lanes.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, wanted = args[0], context.get_value_type(result)
        if result == lanes:
            return value
        if isinstance(result.dtype, types.Integer) and isinstance(lanes.dtype, types.Integer):
            return builder.sext(value, wanted)
        if isinstance(lanes.dtype, types.Integer):
            return (builder.sitofp if lanes.dtype.signed else builder.uitofp)(value, wanted)
        ceiling = call(builder, f"llvm.ceil.v{lanes.width}f{lanes.dtype.bitwidth}", value.type, value)
        return builder.fptoui(ceiling, wanted)

    return result(lanes, array), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring the cache line at a flat offset into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), pointer)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, word(0), word(3), word(1))

    return types.void(array, types.intp), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest set bit of a 64-bit word that is not 0."""
    return types.int64(word), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def capped(_: Any, lanes: Any, limit: Any) -> Any:
    """The lesser of each float lane and the limit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        most = spread(context, builder, args[1], limit, lanes)
        return builder.select(builder.fcmp_ordered("<", args[0], most), args[0], most)

    return lanes(lanes, limit), emit


@intrinsic
def ordered(_: Any, one: Any, other: Any) -> Any:
    """The greater of two float vectors in each lane, and the lesser."""
    result = types.UniTuple(one, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = [builder.select(builder.fcmp_ordered(way, *args), *args) for way in "><"]
        return context.make_tuple(builder, result, ends)

    return result(one, other), emit


def _lane_by_lane(name: str) -> Any:
    @intrinsic
    def apply(_: Any, lanes: Any) -> Any:
        full = f"llvm.{name}.v{lanes.width}f{lanes.dtype.bitwidth}"
        return lanes(lanes), lambda context, builder, signature, args: call(builder, full, args[0].type, args[0])

    return apply


magnitude, root = _lane_by_lane("fabs"), _lane_by_lane("sqrt")


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = spread(context, builder, args[1], right, left)
            if isinstance(left.dtype, types.Integer):
                return getattr(builder, instruction.removeprefix("f"))(args[0], other)
            return getattr(builder, instruction)(args[0], other, flags=["contract"])

        return left(left, right), emit

    @overload(symbol, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
_define(operator.and_, "and_")
