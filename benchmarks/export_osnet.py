"""Writes the peers of benchmarks/encoding.py as OpenVINO files: `python export_osnet.py FOLDER`.

Run it in an environment with torch, torchreid and openvino, and without openvino-telemetry. The weights are
random, which speed ignores.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

import openvino
import torch

# torchreid's own imports need many more packages than its model file does.
package = Path(importlib.util.find_spec("torchreid").origin).parent
osnet = runpy.run_path(str(next(package.rglob("osnet.py"))))
for name in ("osnet_x1_0", "osnet_x0_25"):
    network = osnet[name](pretrained=False).eval()
    converted = openvino.convert_model(
        network, example_input=torch.zeros(1, 3, 256, 128), input=[1, 3, 256, 128]
    )
    openvino.save_model(converted, Path(sys.argv[1]) / f"{name}.xml")
