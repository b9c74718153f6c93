"""One queue of images for all requests, so that the images in work, and their memory, follow the cores."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import islice, takewhile
from typing import NamedTuple

from reid_zoo.codes import Embeddings
from reid_zoo.data.images import ImageSource, Pixels, describe, read_image
from reid_zoo.errors import ImageError
from reid_zoo.serving.large_images import is_large, large_image_thread
from reid_zoo.threads import core_count
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.engines import LITERT_BATCH, MAX_THREADS, LiteRtEngine, open_engine

WORKERS = min(core_count(), MAX_THREADS)
_LINGER_SECONDS = 0.004


class _Job(NamedTuple):
    model: "QueuedEncoder"
    source: ImageSource
    name: str
    camera: str | None
    result: Future[Embeddings | ImageError]


class QueuedEncoder(Encoder):
    """A model whose images wait in the server's queue."""

    def __init__(self, model: Encoder) -> None:
        super().__init__(model.files())
        engine = open_engine(self.stored, model.engine_name)
        # LiteRT's `run` would spread a batch over threads of its own, one image to each.
        self._infer = engine.infer if isinstance(engine, LiteRtEngine) else engine.run

    def submit(
        self, source: ImageSource, camera: str | None, position: int
    ) -> Future[Embeddings | ImageError]:
        """Queue one image, without waiting."""
        job = _Job(self, source, describe(source, position), camera, Future())
        job.result.set_running_or_notify_cancel()  # so that nobody cancels it under a worker's hands
        _queue.put(job)
        return job.result

    def embed_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Embeddings | ImageError]:
        pending: deque[Future[Embeddings | ImageError]] = deque()
        for position, (source, camera) in enumerate(zip(sources, cameras, strict=True)):
            pending.append(self.submit(source, camera, position))
            # A few at a time, so that small requests get their turn.
            if len(pending) > 2 * LITERT_BATCH * WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _answer(self, jobs: list[_Job]) -> None:
        """An image that cannot be read fails alone."""
        decoded = [(job, pixels) for job in jobs if (pixels := self._decode(job)) is not None]
        try:
            for (job, _), output in zip(decoded, self._infer([pixels for _, pixels in decoded]), strict=True):
                assert not isinstance(output, ImageError)
                job.result.set_result(self.embedding_of(output, job.camera))
        except Exception as error:  # the worker must outlive it
            for job, _ in decoded:
                if not job.result.done():
                    job.result.set_exception(error)

    def _decode(self, job: _Job, has_turn: bool = False) -> Pixels | None:
        """None if the job has failed, or will come back to the queue."""
        try:
            if has_turn or not is_large(job.source):
                return read_image(job.source, self.input_size, job.name)
            large_image_thread.submit(self._shrink, job)
        except ImageError as error:
            job.result.set_result(ImageError(str(error)))  # without the traceback, which holds the pixels
        except Exception as error:
            job.result.set_exception(error)
        return None

    def _shrink(self, job: _Job) -> None:
        if (pixels := self._decode(job, has_turn=True)) is not None:
            _queue.put(job._replace(source=pixels))


class _Queue:
    """Its workers take images in batches, whatever requests they are from, while there are enough for all."""

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._changed, self._free, self._started = threading.Condition(), 0, False

    def put(self, job: _Job) -> None:
        with self._changed:
            if not self._started:
                self._started = True
                for _ in range(WORKERS):
                    threading.Thread(target=self._work, name="reid-zoo-serve", daemon=True).start()
            self._jobs.append(job)
            self._changed.notify()

    def _work(self) -> None:
        answered = 0
        while True:
            jobs = self._take(answered)
            jobs[0].model._answer(jobs)
            answered = len(jobs)
            del jobs  # or an idle worker would keep a retired model in memory

    def _take(self, answered: int) -> list[_Job]:
        with self._changed:
            self._free += 1
            # The clients that were just answered tend to send their next image at once.
            if self._free == 1 and len(self._jobs) + answered >= LITERT_BATCH:
                self._changed.wait_for(lambda: len(self._jobs) >= LITERT_BATCH, _LINGER_SECONDS)
            self._changed.wait_for(lambda: self._jobs)
            alike = list(
                takewhile(lambda job: job.model is self._jobs[0].model, islice(self._jobs, LITERT_BATCH))
            )
            count = len(alike) if len(self._jobs) >= LITERT_BATCH * self._free else 1
            self._free -= 1
            self._changed.notify(len(self._jobs) - count)
            return [self._jobs.popleft() for _ in range(count)]


_queue = _Queue()
