"""What runs a model: LiteRT with int8 kernels on a CPU, Keras on a GPU, onnxruntime for an imported one."""

import logging
import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.images import ImageSource, Pixels, describe, read_image
from reid_zoo.errors import ImageError, unknown_name
from reid_zoo.files import cache_dir, staged
from reid_zoo.threads import core_count
from reid_zoo.zoo import primitives
from reid_zoo.zoo.gpu import has_usable_gpu
from reid_zoo.zoo.interpreter import Interpreter
from reid_zoo.zoo.onnx_embedder import CENTRE, FILE, PROJECTION, OnnxEmbedder, Preprocessing
from reid_zoo.zoo.storage import StoredModel

logger = logging.getLogger(__name__)
Output = NDArray[np.float32] | ImageError
Result = TypeVar("Result")

_TRANSLATION = 3  # raise this when a model's LiteRT file would change, to retire the cached ones
MAX_THREADS = 16  # each holds a packed copy of the weights
LITERT_BATCH = 4  # reads the weights once for several images; more gain little, and overflow the cache
_KERAS_GPU_BATCH, _KERAS_CPU_BATCH = 128, 8
_CHUNK = 8  # images that a thread takes at a time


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
    """One interpreter per thread. Each image is quantised by itself, so its code depends on no other."""

    def __init__(self, model: StoredModel) -> None:
        self._size = model.input_size
        self._flatbuffer = _litert_file(model)
        self._idle: queue.SimpleQueue[Interpreter] = queue.SimpleQueue()
        self._batches_agree: bool | None = None
        try:
            self._idle.put(Interpreter.quietly(self._flatbuffer))
        except (RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise primitives.UntranslatableError(f"LiteRT refuses it ({cause})") from error

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        return map_images(self.infer, sources, self._size)

    def infer(self, images: list[Pixels]) -> list[NDArray[np.float32]]:
        """The outputs for decoded images, computed on the calling thread."""
        try:
            interpreter = self._idle.get_nowait()
        except queue.Empty:
            interpreter = Interpreter(self._flatbuffer)
        outputs: list[NDArray[np.float32]] = []
        while left := images[len(outputs) :]:
            count = LITERT_BATCH if len(left) >= LITERT_BATCH and self._may_batch(interpreter) else 1
            outputs.extend(interpreter.run(np.stack(left[:count]))["output"])
        self._idle.put(interpreter)
        return outputs

    def _may_batch(self, interpreter: Interpreter) -> bool:
        """Whether a batch gives each image exactly what it gets alone. No processor's kernels promise it."""
        if self._batches_agree is None and interpreter.takes_batches:
            noise = np.random.default_rng(0).integers(
                256, size=(LITERT_BATCH, *self._size, 3), dtype=np.uint8
            )
            alone = np.vstack([interpreter.run(image[None])["output"] for image in noise])
            self._batches_agree = np.array_equal(alone, interpreter.run(noise)["output"])
        return bool(self._batches_agree)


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
        self._batch = _KERAS_GPU_BATCH if has_usable_gpu() else _KERAS_CPU_BATCH

    def run(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        decoded = map_images(lambda images: images, sources, self._size)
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
        return map_images(partial(map, self.infer), sources, self._size)

    def infer(self, pixels: Pixels) -> NDArray[np.float32]:
        features = self._embedder.features(self._preprocessing.apply(pixels), self._output)
        # Not `@`: the threads of BLAS would compete with ours, which already fill every core.
        return np.einsum("d,db->b", features - self._centre, self._projection)


def map_images(
    job: Callable[[list[Pixels]], Iterable[Result]], sources: Sequence[ImageSource], size: tuple[int, int]
) -> Iterator[Result | ImageError]:
    """Decode and process images on all cores, in order, a bounded distance ahead of the reader.

    `job` gets a few images at a time, and gives a result for each.
    """

    def decode(position: int) -> Pixels | ImageError:
        try:
            return read_image(sources[position], size, describe(sources[position], position))
        except ImageError as error:
            return error

    def process(start: int) -> list[Result | ImageError]:
        decoded = [decode(position) for position in range(start, min(start + step, len(sources)))]
        results = iter(job([image for image in decoded if not isinstance(image, ImageError)]))
        return [image if isinstance(image, ImageError) else next(results) for image in decoded]

    threads = max(min(core_count(), MAX_THREADS, len(sources)), 1)
    step = max(min(_CHUNK, len(sources) // threads), 1)
    if threads == 1:
        for start in range(0, len(sources), step):
            yield from process(start)
        return
    pending: deque[Future[list[Result | ImageError]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(sources), step):
            pending.append(pool.submit(process, start))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
