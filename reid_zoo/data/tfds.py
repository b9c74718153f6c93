"""Training examples through tensorflow-datasets, from a private cache that keeps no stale copies."""

import hashlib
import io
import os
import shutil
import time
import uuid
from contextlib import redirect_stdout
from pathlib import Path

import tensorflow as tf
import tensorflow_datasets as tfds
from filelock import BaseFileLock, FileLock, Timeout

from reid_zoo.data.builders import ReidImages
from reid_zoo.data.records import Dataset, Records
from reid_zoo.errors import ReidError
from reid_zoo.files import cache_dir

KEEP_SECONDS = 7 * 24 * 3600

# A lease is held until the process ends, and stops other runs from deleting a copy that this one reads.
_leases: dict[Path, BaseFileLock] = {}


def training_examples(dataset: Dataset) -> tf.data.Dataset:
    """`dataset.train` in order, as {"image": encoded bytes, "name", "person", "camera" ("" for none)}."""
    if not dataset.train:
        raise ReidError(f"{dataset.name} has no training images")
    cache = cache_dir("tfds")
    owner = hashlib.sha256(ascii(dataset.name).encode()).hexdigest()[:8]
    copy = cache / f"{owner}-{_fingerprint(dataset.train)}"
    with FileLock(cache / "lock"):  # workers on one machine wait for the first to prepare it
        _lease(copy)
        _delete_stale(cache, owner)
        builder = ReidImages(dataset=Dataset(dataset.name, dataset.train), data_dir=copy)
        with redirect_stdout(io.StringIO()):
            tfds.disable_progress_bar()
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder.as_dataset(
        "train",
        decoders={"image": tfds.decode.SkipDecoding()},
        read_config=tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False),
    )


def _fingerprint(records: Records) -> str:
    """Changes with any label or file. TFDS itself would go on using what it prepared first."""
    digest = hashlib.sha256()
    for record in records:
        digest.update(ascii((record.name, record.person, record.camera)).encode())
        if isinstance(record.source, str | os.PathLike):
            stat = Path(record.source).stat()
            digest.update(ascii((os.fspath(record.source), stat.st_size, stat.st_mtime_ns)).encode())
        else:
            digest.update(record.encoded())
    return digest.hexdigest()[:24]


def _lease(copy: Path) -> None:
    copy.mkdir(mode=0o700, exist_ok=True)
    os.utime(copy)
    if copy not in _leases:
        _leases[copy] = FileLock(copy / f"{uuid.uuid4().hex}.lease", thread_local=False)
        _leases[copy].acquire()


def _delete_stale(cache: Path, owner: str) -> None:
    """Delete earlier copies of the same data set, and any copy that has lain unused for a week."""
    for copy in cache.glob("*-*"):
        stale = copy.name.startswith(owner) or time.time() - copy.stat().st_mtime > KEEP_SECONDS
        if stale and not _in_use(copy):
            shutil.rmtree(copy)


def _in_use(copy: Path) -> bool:
    for lease in copy.glob("*.lease"):
        try:
            with FileLock(lease, timeout=0):
                pass
        except Timeout:
            return True
        lease.unlink(missing_ok=True)
    return False
