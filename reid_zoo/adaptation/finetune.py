"""`finetune`: a better model for one site from its labelled crops, with proof on people it never saw."""

import logging
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_zoo.adaptation.adapt import BATCH_NORM_IMAGES, MAX_IMAGES
from reid_zoo.adaptation.derived import child_card, open_parent
from reid_zoo.adaptation.site_data import findable, outputs_on, pixels_of, spread, usable
from reid_zoo.adaptation.site_statistics import fit_offsets
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people
from reid_zoo.data.records import Dataset, Records, by_person, cameras_of, census, people_of, sources_of
from reid_zoo.data.splits import stable_hash
from reid_zoo.errors import ReidError
from reid_zoo.evaluation import significance
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.files import StrPath, require_unused
from reid_zoo.retrieval import calibration
from reid_zoo.training.recipes import RECIPES, Recipe
from reid_zoo.zoo.encoder import Encoder

if TYPE_CHECKING:
    import keras

    from reid_zoo.training.runner import Runner

logger = logging.getLogger(__name__)

HELD_OUT = 0.2
MIN_PEOPLE = 4
RECIPE = Recipe(
    "finetune",
    {"code_identity": 1.0, "batch_hard": 1.0, "same_camera": 2.0},
    nested=True,
    people_per_batch=16,
    learning_rate=1.5e-3,
    frozen_stages=1,
    zoom=0.15,
    colour=0.0,  # the data shows how these cameras differ
    erase=0.3,
    held_out=0.0,
    validations=0,
)
TRANSFORMER_RECIPE = replace(
    RECIPES["fusion"], colour=0.0, small_size=[], frozen_stages=4, blend=0.5, held_out=0.0, validations=0
)
_MAX_EPOCHS = 30
_MULTIPLICATIONS = 1e13  # in the forward passes of a default run; this bounds its time for any model
_MAX_HELD_OUT = 150  # more people would hardly narrow the margins

_VERDICTS = {
    significance.BETTER: "The fine-tuned model is better than {parent} on {people} held-out people.",
    significance.UNCLEAR: "The gain over {parent} on {people} held-out people is within the margin of error, "
    "so it is not proven; label more people.",
    significance.NO_BETTER: "Fine-tuning was no better than {parent} on {people} held-out people, "
    "so the result keeps the original weights.",
}


def finetune(
    model: Encoder | StrPath,
    data: Dataset | StrPath,
    out: StrPath | None = None,
    *,
    epochs: float | None = None,
    held_out: float = HELD_OUT,
    false_match_rate: float = calibration.FALSE_MATCH_RATE,
    pattern: str | None = None,
    seed: int = 0,
) -> Encoder:
    """Train a model further on labelled crops from one site, and score it on people held out.

    Args:
        model: A zoo name, a saved folder or an `Encoder`.
        data: Labelled data. Only its training people are read.
        out: A new folder to save the result in.
        epochs: How long to train. By default, as long as takes a few minutes on two cores.
        held_out: The share of people kept for scoring and calibration.
        false_match_rate: What the result's threshold is calibrated to.
        pattern: How to read labels from the data's paths, such as "{camera}/{person}_*".
        seed: Chooses the held-out people and the batches.

    Returns:
        A model with a correction for each camera. Its `card["finetuning"]` has the scores before and after,
        and a verdict. Where that is "no better", it has the original's weights.

    Raises:
        ReidError: There are too few people, `out` is in use, or the model has no weights to change.

    Example:
        >>> model = reid_zoo.finetune("fusion", "people/", "site_model")
    """
    if not 0 < held_out < 1 or seed < 0 or not (epochs is None or 0 < epochs < math.inf):
        raise ReidError(
            "held_out must lie between 0 and 1, epochs above 0, and the seed must not be negative"
        )
    calibration.check_rate(false_match_rate)
    if out is not None:
        require_unused(Path(out))
        Path(out).parent.mkdir(parents=True, exist_ok=True)  # a wrong place must fail now, not after training
    parent = open_parent(model)
    dataset = data if isinstance(data, Dataset) else open_dataset(data, pattern=pattern)
    training, held = _split(dataset, trained_people(parent.card, dataset), held_out, seed)
    message = "Training on %(images)d images of %(people)d people; %(held)d more people are held out."
    logger.info(message, census(training) | {"held": census(held)["people"]})

    from reid_zoo.training.distributed import TensorFlowRunner

    runner = TensorFlowRunner()
    tuned = _train(
        parent, Dataset(dataset.name, training), child_card(parent, out, "finetuned"), epochs, seed, runner
    )
    result = _judge(parent, tuned, held, false_match_rate, f"held-out people of {dataset.name}")
    if out is not None and runner.is_chief:
        result.save(out)
    return result


