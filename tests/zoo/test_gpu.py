import subprocess
import sys
from functools import partial
from types import SimpleNamespace

from reid_zoo.zoo import gpu

PROGRAM = """
import pathlib, sys
from reid_zoo.zoo import gpu
gpu._DRIVERS, gpu._has_cuda_libraries = [pathlib.Path.cwd()], lambda: False
assert not gpu.has_usable_gpu() and "tensorflow" not in sys.modules
"""


def test_a_gpu_without_cuda_is_reported_once_and_imports_no_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setenv("REID_ZOO_CACHE", str(tmp_path))
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
        for _ in range(2)
    )
    assert "pip install 'reid-zoo[gpu]'" in first
    assert second == ""


def test_under_jax_it_is_jax_that_is_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setattr(gpu, "_DRIVERS", [tmp_path])
    monkeypatch.setattr(gpu, "_has_cuda_libraries", lambda: True)
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # importing it would raise
    for platform, usable in (("gpu", True), ("cpu", False)):
        monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(default_backend=partial(str, platform)))
        assert gpu.has_usable_gpu.__wrapped__() is usable
