"""The one training loop."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import keras

import reid_zoo
from reid_zoo.data.provenance import training_entry
from reid_zoo.data.records import Dataset, Records, sources_of
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.progress import track
from reid_zoo.training.averaging import Blend, RunMean
from reid_zoo.training.data import TrainingData, Validation
from reid_zoo.training.inference import outputs_of, refit_batch_norms
from reid_zoo.training.objective import Objective
from reid_zoo.training.optimizers import build_optimizer
from reid_zoo.training.recipes import Recipe
from reid_zoo.training.refitting import hash_layers, sharpen
from reid_zoo.training.runner import Runner
from reid_zoo.training.runs import RunFolder
from reid_zoo.training.starting import freeze, starting_network
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.graph import dtype_policy
from reid_zoo.zoo.registry import load

logger = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 60
_STEPS_PER_READING = 10  # reading a loss waits for the device
_TEACHER_WEIGHT = 2.0
_BATCH_NORM_IMAGES, _SMOOTHING_IMAGES = 1024, 16


def train(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    out: StrPath | None = None,
    *,
    start: Encoder | None = None,
    teacher: Encoder | None = None,
    unseen: Sequence[Dataset] = (),
    int8: bool = False,
    runner: Runner | None = None,
) -> Encoder:
    """Train a model on the data sets' training people, less those held out.

    Args:
        recipe: What to train and how.
        datasets: Labelled data. People of different data sets are different people.
        out: A folder for the checkpoint and, in the end, the model. The same call resumes from it.
        start: A model to go on from. Its architecture then counts, unless it is of the architecture
            of the recipe's `parent`, whose place it then takes.
        teacher: A model to learn from. The loss `teacher_ranking` is added if the recipe lacks it.
        unseen: More data sets, whose training people are only validated on.
        int8: Whether to save kernels as int8, at a quarter of the size.
        runner: The machine to run on. By default, the best that Keras's backend has.

    Returns:
        The trained model. Its card has the recipe and the validation scores.

    Raises:
        ReidError: The recipe does not fit the network, the data is too small, `out` holds something else,
            or the loss stopped being finite.

    Example:
        >>> train(RECIPES["fusion"].changed({"epochs": 2}), [reid_zoo.open_dataset("people/")], "runs/mine")
    """
    runner = runner or _default_runner()
    if teacher:
        recipe = recipe.changed({"losses": {"teacher_ranking": _TEACHER_WEIGHT, **recipe.losses}})
    is_parent = bool(recipe.parent) and not start
    start = load(recipe.parent) if is_parent else start
    ancestors = [model for model in (start, teacher) if model]
    data = TrainingData(recipe, datasets, unseen, ancestors, runner.replicas)
    sampler = data.sampler
    inputs = {
        "data": digest(data.kept),
        "start": start and start.fingerprint,
        "teacher": teacher and teacher.fingerprint,
    }
    run = None if out is None else RunFolder(Path(out), recipe, inputs, runner.is_chief)
    if out is not None and run and run.finished:
        logger.info("This run has already finished.")
        return load(Path(out))

    keras.utils.set_random_seed(recipe.seed)
    with runner.scope(), dtype_policy(runner.precision):
        network = starting_network(recipe, start, is_parent)
        frozen = freeze(network, recipe.frozen_stages)
        objective = Objective(network, recipe, sampler.appearance_people, has_teacher=teacher is not None)
        optimizer = build_optimizer(recipe, objective, sampler.steps, runner.replicas)
    sharpened = hash_layers(network) if recipe.sharpen else []
    mean, blend = RunMean(network, recipe.averaged, sampler.steps), Blend(network, recipe.blend)
    runner.accelerate(network)
    data.decode(network.inputs[0].shape[1:3])
    if teacher:
        embed = partial(teacher.embed, [x for kept in data.kept for x in sources_of(kept)])
        objective.learn_from(data.learn_from(run.teacher_embeddings(embed) if run else embed()))
    if not (run and run.resumes):
        objective.imprint(*data.sample(2))

    logger.info(
        "Training %d steps of %d images on %s.", sampler.steps, sampler.batch_size, runner.description
    )
    scores = _fit(runner, objective, optimizer, mean, data, recipe.validations, run)
    if recipe.averaged or recipe.blend or recipe.small_size or sharpened:
        mean.apply()
        blend.apply()
        refit_batch_norms(network, data.sample(4, _BATCH_NORM_IMAGES)[0])
        if sharpened:
            sharpen(sharpened, outputs_of(network, data.sample(4)[0]), recipe.sharpen)
        scores = data.validate(network)
        logger.info("Refitted the model%s", _summary(scores))
        if run:
            run.log({"step": sampler.steps, "refitted": True, **scores})
    for layer in frozen:
        layer.trainable = True
    seen = [entry for model in ancestors for entry in model.card.get("trained_on", ())]
    seen += map(training_entry, datasets, data.kept)
    card = {
        "name": Path(out).resolve().name if out else recipe.architecture,
        "recipe": asdict(recipe),
        "started_from": start and start.name,
        "teacher": teacher and teacher.name,
        "trained_with": f"reid_zoo {reid_zoo.__version__}, Keras {keras.__version__}, {runner.description}",
        "validation": scores,
        "trained_on": [entry for k, entry in enumerate(seen) if entry not in seen[:k]],
    }
    model = Encoder.from_keras(network, card, int8, images=data.sample(1, _SMOOTHING_IMAGES)[0])
    if run:
        run.finish(model)
    return model


def _default_runner() -> Runner:
    if keras.backend.backend() == "jax":
        from reid_zoo.training.jax_runner import JaxRunner

        return JaxRunner()
    from reid_zoo.training.distributed import TensorFlowRunner

    return TensorFlowRunner()


def _fit(
    runner: Runner,
    objective: Objective,
    optimizer: keras.Optimizer,
    mean: RunMean,
    data: TrainingData,
    validations: int,
    run: RunFolder | None,
) -> Validation:
    """Take the steps that are left, and return the last validation scores."""
    state, total = [*objective.state, *optimizer.variables, *mean.state], data.sampler.steps
    done = run.restore(state) if run else 0
    if done:
        logger.info("Resuming after step %d.", done)
    stops = {round(total * (k + 1) / validations) for k in range(validations)} | {total}
    steps = runner.steps(objective, optimizer, data, range(done, total))
    scores: Validation = {}
    started = saved = time.monotonic()
    with track(None, "training", total=total, initial=done, unit="step") as bar:
        for step, terms in enumerate(steps, done + 1):
            bar.update()
            if step in mean.steps:
                runner.settle()
                mean.add()
            due = run is not None and step < total and time.monotonic() - saved >= CHECKPOINT_SECONDS
            if not (due or step in stops or step % _STEPS_PER_READING == 0):
                continue
            losses = {name: round(float(value), 4) for name, value in terms.items()}
            if not math.isfinite(losses["loss"]):
                raise ReidError(f"the loss is not finite at step {step}; try a lower learning_rate")
            bar.set_postfix(loss=losses["loss"], refresh=False)
            if step in stops:
                runner.settle()
                scores = data.validate(objective.network)
                bar.clear()
                logger.info("Step %d of %d: loss %.3f%s", step, total, losses["loss"], _summary(scores))
                if run:
                    clock = {
                        "step": step,
                        "resumed_after": done,
                        "seconds": round(time.monotonic() - started),
                    }
                    run.log({**clock, "losses": losses, **scores})
            if run and due:
                runner.settle()
                run.checkpoint(state, step)
                saved = time.monotonic()
    return scores


def _summary(scores: Validation) -> str:
    return "".join(f"; {name}: rank-1 {s['rank1']:.1f}, mAP {s['map']:.1f}" for name, s in scores.items())


def digest(sets: Sequence[Records]) -> str:
    """Tells whether a run is resumed on the same data."""
    labels = [[(record.name, record.person, record.camera) for record in records] for records in sets]
    return hashlib.sha256(json.dumps(labels).encode()).hexdigest()
