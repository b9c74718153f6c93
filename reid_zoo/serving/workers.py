"""One queue of images for all requests, so that the images in work, and their memory, follow the cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import cache, partial
from itertools import islice, takewhile
from typing import NamedTuple

from reid_zoo.data.images import ImageSource, Pixels, describe, read_image
from reid_zoo.errors import ImageError
from reid_zoo.serving.large_images import in_turn, is_large
from reid_zoo.threads import core_count
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.engines import LiteRtEngine, Output, open_engine

WORKERS = min(core_count(), 16)  # each holds a packed copy of the weights
_BATCH = 4  # as in the LiteRT engine, which gives an image the same bits alone and in a batch
_LINGER_SECONDS = 0.004


class _Job(NamedTuple):
    infer: Callable[[list[Pixels]], Iterable[Output]]
    decode: Callable[[], Pixels]
    output: Future[Output]


class QueuedEncoder(Encoder):
    """A model whose images wait in the server's queue."""

    def __init__(self, model: Encoder) -> None:
        super().__init__(model.files())
        opened = open_engine(self.stored, model._engine_name)
        # LiteRT's `run` would spread a batch over threads of its own, one image to each.
        self._infer = opened._infer if isinstance(opened, LiteRtEngine) else opened.run

    def outputs(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        pending: deque[Future[Output]] = deque()
        for position, source in enumerate(sources):
            pending.append(self._submit(source, describe(source, position)))
            if len(pending) > 2 * _BATCH * WORKERS:  # a few at a time, so that small requests get their turn
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _submit(self, source: ImageSource, name: str) -> Future[Output]:
        output: Future[Output] = Future()
        try:
            if is_large(source):  # now, so that no worker waits for it
                source = in_turn(partial(read_image, source, self.input_size, name))
            _queue().put(_Job(self._infer, partial(read_image, source, self.input_size, name), output))
        except ImageError as error:
            output.set_result(ImageError(str(error)))  # without the traceback, which holds the pixels
        return output


class _Queue:
    """Its workers take images in batches, whatever requests they are from, while there are enough for all."""

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._changed, self._free = threading.Condition(), 0
        for _ in range(WORKERS):
            threading.Thread(target=self._work, name="reid-zoo-serve", daemon=True).start()

    def put(self, job: _Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def _work(self) -> None:
        count = 0
        while True:
            count = _run(self._take(linger=count == _BATCH))

    def _take(self, linger: bool) -> list[_Job]:
        with self._changed:
            self._free += 1
            if linger and self._free == 1:  # the clients of a full batch tend to send their next at once
                self._changed.wait_for(lambda: len(self._jobs) >= _BATCH, _LINGER_SECONDS)
            self._changed.wait_for(lambda: self._jobs)
            alike = list(takewhile(lambda job: job.infer == self._jobs[0].infer, islice(self._jobs, _BATCH)))
            count = len(alike) if len(self._jobs) >= _BATCH * self._free else 1
            self._free -= 1
            self._changed.notify(len(self._jobs) - count)
            return [self._jobs.popleft() for _ in range(count)]


@cache
def _queue() -> _Queue:
    return _Queue()


def _run(jobs: list[_Job]) -> int:
    """Answer each job, and count them. An image that cannot be read fails alone."""
    try:
        readable, images = [], []
        for job in jobs:
            try:
                images.append(job.decode())
                readable.append(job)
            except ImageError as error:
                job.output.set_result(ImageError(str(error)))
        for job, output in zip(readable, jobs[0].infer(images), strict=True):
            job.output.set_result(output)
    except Exception as error:  # the worker must outlive it
        for job in jobs:
            if not job.output.done():
                job.output.set_exception(error)
    return len(jobs)
