"""Training examples as a `tf.data.Dataset`: benchmarks through tensorflow-datasets, other data directly."""

import hashlib
import io
import os
import shutil
import time
from contextlib import redirect_stdout
from pathlib import Path

import tensorflow as tf
import tensorflow_datasets as tfds
from filelock import FileLock

from reid_zoo.data.builders import TEXT_FEATURES, ReidImages, as_example
from reid_zoo.data.records import BENCHMARKS, Dataset, Records
from reid_zoo.errors import ReidError
from reid_zoo.files import cache_dir

KEEP_SECONDS = 7 * 24 * 3600


def training_examples(dataset: Dataset) -> tf.data.Dataset:
    """The training images of a data set, in order.

    A benchmark is packed once into a private cache. Any other data is read where it lies, and never copied.

    Args:
        dataset: What `open_dataset` returns.

    Returns:
        Examples with "image" (the encoded file), "name", "person" and "camera" ("" for none).

    Raises:
        ReidError: If the data set has no training images.
    """
    if not dataset.train:
        raise ReidError(f"{dataset.name} has no training images")
    if dataset.name in BENCHMARKS:
        return _from_cache(dataset)
    signature = dict.fromkeys(("image", *TEXT_FEATURES), tf.TensorSpec((), tf.string))
    examples = tf.data.Dataset.from_generator(
        lambda: map(as_example, dataset.train), output_signature=signature
    )
    return examples.apply(tf.data.experimental.assert_cardinality(len(dataset.train)))


def _from_cache(dataset: Dataset) -> tf.data.Dataset:
    cache = cache_dir("tfds")
    copy = cache / f"{dataset.name}-{_fingerprint(dataset.train)}"
    with FileLock(cache / "lock"):  # workers on one machine wait for the first to prepare it
        copy.mkdir(mode=0o700, exist_ok=True)
        os.utime(copy)
        for other in cache.glob("*-*"):
            if time.time() - other.stat().st_mtime > KEEP_SECONDS:
                shutil.rmtree(other)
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
