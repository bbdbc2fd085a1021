"""Teaches Numba a vector of floats, so that kernels can keep their sums in registers.

A vector may be wider than a register: LLVM then splits it over several. Vectors add, subtract and
multiply with each other, and a plain number in their company stands for a vector full of it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

PROCESSOR: str = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

LINE = 16
"""The floats in a cache line."""
LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
"""The floats in a register."""
BLOCK_BY_LANES = {16: 64, 8: 16, 4: 16}
BLOCK = BLOCK_BY_LANES[LANES]
"""The widest vector of which six fit in the registers with room to spare.

They take 24 of AVX-512's 32 registers, 12 of AVX2's 16, and 24 of NEON's 32.
"""


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def as_vectors(_: Any, floats: Any, width: Any) -> Any:
    """A view of a contiguous array whose last axis counts vectors of a constant `width`."""
    vectors = types.Array(Vector(width.literal_value), floats.ndim, "C", aligned=False)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old = context.make_array(floats)(context, builder, arguments[0])
        new = context.make_array(vectors)(context, builder)
        count = context.get_constant(types.intp, width.literal_value)
        size = builder.mul(count, old.itemsize)
        *shape, last = cgutils.unpack_tuple(builder, old.shape)
        context.populate_array(
            new,
            data=builder.bitcast(old.data, new.data.type),
            shape=[*shape, builder.udiv(last, count)],
            strides=[*cgutils.unpack_tuple(builder, old.strides)[:-1], size],
            itemsize=size,
            meminfo=None,
        )
        return new._getvalue()

    return vectors(floats, width), emit


@intrinsic  # type: ignore[untyped-decorator]
def zero_of(_: Any, vectors: Any) -> Any:
    """The zero vector of an array of vectors."""
    return vectors.dtype(vectors), lambda context, *_: context.get_constant_null(vectors.dtype)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Asks the cache for what lies `offset` bytes into an array. Past its end that does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_second_level, as_data = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [address, for_reading, into_second_level, as_data])
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


def _spread(builder: Any, number: Any, vector_type: Any) -> Any:
    first = builder.insert_element(vector_type(None), number, ir.IntType(32)(0))
    everywhere = ir.VectorType(ir.IntType(32), vector_type.count)(None)
    return builder.shuffle_vector(first, first, everywhere)


def _lane_by_lane(instructions: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of two vectors, or of a vector and a number, from the LLVM that it emits."""

    def function(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            llvm_type = context.get_value_type(vector)
            vectors = [
                it if it.type == llvm_type else _spread(builder, it, llvm_type) for it in arguments
            ]
            return instructions(builder, *vectors)

        return vector(*(it if it == vector else types.float32 for it in (left, right))), emit

    return intrinsic(function)


def _larger_or_nan(builder: Any, left: Any, right: Any) -> Any:
    """As in torch, a NaN wins: broken weights must not give plausible numbers."""
    is_nan = builder.fcmp_unordered("uno", right, right)
    return builder.select(builder.or_(builder.fcmp_ordered("<", left, right), is_nan), right, left)


maximum = _lane_by_lane(_larger_or_nan)


def _define(symbol: Any, instruction: Any) -> None:
    # "contract" lets a product and a sum become one instruction. Nothing may be reordered.
    apply = _lane_by_lane(lambda builder, *pair: instruction(builder, *pair, flags=["contract"]))

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)

    overload(symbol)(choose)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
