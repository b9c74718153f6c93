"""Opens a LiteRT file."""

from typing import Any

from reid_zoo.zoo.native_logs import muted_stderr


def open_interpreter(content: bytes) -> Any:
    """A single-threaded interpreter that is ready to run."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    return interpreter


def open_quietly(content: bytes) -> Any:
    """For what may be a process's first interpreter, which LiteRT announces with no switch for that."""
    with muted_stderr():
        return open_interpreter(content)
