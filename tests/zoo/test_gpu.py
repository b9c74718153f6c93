import subprocess
import sys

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