def _split(dataset: Dataset, seen: set[str], fraction: float, seed: int) -> tuple[Records, Records]:
    """Training and held-out records. Those held out can be scored, and are new to the model."""
    records = usable(dataset.train)
    repeated = sum(len(group) > 1 for group in by_person(records).values())
    scorable = findable(records, MIN_PEOPLE)
    if len(scorable) < MIN_PEOPLE:
        raise ReidError(
            f"fine-tuning takes at least {MIN_PEOPLE} people with two or more images each, under two cameras "
            f"or all under one; {dataset.name} has {len(scorable)}, in {len(records)} training images of "
            f"{census(records)['people']} people"
        )
    if len(scorable - seen) < 2:
        raise ReidError(
            f"the model was trained on {len(scorable & seen)} of the {len(scorable)} people of "
            f"{dataset.name} who could be held out; add people, or start from a model that was not"
        )
    wanted = max(min(round(fraction * repeated), _MAX_HELD_OUT), calibration.MIN_PEOPLE)
    count = min(wanted, int(max(fraction, 0.5) * len(scorable)), len(scorable) - 2)
    held = set(sorted(scorable - seen, key=lambda person: stable_hash(person, seed))[:count])
    return (
        tuple(record for record in records if record.person not in held),
        tuple(record for record in records if record.person in held),
    )


def _train(
    parent: Encoder, site: Dataset, card: dict[str, Any], epochs: float | None, seed: int, runner: "Runner"
) -> Encoder:
    """Frozen layers keep their batch norms fixed, so those get the site's statistics first."""
    from reid_zoo.adaptation import site_network
    from reid_zoo.models.backbones import is_transformer
    from reid_zoo.training import loop
    from reid_zoo.training.inference import multiplications, refit_batch_norms

    records, size = site.train, parent.input_size
    sample = spread(records, MAX_IMAGES, lambda record: record.camera, seed)
    network = site_network.without_projection(parent.to_keras())
    refit_batch_norms(network, pixels_of(sample[:BATCH_NORM_IMAGES], size))

    if epochs is None:
        affordable = _MULTIPLICATIONS / max(multiplications(network), 1)
        epochs = round(min(_MAX_EPOCHS, affordable / len(records)), 3)
    recipe = replace(_recipe_for(network), epochs=epochs, seed=seed)
    trained = loop.train(recipe, [site], start=Encoder.from_keras(network, card), runner=runner)
    card |= {key: trained.card[key] for key in ("trained_on", "trained_with")}
    card["finetuning"] = {"dataset": site.name, **census(records), "recipe": asdict(recipe)}
    outputs, cameras = outputs_on(trained, sample), cameras_of(sample)
    if not is_transformer(network):  # a ResNet has learnt what the projection would do, and loses by it
        return trained.with_site(fit_offsets(outputs, cameras), card)
    return site_network.corrected(trained.to_keras(), outputs, cameras, card)


def _recipe_for(network: "keras.Model") -> Recipe:
    from reid_zoo.models.backbones import is_transformer, stage_count
    from reid_zoo.models.features import feature_names

    recipe = TRANSFORMER_RECIPE if is_transformer(network) else RECIPE
    if "hash" not in feature_names(network):
        recipe = recipe.changed({"losses.code_prototype": 0})
    return replace(recipe, frozen_stages=min(recipe.frozen_stages, stage_count(network)))


def _judge(parent: Encoder, tuned: Encoder, held: Records, false_match_rate: float, source: str) -> Encoder:
    """The model to keep, with the report and a threshold, all from the codes that `encode` gives."""
    people, cameras = people_of(held), cameras_of(held)
    before, after = (model.encode(sources_of(held), camera=cameras) for model in (parent, tuned))
    scores = [score_mixed(codes, people, cameras) for codes in (before, after)]
    comparison = significance.compare(scores[0].outcomes, scores[1].outcomes, people)
    verdict = comparison["verdict"]
    notes = [_VERDICTS[verdict].format(parent=parent.name, people=comparison["people"])]
    if not scores[1].same_camera_rule:
        notes.append(
            "Nobody held out is seen under two cameras, so the scores say nothing about that harder task."
        )
    kept, codes = (parent, before) if verdict == significance.NO_BETTER else (tuned, after)
    entries: dict[str, Any] = {}
    if len(set(people)) >= calibration.MIN_PEOPLE:
        entries["calibration"] = calibration.calibrate(
            codes, people, cameras, false_match_rate, source
        ).to_dict()
    else:
        notes.append(f"No threshold was calibrated: that takes {calibration.MIN_PEOPLE} held-out people.")
    logger.log(logging.INFO if verdict == significance.BETTER else logging.WARNING, " ".join(notes))
    report = {
        "trained": tuned.card["finetuning"],
        **comparison,
        "held_out": sorted(set(people)),
        "notes": notes,
    }
    return kept.with_card(name=tuned.name, finetuning=report, **entries)
