"""A vector of eight 64-bit words for numba, which LLVM lowers to AVX-512, AVX2 or NEON."""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_jitable, register_model
from numpy.typing import NDArray

# numba's stubs know neither the options nor the calling convention used here.
njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

Words = NDArray[np.int64]

LANES = 8
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, LANES)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run without the GIL. Cached in the package or else in the user's cache."""
    try:
        return njit(function, nogil=True, cache=True)
    except RuntimeError:  # neither place can be written
        return njit(function, nogil=True)


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel. It allocates nothing, so it can do without numba's atomic reference counts."""
    return njit(function, forceinline=True, _nrt=False)


@register_jitable
def empty_vectors(count: int) -> Words:
    """Room for this many vectors, each on one cache line."""
    memory = np.empty((count + 1) * LANES, np.int64)
    skip = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[skip : skip + count * LANES].reshape(count, LANES)


class VectorType(types.Type):
    pass


vector = VectorType("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """The `row`th eight words of a contiguous array, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=8)

    return vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=8)

    return types.void(array, types.intp, vector), emit


@intrinsic
def splat(_: Any, word: Any) -> Any:
    """One word in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], _WORD(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return vector(types.int64), emit


@intrinsic
def popcount(_: Any, value: Any) -> Any:
    """The number of ones in a word, or in each lane of a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value != vector:
            return builder.ctpop(args[0])
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.ctpop.v{LANES}i64"), args
        )

    return value(value), emit


@intrinsic
def lanes_below(_: Any, left: Any, right: Any) -> Any:
    """A word whose bit i says that lane i of `left` is less than that of `right`, both signed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.icmp_signed("<", *args), ir.IntType(LANES)), _WORD)

    return types.int64(vector, vector), emit


def _define_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return vector(vector, vector), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    @overload(python_operator, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == vector else None


_define_operator(operator.xor, "xor")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.add, "add")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")
