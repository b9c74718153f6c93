"""Runs a LiteRT file that takes images."""

from typing import Any, Self

from numpy.typing import NDArray

from reid_zoo.zoo.native_logs import muted_stderr


class Interpreter:
    """Single-threaded, and for one thread at a time."""

    def __init__(self, content: bytes) -> None:
        from ai_edge_litert import interpreter

        self._interpreter = interpreter.Interpreter(model_content=content, num_threads=1)
        self._interpreter.allocate_tensors()
        (source,) = self._interpreter.get_input_details()
        self._source, self._batch = source["index"], 1
        self._results = {output["name"]: output["index"] for output in self._interpreter.get_output_details()}
        self.takes_batches = bool(source["shape_signature"][0] == -1)

    @classmethod
    def quietly(cls, content: bytes) -> Self:
        """For what may be a process's first interpreter, which LiteRT announces with no switch for that."""
        with muted_stderr():
            return cls(content)

    def run(self, pixels: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The outputs by name, for uint8 images [N, H, W, 3]."""
        if len(pixels) != self._batch:
            self._interpreter.resize_tensor_input(self._source, pixels.shape)
            self._interpreter.allocate_tensors()
            self._batch = len(pixels)
        self._interpreter.set_tensor(self._source, pixels)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._results.items()}
