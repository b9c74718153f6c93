"""Runs kernels from cached machine code, so that only the process which compiles one has to load numba.

Starting and stopping numba takes most of a second, which is several times a search of a million codes.
"""

import ctypes
import hashlib
import os
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from reid_zoo.files import cache_dir, staged
from reid_zoo.locks import fork_safe_lock

ENTRY = "reid_zoo_kernel"  # the symbol of a kernel's C function

_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)  # ctypes releases the GIL during a call
_DIGEST_SIZE = hashlib.sha256().digest_size
_loading = fork_safe_lock()
_loaded: dict[tuple[Any, ...], Callable[[int], int]] = {}


def run_kernel(name: str, *arguments: Any) -> int:
    """Call a function of this package, such as "plain.scan", as machine code and without the GIL.

    The arguments are whole numbers, C-contiguous arrays and tuples of those. A kernel checks no bounds,
    allocates nothing, raises nothing, and returns a whole number or None, which becomes 0.
    """
    words, signature = array("q"), [name]
    _flatten(arguments, words, signature)
    if (function := _loaded.get(key := tuple(signature))) is None:
        with _loading:
            function = _loaded[key] = _loaded.get(key) or _link(_machine_code(key, arguments))
    return function(words.buffer_info()[0])


def _flatten(values: Iterable[Any], words: "array[int]", signature: list[Any]) -> None:
    """Append a word for each value: a number itself, or the address of an array's Python object."""
    for value in values:
        if isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise ValueError(f"{signature[0]} takes only contiguous arrays")
            words.append(id(value))
            signature += value.dtype, value.ndim
        elif isinstance(value, tuple):
            _flatten(value, words, signature)
        else:
            words.append(value)
            signature.append(None)


def _machine_code(key: tuple[Any, ...], arguments: tuple[Any, ...]) -> bytes:
    """An object file. The cached copy starts with its digest, because a damaged one would crash LLVM."""
    name = f"{key[0]}-{hashlib.sha256(repr((key, _environment())).encode()).hexdigest()[:32]}"
    with suppress(OSError):
        stored = (cache_dir("kernels") / name).read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return code
    from reid_zoo.hamming.compiler import compile_kernel

    code, stands_alone = compile_kernel(key[0], arguments, ENTRY)
    if stands_alone:
        with suppress(OSError), staged(cache_dir("kernels") / name) as staging:  # else each process compiles
            staging.write_bytes(hashlib.sha256(code).digest() + code)
    return code


@cache
def _environment() -> tuple[Any, ...]:
    """All else that machine code depends on: this package's source, the libraries and the processor."""
    import llvmlite.binding as llvm

    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    processor = llvm.get_process_triple(), llvm.get_host_cpu_name(), features
    return source.digest(), settings, processor, llvm.llvm_version_info, np.__version__, object.__basicsize__


def _link(code: bytes) -> Callable[[int], int]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function = _FUNCTION(engine.get_function_address(ENTRY))
    engine.detach()  # never freed, as a helper thread may still be inside the code when Python exits
    return function
