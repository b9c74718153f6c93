"""What runs a model: LiteRT with int8 kernels on a CPU, Keras on a GPU, onnxruntime for an imported one."""

import logging
import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.images import ImageSource, Pixels, describe, read_image
from reid_zoo.errors import ImageError, unknown_name
from reid_zoo.files import cache_dir, staged
from reid_zoo.threads import core_count
from reid_zoo.zoo import primitives
from reid_zoo.zoo.gpu import has_usable_gpu
from reid_zoo.zoo.interpreter import open_interpreter, open_quietly
from reid_zoo.zoo.onnx_embedder import CENTRE, FILE, PROJECTION, OnnxEmbedder, Preprocessing
from reid_zoo.zoo.storage import StoredModel

logger = logging.getLogger(__name__)
Output = NDArray[np.float32] | ImageError
Result = TypeVar("Result")

_TRANSLATION = 2  # raise this when a model's LiteRT file would change, to retire the cached ones
_MAX_THREADS = 16  # each holds a packed copy of the weights
_GPU_BATCH, _CPU_BATCH = 128, 8


class Engine(Protocol):
    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        """The network's output for each image, in order."""


def open_engine(model: StoredModel, name: str | None = None) -> Engine:
    """The engine that `name` or else REID_ZOO_ENGINE names, else the best one for this machine."""
    if model.is_imported:
        return OnnxEngine(model)
    name = name or os.environ.get("REID_ZOO_ENGINE") or ("keras" if has_usable_gpu() else "litert")
    if name not in ("litert", "keras"):
        raise unknown_name("REID_ZOO_ENGINE", name, ("litert", "keras"))
    if name == "keras":
        return KerasEngine(model)
    try:
        return LiteRtEngine(model)
    except primitives.UntranslatableError as error:
        engine = KerasEngine(model)  # first, since a model that Keras refuses needs no warning
        logger.warning(
            "%s runs on Keras, which is slower on a CPU than LiteRT, because %s.", model.name, error
        )
        return engine


class LiteRtEngine:
    """One image per call and one interpreter per thread, so no image's code depends on another image."""

    def __init__(self, model: StoredModel) -> None:
        self._size = model.input_size
        self._flatbuffer = _litert_file(model)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            self._idle.put(_with_ends(open_quietly(self._flatbuffer)))
        except (RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise primitives.UntranslatableError(f"LiteRT refuses it ({cause})") from error

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        return map_images(self._infer, sources, self._size)

    def _infer(self, pixels: Pixels) -> NDArray[np.float32]:
        try:
            interpreter, source, result = self._idle.get_nowait()
        except queue.Empty:
            interpreter, source, result = _with_ends(open_interpreter(self._flatbuffer))
        interpreter.set_tensor(source, pixels[None])
        interpreter.invoke()
        output: NDArray[np.float32] = interpreter.get_tensor(result)[0]
        self._idle.put((interpreter, source, result))
        return output


def _with_ends(interpreter: Any) -> tuple[Any, int, int]:
    """An interpreter with the indices of its input and output, which are slow to look up."""
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    return interpreter, source["index"], result["index"]


def _litert_file(model: StoredModel) -> bytes:
    """Made on first use, and kept under the model's fingerprint."""
    path = cache_dir("engines") / f"{model.fingerprint}-{_TRANSLATION}.tflite"
    if path.exists():
        return path.read_bytes()
    from reid_zoo.zoo.litert_writer import write_litert
    from reid_zoo.zoo.translate import translate

    image = primitives.pixels(model.input_size)
    output = translate(model.config["network"], model.network_arrays(), image)
    content = write_litert(image, {"output": output})
    with staged(path) as staging:
        staging.write_bytes(content)
    return content


class KerasEngine:
    """Float32 in batches of one fixed size, so that every image meets the same kernels."""

    def __init__(self, model: StoredModel) -> None:
        from reid_zoo.zoo.graph import float32_network

        self._size = model.input_size
        self._network = float32_network(model)
        self._batch = _GPU_BATCH if has_usable_gpu() else _CPU_BATCH

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        decoded = map_images(lambda pixels: pixels, sources, self._size)
        while chunk := list(islice(decoded, self._batch)):
            batch = np.zeros((self._batch, *self._size, 3), np.uint8)
            for row, pixels in enumerate(chunk):
                if not isinstance(pixels, ImageError):
                    batch[row] = pixels
            for pixels, output in zip(chunk, self._network.predict_on_batch(batch), strict=False):
                yield pixels if isinstance(pixels, ImageError) else output.astype(np.float32)


class OnnxEngine:
    """An imported embedder's features, centred and projected so that their signs make a code."""

    def __init__(self, model: StoredModel) -> None:
        arrays, settings = model.stored_arrays(), dict(model.config["onnx"])
        self._size, self._output = model.input_size, settings.pop("output")
        self._preprocessing = Preprocessing(**settings)
        self._embedder = OnnxEmbedder(arrays[FILE].tobytes(), model.name)
        self._centre, self._projection = arrays[CENTRE], arrays[PROJECTION]

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        return map_images(self._infer, sources, self._size)

    def _infer(self, pixels: Pixels) -> NDArray[np.float32]:
        features = self._embedder.features(self._preprocessing.apply(pixels), self._output)
        # Not `@`: the threads of BLAS would compete with ours, which already fill every core.
        return np.einsum("d,db->b", features - self._centre, self._projection)


def map_images(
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
