"""Encoders, codes and processes for the tests of search and galleries."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from reid_zoo.errors import ImageError
from reid_zoo.zoo.interface import ImageEncoder

TINY = str(Path(__file__).parent / "fixtures/tiny_model")


class Mirror(ImageEncoder):
    """Another model, with half the bits and no files to copy, like one behind a server."""

    name, bits, fingerprint = "mirror", 128, "f" * 64

    def __init__(self, model):
        self.model, self.cameras_seen = model, []

    def embed_each(self, sources, cameras):
        self.cameras_seen += cameras
        for result in self.model.embed_each(sources, cameras):
            yield result if isinstance(result, ImageError) else -result[: self.bits]


def random_codes(count, bits=256, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, bits // 8), dtype=np.uint8)


def crowd(people, images, bits=256, seed=0):
    """Codes and their people. Looks have few dimensions, so some people resemble each other."""
    chance = np.random.default_rng(seed)
    looks = np.repeat(chance.normal(size=(people, 16)), images, axis=0)
    looks += chance.normal(0, 0.25, looks.shape)
    codes = np.packbits(looks @ np.random.default_rng(1234).normal(size=(16, bits)) > 0, axis=1)
    return codes, np.repeat(np.arange(people), images)


def site(people, images, bias=0.7, seed=0):
    """Codes, people and cameras, with this many images of each person under c1 and then under c2.

    A camera adds its own look to everybody's, and a visit its own to all its images.
    """
    chance, fixed = np.random.default_rng(seed), np.random.default_rng(1234)
    looks = chance.normal(size=(people, 1, 1, 32)) + bias * fixed.normal(size=(2, 1, 32))
    looks = (
        looks + chance.normal(0, 0.25, (people, 2, 1, 32)) + chance.normal(0, 0.4, (people, 2, images, 32))
    )
    codes = np.packbits(looks.reshape(-1, 32) @ fixed.normal(size=(32, 256)) > 0, axis=1)
    return codes, np.repeat(np.arange(people), 2 * images), np.tile(np.repeat(["c1", "c2"], images), people)


def bit_distances(queries, codes):
    left, right = (np.unpackbits(array, axis=1).astype(np.float32) for array in (queries, codes))
    return (left @ (1 - right).T + (1 - left) @ right.T).astype(int)


def start_python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def run_python(script, *arguments, **options):
    with start_python(script, *arguments, **options) as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return output
