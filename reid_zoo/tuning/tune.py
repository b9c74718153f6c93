"""`tune`: search DFBP's fusion weights or a model's partition, on training people who are held out."""

import json
import logging
import math
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from reid_zoo.adaptation.derived import child_card, open_parent
from reid_zoo.adaptation.site_data import findable, usable, whole_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people, training_entry
from reid_zoo.data.records import Dataset, Records, census, people_of
from reid_zoo.data.splits import stable_hash
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath, staged
from reid_zoo.models.dfbp import is_dfbp, set_fusion_weights
from reid_zoo.models.presets import PRESETS
from reid_zoo.resuming import claim_folder, earlier_inputs
from reid_zoo.training.loop import digest
from reid_zoo.training.recipes import RECIPES, Recipe, find_recipe
from reid_zoo.tuning import partition as tune_partition
from reid_zoo.tuning import weights as tune_weights
from reid_zoo.tuning.plot import plot_trials
from reid_zoo.tuning.search import Search, Trial, search
from reid_zoo.zoo.encoder import Encoder

logger = logging.getLogger(__name__)

TRIALS, PARTITION_MINUTES = 100, 30.0
MIN_PEOPLE = 4
PLOT, RECIPE, RESULT = "trials.png", "recipe.json", "result.json"
_WEIGHTS_IMAGES, _PARTITION_IMAGES = 1500, 600  # a partition's trial encodes them all anew
_STEPS_PER_MINUTE = 4  # of the budget, for each trial


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        trials: Every setting that was tried, with its score.
        baseline: The trial of the setting that the model came with.
        best: The trial with the highest score.
        chosen: `best`, or `baseline` if `best` did no better in the check.
        check: How the two compare on people who had no part in the choice.
        path: The folder of the tuned model, or the file of the tuned recipe.
        plot: The picture of the trials' scores.
    """

    trials: list[Trial]
    baseline: Trial
    best: Trial
    chosen: Trial
    check: dict[str, Any]
    path: Path
    plot: Path

    def to_dict(self) -> dict[str, Any]:
        """Convert the result for JSON.

        Returns:
            The attributes by name, as `result.json` holds them.
        """
        return asdict(self) | {"path": str(self.path), "plot": str(self.plot)}

    def __repr__(self) -> str:
        return f"Tuning({len(self.trials)} trials, chosen={self.chosen.settings}, path={str(self.path)!r})"


def tune(
    model: Encoder | Recipe | StrPath,
    data: Dataset | StrPath,
    out: StrPath,
    *,
    trials: int = TRIALS,
    minutes: float | None = None,
    steps: int | None = None,
    pattern: str | None = None,
    seed: int = 0,
) -> Tuning:
    """Search alpha, eta and phi of a trained DFBP, or the partition of a PDH or fusion model or recipe.

    Args:
        model: A trained DFBP, or a PDH or fusion model, recipe, recipe name or recipe file.
        data: Labelled data. Only its training people are read.
        out: A folder for the chosen model or recipe, and a plot. Calling again goes on from its trials.
        trials: At most this many in all.
        minutes: This call's time budget. A partition search has 30 by default.
        steps: The length of each partition's training run.
        pattern: How to read labels from the data's paths, such as "{camera}/{person}_*".
        seed: Chooses the held-out people and the random trials.

    Returns:
        The trials, the chosen one and where it was written.

    Raises:
        ReidError: There is nothing to search, the data has too few people, or `out` holds something else.
    """
    if (
        trials < 1
        or seed < 0
        or (steps is not None and steps < 1)
        or not (minutes is None or 0 < minutes < 1e6)
    ):
        raise ReidError("trials, minutes and steps must be above 0, and the seed must not be negative")
    started, folder = time.monotonic(), Path(out)
    earlier = earlier_inputs(folder)
    dataset = data if isinstance(data, Dataset) else open_dataset(data, pattern=pattern)
    subject = _subject(model)
    if isinstance(subject, Recipe):
        minutes = minutes or PARTITION_MINUTES
        steps = steps or earlier.get("steps") or math.ceil(_STEPS_PER_MINUTE * minutes)
        found = _tune_partition(subject, dataset, folder, trials, started + 60 * minutes, steps, seed)
    elif steps:
        raise ReidError("steps belongs to the search for a partition; alpha, eta and phi need no training")
    else:
        found = _tune_weights(subject, dataset, folder, trials, started + 60 * (minutes or math.inf), seed)
    path = folder / RECIPE if isinstance(subject, Recipe) else folder
    result = Tuning(found.trials, found.baseline, found.best, found.chosen, found.check, path, folder / PLOT)
    plot_trials(found, result.plot)
    _write(folder, {RESULT: json.dumps(result.to_dict(), indent=2).encode()})
    return result


def _subject(model: Encoder | Recipe | StrPath) -> Encoder | Recipe:
    """A DFBP model, whose weights are searched, or the recipe whose partition is."""
    if isinstance(model, Recipe):
        recipe = model
    elif isinstance(model, str) and model in RECIPES and _has_partition(RECIPES[model]):
        recipe = RECIPES[model]
    elif not isinstance(model, Encoder) and Path(model).is_file():
        recipe = find_recipe(model)
    else:
        parent = open_parent(model)
        if is_dfbp(parent.to_keras()):
            return parent
        if "recipe" not in parent.card:
            raise ReidError(
                f"{parent.name} is no DFBP model and has no recipe, so there is nothing to search"
            )
        recipe = _recipe_of(parent)
    if not _has_partition(recipe):
        raise ReidError(f"{recipe.architecture} has no partition to search; for DFBP, give a trained model")
    if recipe.parent in RECIPES:  # whose weights would not fit another partition
        return replace(RECIPES[recipe.parent], architecture=recipe.architecture, settings=recipe.settings)
    return recipe


def _recipe_of(model: Encoder) -> Recipe:
    """A card has only the last run's recipe. If that went on from a model, it may not train one anew."""
    stored = model.card["recipe"]
    if model.card.get("started_from") and stored["architecture"] in RECIPES:
        return replace(RECIPES[stored["architecture"]], settings=stored["settings"])
    return Recipe.from_dict(stored)


