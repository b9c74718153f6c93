"""Encoding from JPEG files, beside Keras and OSNet on OpenVINO, in one run.

    python benchmarks/encoding.py IMAGES [--osnet FOLDER] [--models NAME...]

FOLDER holds the output of export_osnet.py. Every contender decodes the same files with Pillow and uses all
cores. They take turns for several rounds, so that a busy moment hurts them alike.
"""

import argparse
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from timing import report

import reid_zoo
from reid_zoo.data.images import find_images, read_image


def keras_predict(model):
    network = model.to_keras()

    def encode(paths):
        pixels = np.stack([read_image(path, model.input_size) for path in paths])
        return np.packbits(network.predict(pixels, verbose=0) > 0, axis=1)

    return encode


def openvino_osnet(file):
    if find_spec("openvino_telemetry"):
        sys.exit("OpenVINO would send usage statistics; first run: pip uninstall openvino-telemetry")
    import openvino

    requests = openvino.AsyncInferQueue(
        openvino.compile_model(file, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    )

    def embed(paths):
        for path in paths:
            requests.start_async(read_image(path, (256, 128)).transpose(2, 0, 1)[None] / np.float32(255))
        requests.wait_all()

    return embed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--osnet", type=Path)
    parser.add_argument("--models", nargs="+", default=reid_zoo.list_models())
    parser.add_argument("--count", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paths = find_images(options.images)[: options.count]
    peers = (
        {file.stem: openvino_osnet(file) for file in sorted(options.osnet.glob("*.xml"))}
        if options.osnet
        else {}
    )
    contenders = dict(peers)
    for name in options.models:
        model = reid_zoo.load(name)
        contenders |= {name: model.encode, f"{name}, Keras predict": keras_predict(model)}

    rates, codes = {name: [] for name in contenders}, {}
    for job in contenders.values():
        job(paths[:32])
    for _ in range(options.rounds):
        for name, job in contenders.items():
            start = time.perf_counter()
            codes[name] = job(paths)
            rates[name].append(len(paths) / (time.perf_counter() - start))
    rate = {name: statistics.median(values) for name, values in rates.items()}

    rows = [[name, f"{rate[name]:.0f}", *[""] * (len(peers) + 3)] for name in peers]
    for name in options.models:
        reference = f"{name}, Keras predict"
        equal = 1 - np.unpackbits(codes[name] ^ codes[reference]).mean()
        ratios = [f"{rate[name] / rate[other]:.2f}x" for other in (reference, *peers)]
        rows.append([name, f"{rate[name]:.0f}", f"{rate[reference]:.0f}", *ratios, f"{equal:.1%}"])
    report(
        ["model", "images/s", "Keras images/s", "vs Keras", *(f"vs {name}" for name in peers), "equal bits"],
        rows,
    )


if __name__ == "__main__":
    main()
