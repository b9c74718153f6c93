"""Whether Keras can use a GPU here, found without importing its backend where the answer is no."""

import ctypes
import logging
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from reid_zoo.files import cache_dir

logger = logging.getLogger(__name__)

_DRIVERS = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so"))  # NVIDIA's, on Linux and in WSL


@cache
def has_usable_gpu() -> bool:
    """Whether there is an NVIDIA GPU and the backend sees it. One that cannot be used is reported, once."""
    if not any(path.exists() for path in _DRIVERS):
        return False
    if not _has_cuda_libraries():
        _say_once("libraries", "CUDA's libraries are missing; install them: pip install 'reid-zoo[gpu]'")
        return False
    if os.environ.get("KERAS_BACKEND") == "jax":
        import jax

        return bool(jax.default_backend() == "gpu")
    import tensorflow as tf

    if not tf.config.list_physical_devices("GPU"):
        _say_once("device", "TensorFlow does not see it; check nvidia-smi and CUDA_VISIBLE_DEVICES")
        return False
    return True


def _has_cuda_libraries() -> bool:
    """They come from the `gpu` extra, or from the system as in TensorFlow's own images."""
    if find_spec("nvidia") and find_spec("nvidia.cudnn"):
        return True
    try:
        ctypes.CDLL("libcudnn.so.9")
    except OSError:
        return False
    return True


def _say_once(topic: str, cause: str) -> None:
    said = cache_dir("notices") / f"gpu-{topic}"
    if not said.exists():
        logger.warning("This machine has a GPU, but reid_zoo runs on the CPU, because %s", cause)
        said.touch()
