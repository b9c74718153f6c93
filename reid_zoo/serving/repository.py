"""The versions being served, kept in step with the folder of exports."""

import io
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reid_zoo.errors import ReidError, first_line, unknown_name
from reid_zoo.files import StrPath
from reid_zoo.serving import layout
from reid_zoo.serving.litert import LiteRtRunner
from reid_zoo.serving.protocol import HttpError
from reid_zoo.serving.signatures import DEFAULT, Runner

logger = logging.getLogger(__name__)

KEPT_VERSIONS = 2  # as in serving/models.config: clients that pinned the old version can finish
POLL_SECONDS = 1.0


def _tensorflow(version: Path) -> Runner:
    # TensorFlow 2.22's oneDNN convolutions can take seconds for a batch of one image.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    from reid_zoo.serving.session import SessionRunner

    return SessionRunner(version)


ENGINES: dict[str, Callable[[Path], Runner]] = {"litert": LiteRtRunner, "tensorflow": _tensorflow}


@dataclass(frozen=True)
class Version:
    """A version that is either loaded, with a `runner`, or has failed, with an `error`."""

    number: int
    folder: Path
    runner: Runner | None = None
    manifest: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    failed_files: dict[str, int] | None = None  # it is tried again once these change

    def status(self) -> dict[str, Any]:
        """Describe the version as TensorFlow Serving's status API does."""
        state, code = ("AVAILABLE", "OK") if self.runner else ("END", "UNKNOWN")
        status = {"error_code": code, "error_message": self.error}
        return {"version": str(self.number), "state": state, "status": status}


class Repository:
    """Requests keep the version that they began with, so replacing one loses none."""

    def __init__(self, base: StrPath, engine: str = "litert") -> None:
        if engine not in ENGINES:
            raise unknown_name("engine", engine, ENGINES)
        self._base, self._open = Path(base).resolve(), ENGINES[engine]
        self.models: dict[str, list[Version]] = {}  # newest first; replaced whole, never changed

    def versions(self, name: str, number: int | None = None) -> list[Version]:
        """The loaded and the failed versions of a model, or the one asked for."""
        found = [version for version in self.models.get(name, ()) if number in (None, version.number)]
        if not found:
            raise _not_found(name, number)
        return found

    def loaded(self, name: str, number: int | None = None) -> tuple[Version, Runner]:
        """Find the version asked for, or else the newest one that runs."""
        for version in self.versions(name, number):
            if version.runner:
                return version, version.runner
        raise _not_found(name, number)

    def refresh(self) -> None:
        """Load the versions that have appeared, and drop those that are gone or too old."""
        folders = [self._base] if _is_model(self._base) else sorted(filter(_is_model, self._base.glob("*")))
        for folder in folders:
            self.models = {**self.models, folder.name: self._newest(folder)}
        self.models = {folder.name: self.models[folder.name] for folder in folders}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh on a thread of its own for as long as the block lasts."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                try:
                    self.refresh()
                except OSError as error:
                    logger.warning("Cannot look for new versions: %s", error)

        threading.Thread(target=watch, name="reid-zoo-watch", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _newest(self, folder: Path) -> list[Version]:
        known = {version.number: version for version in self.models.get(folder.name, ())}
        versions: list[Version] = []
        for number, path in layout.list_versions(folder).items():
            if sum(version.runner is not None for version in versions) == KEPT_VERSIONS:
                break
            version = known.get(number)
            if version is None or (version.error and version.failed_files != layout.file_sizes(path)):
                version = self._load(number, path)
            versions.append(version)
        return versions

    def _load(self, number: int, folder: Path) -> Version:
        files = layout.file_sizes(folder)
        try:
            manifest, runner = layout.read_manifest(folder), self._open(folder)
            _warm_up(runner)
        except Exception as error:  # whatever is wrong with it, the other versions carry on
            cause = first_line(error) or type(error).__name__
            logger.warning("Cannot serve version %d of %s: %s", number, folder.parent.name, cause)
            return Version(number, folder, error=cause, failed_files=files)
        logger.info("Loaded version %d of %s.", number, folder.parent.name)
        return Version(number, folder, runner, manifest)


def _is_model(folder: Path) -> bool:
    """Whether it holds versions, and not models that happen to have numbers for names."""
    return any((path / "saved_model.pb").exists() for path in layout.list_versions(folder).values())


def _warm_up(runner: Runner) -> None:
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "JPEG")
    runner.run(DEFAULT, {"image_bytes": np.array([picture.getvalue()], object)})


def _not_found(name: str, number: int | None) -> ReidError:
    wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
    return HttpError(404, f"Servable not found for request: {wanted}")
