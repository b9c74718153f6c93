"""A vector of eight 64-bit words for numba, which LLVM lowers to AVX-512, AVX2 or NEON."""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from reid_zoo.hamming.layout import LANES

# numba's stubs know neither the options nor the calling convention used here.
njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, LANES)


def kernel(function: Callable[..., Any]) -> Any:
    """A kernel that numba itself calls and caches, so that it may allocate. It runs without the GIL."""
    try:
        return njit(function, nogil=True, cache=True)
    except RuntimeError:  # neither place can be written
        return njit(function, nogil=True)


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel, or one for `run_kernel`. It allocates nothing, and so counts no references."""
    return njit(function, forceinline=True, error_model="numpy", _nrt=False)


class VectorType(types.Type):
    pass


vector = VectorType("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def array_at(context: Any, builder: Any, kind: Any, data: Any, shape: Any, strides: Any) -> Any:
    """Emit an array of this numba type over memory that it does not own."""
    array = context.make_array(kind)(context, builder)
    itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=list(shape), strides=list(strides), itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def _word_address(context: Any, builder: Any, array_type: Any, array: Any, place: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [place])


def _vector_address(context: Any, builder: Any, array_type: Any, array: Any, place: Any) -> Any:
    return builder.bitcast(_word_address(context, builder, array_type, array, place), _VECTOR.as_pointer())


@intrinsic
def load_at(_: Any, array: Any, place: Any) -> Any:
    """Eight words of a contiguous array, from its `place`th on, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_address(context, builder, array, *args), align=8)

    return vector(array, types.intp), emit


@inline
def load(array: Any, row: int) -> Any:
    """The `row`th eight words of a contiguous array, unchecked."""
    return load_at(array, row * LANES)


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.mul(args[1], _WORD(LANES))
        builder.store(args[2], _vector_address(context, builder, array, args[0], place), align=8)

    return types.void(array, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def on_stack(_: Any, rows: Any, words: Any) -> Any:
    """An array [rows, words] of constant shape, which lasts until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, _WORD, rows.literal_value * words.literal_value)
        room.align = 64
        shape, strides = [rows.literal_value, words.literal_value], [8 * words.literal_value, 8]
        return array_at(context, builder, signature.return_type, room, map(_WORD, shape), map(_WORD, strides))

    return types.int64[:, ::1](rows, words), emit


@intrinsic
def atomic_add(_: Any, array: Any, place: Any, amount: Any) -> Any:
    """Add to a word that other threads add to, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw(
            "add", _word_address(context, builder, array, *args[:2]), args[2], "acq_rel"
        )

    return types.int64(array, types.intp, types.int64), emit


@intrinsic
def full_adder(_: Any, a: Any, b: Any, c: Any) -> Any:
    """The sum and the carry of three vectors, bit by bit. `c` passes through the fewest instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
            # Two look-ups in truth tables. LLVM does not find these by itself, and takes twice as many.
            function_type = ir.FunctionType(_VECTOR, [*[_VECTOR] * 3, cgutils.int32_t])
            name = "llvm.x86.avx512.pternlog.q.512"
            look_up = cgutils.get_or_insert_function(builder.module, function_type, name)
            total = builder.call(look_up, [*args, cgutils.int32_t(0b10010110)])
            carry = builder.call(look_up, [*args[:2], total, cgutils.int32_t(0b11010100)])
        else:
            either = builder.xor(*args[:2])
            total = builder.xor(either, args[2])
            carry = builder.or_(builder.and_(*args[:2]), builder.and_(either, args[2]))
        return context.make_tuple(builder, signature.return_type, [total, carry])

    return types.UniTuple(vector, 2)(vector, vector, vector), emit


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


@inline
def lowest_one(word: int) -> int:
    """The position of a word's lowest one."""
    return popcount((word - 1) & ~word)


@intrinsic
def lanes_below(_: Any, left: Any, right: Any) -> Any:
    """A word whose bit i says that lane i of `left` is less than that of `right`, both signed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.icmp_signed("<", *args), ir.IntType(LANES)), _WORD)

    return types.int64(vector, vector), emit


def _define_operator(instruction: str, *python_operators: Any) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return vector(vector, vector), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == vector else None

    for python_operator in python_operators:
        overload(python_operator, strict=False)(choose)


_define_operator("xor", operator.xor, operator.ixor)
_define_operator("and_", operator.and_, operator.iand)
_define_operator("or_", operator.or_, operator.ior)
_define_operator("add", operator.add)
_define_operator("shl", operator.lshift)
_define_operator("lshr", operator.rshift)
