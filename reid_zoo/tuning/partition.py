"""Searching the partition: the number of parts, their heights and their overlap, by short training runs."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import keras_tuner
import numpy as np

from reid_zoo.adaptation.site_data import pixels_of
from reid_zoo.codes import binarize
from reid_zoo.data.records import Dataset, Records, cameras_of, people_of
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.evaluation.significance import Outcomes
from reid_zoo.models.partitions import HEIGHT, Partition
from reid_zoo.models.presets import PRESETS
from reid_zoo.training import loop
from reid_zoo.training.inference import outputs_of
from reid_zoo.training.recipes import Recipe
from reid_zoo.tuning.search import PAPER, Problem, Values

logger = logging.getLogger(__name__)

MAX_PARTS = 6
TRIAL_PEOPLE, TRIAL_IMAGES = 16, 4
_PAPER_OVERLAP = 4 / 9  # four parts of 48 rows
_CODE_BITS = 2048


def lay_out(sizes: Sequence[float], overlap: float) -> Partition:
    """Parts with heights in proportion to `sizes`. Neighbours share `overlap` of the smaller one."""
    heights = np.array(sizes, float)
    tops = np.cumsum([0, *(heights[:-1] - overlap * np.minimum(heights[:-1], heights[1:]))])
    scale = HEIGHT / (tops[-1] + heights[-1])
    edges = np.rint(scale * np.stack([tops, tops + heights], axis=1)).astype(int).tolist()
    return tuple((top, bottom - top) for top, bottom in edges)


def with_partition(recipe: Recipe, partition: Sequence[Sequence[int]]) -> Recipe:
    """PDH's code keeps its length, or more parts would win by having more bits."""
    settings = {**recipe.settings, "partition": [list(part) for part in partition]}
    if PRESETS[recipe.architecture].family == "pdh":
        settings["bits_per_part"] = _CODE_BITS // len(partition) // 8 * 8
    return replace(recipe, settings=settings)


def partition_problem(recipe: Recipe, training: Dataset, records: Records, steps: int) -> Problem:
    """Every trial takes the same batches. Frozen early stages make them cheaper."""
    space = keras_tuner.HyperParameters()
    space.Int("parts", 2, MAX_PARTS)
    space.Float("overlap", 0.0, 0.6)
    alike = {f"height{k}": 1.0 for k in range(1, MAX_PARTS + 1)}
    for name in alike:
        space.Float(name, 0.55, 1.45)
    starts = {
        PAPER: {"parts": 4, "overlap": _PAPER_OVERLAP, **alike},
        "no overlap": {"parts": 4, "overlap": 0.0, **alike},
    }
    short = replace(
        recipe,
        steps=steps,
        people_per_batch=TRIAL_PEOPLE,
        images_per_person=TRIAL_IMAGES,
        frozen_stages=max(recipe.frozen_stages, 2),
        averaged=0.0,
        blend=0.0,
        held_out=0.0,
        validations=0,
    )

    def run(settings: Values) -> Outcomes:
        logger.info("Trying the parts %s, as [first row, height].", settings["partition"])
        network = loop.train(with_partition(short, settings["partition"]), [training]).to_keras()
        codes = binarize(outputs_of(network, pixels_of(records, network.inputs[0].shape[1:3])))
        return score_mixed(codes, people_of(records), cameras_of(records)).outcomes

    return Problem(space, starts, _settings, run, records, random_trials=4)


def _settings(values: Values) -> Values:
    sizes = [values[f"height{k + 1}"] for k in range(values["parts"])]
    return {"partition": [list(part) for part in lay_out(sizes, values["overlap"])]}
