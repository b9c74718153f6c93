"""Input scales for a transformer's Dense layers, as in SmoothQuant (Xiao et al., 2023).

A few of a token's channels are many times larger than the rest, and would set its 8-bit step for all. Each
channel is therefore divided by a scale before it is quantised, and its row of the kernel multiplied by it.
"""

import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import Images, list_images, read_image
from reid_zoo.errors import ReidError
from reid_zoo.zoo import primitives
from reid_zoo.zoo.class_names import Config
from reid_zoo.zoo.interpreter import Interpreter
from reid_zoo.zoo.litert_writer import write_litert
from reid_zoo.zoo.storage import INPUT_SCALE, Arrays, is_large_kernel
from reid_zoo.zoo.translate import translate

_SAMPLE = 16  # images; more change little


def measure_input_scales(
    network: Config, arrays: Arrays, size: Sequence[int], images: Images | None
) -> Arrays:
    """Scales by their stored names, from a sample of `images` or else from drawn people.

    A network that has no large Dense layer over tokens, or that LiteRT will not run, gets none.
    """
    image = primitives.pixels(size)
    try:
        nodes = list(primitives.in_order(translate(network, arrays, image)))
    except primitives.UntranslatableError:
        return {}
    layers = {
        node.attributes["name"]: node
        for node in nodes
        if len(node.shape) == 3
        and is_large_kernel(node.attributes.get("name", ""), node.attributes.get("kernel"))
    }
    if not layers:
        return {}
    content = write_litert(image, {name: node.inputs[0] for name, node in layers.items()})
    interpreter = Interpreter.quietly(content)
    sample, moments = _sample(images, (size[0], size[1])), dict.fromkeys(layers, 0.0)
    for pixels in sample:
        for name, tokens in interpreter.run(pixels[None]).items():
            moments[name] += np.square(np.square(tokens)).mean(axis=(0, 1)) / len(sample)
    return {
        name + INPUT_SCALE: _balance(np.power(moments[name], 0.25), node.attributes["kernel"])
        for name, node in layers.items()
    }


def _balance(magnitudes: NDArray[Any], kernel: NDArray[Any]) -> NDArray[np.float32]:
    """Equation 4 with alpha 0.5. The floors guard against channels that are quiet only in the sample."""
    rows = np.linalg.norm(kernel, axis=1)
    ratio = np.hypot(magnitudes, np.median(magnitudes) + 1e-12) / np.hypot(rows, np.median(rows) / 10 + 1e-12)
    return np.sqrt(ratio / np.median(ratio)).astype(np.float32)


def _sample(images: Images | None, size: tuple[int, int]) -> list[NDArray[np.uint8]]:
    if images is None:
        with tempfile.TemporaryDirectory() as scratch:
            return _sample(draw_people(scratch, people=_SAMPLE // 3, images=3, seed=1), size)
    sources = list_images(images)
    if not sources:
        raise ReidError("there are no images to measure the network on; give a few crops, or None")
    chosen = np.linspace(0, len(sources) - 1, min(len(sources), _SAMPLE)).astype(int)
    return [read_image(sources[position], size) for position in chosen]
