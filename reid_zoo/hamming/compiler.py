"""Compiles a kernel with numba into an object file that needs neither numba nor Python to run."""

from collections.abc import Iterator
from importlib import import_module
from itertools import count, islice
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from reid_zoo.hamming.simd import array_at, inline, intrinsic

_cfunc: Any = numba.cfunc  # whose stub does not know the option used here
_WORD = ir.IntType(64)
_SIZES = _WORD.as_pointer()
# The start of NumPy's PyArrayObject: Python's header, the data, the number of axes, the shape, the strides.
_ARRAY_OBJECT = ir.LiteralStructType(
    [ir.ArrayType(ir.IntType(8), object.__basicsize__), cgutils.voidptr_t, cgutils.int32_t, _SIZES, _SIZES]
)


def compile_kernel(name: str, arguments: tuple[Any, ...], symbol: str) -> tuple[bytes, bool]:
    """Make a C function `symbol`, which takes the words that `run_kernel` makes of such arguments.

    Returns:
        Its object file, and whether that stands alone. Code that can raise needs numba in the process.
    """
    module_name, function_name = name.split(".")
    function = getattr(import_module(f"{__package__}.{module_name}"), function_name)
    argument_types = numba.typeof(arguments)

    @intrinsic
    def unpack(_: Any, words: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _unpack(context, builder, argument_types, _words_at(builder, args[0]))

        return argument_types(words), emit

    @_cfunc(types.int64(types.CPointer(types.int64)), _nrt=False)
    def entry(words: Any) -> int:
        return _or_zero(function(*unpack(words)))

    module = llvm.parse_assembly(entry.inspect_llvm(), llvm.create_context())
    module.get_function(entry.native_name).name = symbol
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, features, opt=3, jit=True)
    code: bytes = machine.emit_object(module)
    needed = (value.name for value in (*module.functions, *module.global_variables) if value.is_declaration)
    return code, not any(name.encode() in code for name in needed)


@inline
def _or_zero(result: int | None) -> int:
    if result is None:
        return 0
    return result


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """A value of this numba type, from as many of the words as it takes."""
    if isinstance(kind, types.BaseTuple):
        parts: Any = kind
        return context.make_tuple(builder, kind, [_unpack(context, builder, part, words) for part in parts])
    if not isinstance(kind, types.Array):
        return context.cast(builder, next(words), types.int64, kind)
    fields = builder.load(builder.inttoptr(next(words), _ARRAY_OBJECT.as_pointer()))
    _, data, _, *pointers = cgutils.unpack_tuple(builder, fields, 5)
    shape, strides = (list(islice(_words_at(builder, pointer), kind.ndim)) for pointer in pointers)
    return array_at(context, builder, kind, data, shape, strides)


def _words_at(builder: Any, pointer: Any) -> Iterator[Any]:
    return (builder.load(builder.gep(pointer, [_WORD(place)])) for place in count())