def _has_partition(recipe: Recipe) -> bool:
    return recipe.architecture in PRESETS and PRESETS[recipe.architecture].family != "dfbp"


def _tune_weights(
    parent: Encoder, dataset: Dataset, folder: Path, trials: int, deadline: float, seed: int
) -> Search:
    seen = trained_people(parent.card, dataset)
    unseen = tuple(record for record in dataset.train if record.person not in seen)
    held = _held_out(dataset, unseen, 1.0, _WEIGHTS_IMAGES, seed)
    claim_folder(folder, {"model": parent.fingerprint, "data": digest([held]), "seed": seed})
    found = search(tune_weights.weights_problem(parent, held), folder, trials, deadline, seed)
    card, model = child_card(parent, folder, "tuned"), parent
    if found.chosen is not found.baseline:
        network = parent.to_keras()
        set_fusion_weights(network, **found.chosen.settings)
        card["trained_on"] = [*card.get("trained_on", ()), training_entry(dataset, found.choosers)]
        model = Encoder.from_keras(network, card, site=parent.site)
    report = {"settings": found.chosen.settings, "trials": len(found.trials), "check": found.check}
    _write(folder, model.with_card(name=card["name"], tuning=report).files())
    return found


def _tune_partition(
    recipe: Recipe, dataset: Dataset, folder: Path, trials: int, deadline: float, steps: int, seed: int
) -> Search:
    held = _held_out(dataset, dataset.train, 0.4, _PARTITION_IMAGES, seed)
    scored = set(people_of(held))
    others = [record for record in dataset.train if record.person not in scored]
    # A short run draws few images. Taking them from few people lets it meet each person several times.
    drawn = max(steps * tune_partition.TRIAL_PEOPLE * tune_partition.TRIAL_IMAGES // 2, _PARTITION_IMAGES)
    training = usable(whole_people(others, drawn, seed))
    claim_folder(
        folder, {"recipe": asdict(recipe), "data": digest([held, training]), "steps": steps, "seed": seed}
    )
    # Trials have no teacher.
    trial = recipe.changed({"losses.teacher_ranking": 0, "seed": seed})
    problem = tune_partition.partition_problem(trial, Dataset(dataset.name, training), held, steps)
    found = search(problem, folder, trials, deadline, seed)
    chosen = tune_partition.with_partition(recipe, found.chosen.settings["partition"])
    _write(folder, {RECIPE: chosen.to_json().encode()})
    return found


def _held_out(dataset: Dataset, unseen: Records, share: float, images: int, seed: int) -> Records:
    """The images to score on: of at most `share` of the people who can be scored."""
    people = sorted(
        findable(unseen, math.ceil(MIN_PEOPLE / share)), key=lambda person: stable_hash(person, seed)
    )
    allowed = set(people[: int(share * len(people))])
    held = usable(whole_people((record for record in unseen if record.person in allowed), images, seed))
    allowed = findable(held, MIN_PEOPLE)
    if len(allowed) < MIN_PEOPLE:
        raise ReidError(
            f"this search takes {math.ceil(MIN_PEOPLE / share)} training people who have two images and whom "
            f"the model has not seen; {dataset.name} has {len(people)} among its "
            f"{census(dataset.train)['people']}"
        )
    held = tuple(record for record in held if record.person in allowed)
    logger.info("Scoring on %d images of %d held-out training people.", len(held), len(allowed))
    return held


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        with staged(folder / name) as staging:
            staging.write_bytes(content)
