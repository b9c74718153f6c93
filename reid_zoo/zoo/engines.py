"""What runs a model: LiteRT with int8 kernels on a CPU, Keras on TensorFlow on a GPU."""

import logging
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.images import ImageSource, Pixels, describe, read_image
from reid_zoo.errors import ImageError, ReidError, unknown_name
from reid_zoo.files import cache_dir, staged
from reid_zoo.threads import core_count

if TYPE_CHECKING:
    from reid_zoo.zoo.encoder import Encoder

logger = logging.getLogger(__name__)
Output = NDArray[np.float32] | ImageError
Result = TypeVar("Result")

_CONVERSION = 1  # raise this when convert.py changes its output, to retire cached engines
_MAX_THREADS = 16  # each holds a packed copy of the weights
_GPU_BATCH = 128
_MUTING = threading.Lock()


class Engine(Protocol):
    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        """The network's output for each image, in order."""


def open_engine(model: "Encoder") -> Engine:
    """The engine that REID_ZOO_ENGINE names, else the best one for this machine."""
    engines: dict[str, Callable[[Encoder], Engine]] = {"litert": LiteRtEngine, "keras": KerasEngine}
    name = os.environ.get("REID_ZOO_ENGINE") or ("keras" if _has_gpu() else "litert")
    if name not in engines:
        raise unknown_name("REID_ZOO_ENGINE", name, engines)
    return engines[name](model)


def _has_gpu() -> bool:
    if not (Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()):  # spares importing TensorFlow
        return False
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))


class LiteRtEngine:
    """One image per call and one interpreter per thread, so no image's code depends on another image."""

    def __init__(self, model: "Encoder") -> None:
        self._size = model.input_size
        self._flatbuffer = _converted(model)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with _MUTING, _muted_stderr():  # LiteRT announces its first interpreter, and has no switch for that
            self._idle.put(self._new_interpreter())

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        return _map_images(self._infer, sources, self._size)

    def _infer(self, pixels: Pixels) -> NDArray[np.float32]:
        try:
            interpreter, source, result = self._idle.get_nowait()
        except queue.Empty:
            interpreter, source, result = self._new_interpreter()
        interpreter.set_tensor(source, pixels[None])
        interpreter.invoke()
        output: NDArray[np.float32] = interpreter.get_tensor(result)[0]
        self._idle.put((interpreter, source, result))
        return output

    def _new_interpreter(self) -> tuple[Any, int, int]:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=self._flatbuffer, num_threads=1)
        interpreter.allocate_tensors()
        (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
        return interpreter, source["index"], result["index"]


@contextmanager
def _muted_stderr() -> Iterator[None]:
    original = os.dup(2)
    try:
        with Path(os.devnull).open("w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


class KerasEngine:
    """Float32 in batches of one fixed size, so that every image meets the same kernels."""

    def __init__(self, model: "Encoder") -> None:
        self._size = model.input_size
        self._network = model.to_keras()

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        decoded = _map_images(lambda pixels: pixels, sources, self._size)
        while chunk := list(islice(decoded, _GPU_BATCH)):
            batch = np.zeros((_GPU_BATCH, *self._size, 3), np.uint8)
            for row, pixels in enumerate(chunk):
                if not isinstance(pixels, ImageError):
                    batch[row] = pixels
            for pixels, output in zip(chunk, self._network.predict_on_batch(batch), strict=False):
                yield pixels if isinstance(pixels, ImageError) else output.astype(np.float32)


def _map_images(
    job: Callable[[Pixels], Result], sources: Sequence[ImageSource], size: tuple[int, int]
) -> Iterator[Result | ImageError]:
    """Decode and process images on all cores, in order, a bounded distance ahead of the reader."""

    def process(positions: Iterable[int]) -> list[Result | ImageError]:
        results: list[Result | ImageError] = []
        for position in positions:
            try:
                results.append(
                    job(read_image(sources[position], size, describe(sources[position], position)))
                )
            except ImageError as error:
                results.append(error)
        return results

    threads = min(core_count(), _MAX_THREADS, len(sources))
    if threads <= 1:
        for position in range(len(sources)):
            yield from process([position])
        return
    step = min(8, len(sources) // threads)
    pending: deque[Future[list[Result | ImageError]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(sources), step):
            pending.append(pool.submit(process, range(start, min(start + step, len(sources)))))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _converted(model: "Encoder") -> bytes:
    """The model's LiteRT file, made once. A child process keeps TensorFlow's memory and noise out of ours."""
    path = cache_dir("engines") / f"{model.fingerprint}-{_CONVERSION}.tflite"
    if not path.exists():
        logger.info("Preparing %s for this machine; this happens once.", model.name)
        with tempfile.TemporaryDirectory() as scratch, staged(path) as staging:
            model.save(Path(scratch) / "model")
            command = [sys.executable, "-P", "-m", "reid_zoo.zoo.convert", f"{scratch}/model", str(staging)]
            child = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if child.returncode:
                cause = child.stderr.strip().rpartition("\n")[2]
                raise ReidError(f"cannot prepare {model.name} for LiteRT: {cause}")
    return path.read_bytes()
