"""The one training loop."""

import hashlib
import json
import logging
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import keras

import reid_zoo
from reid_zoo.data.provenance import training_entry
from reid_zoo.data.records import Dataset, Records
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.models.backbones import backbone_layers
from reid_zoo.models.partitions import HEIGHT, WIDTH
from reid_zoo.models.presets import create
from reid_zoo.progress import track
from reid_zoo.training.averaging import RunMean
from reid_zoo.training.borrowing import Loans, borrow_backbones
from reid_zoo.training.material import Material, Validation
from reid_zoo.training.objective import Objective
from reid_zoo.training.optimizers import build_optimizer
from reid_zoo.training.recipes import Recipe
from reid_zoo.training.refitting import hash_layers, scatter, sharpen
from reid_zoo.training.runner import Runner
from reid_zoo.training.runs import RunFolder
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.registry import load

logger = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 60
_STEPS_PER_READING = 10  # reading a loss waits for the device
_SETTLING_STEPS = 30  # after these a batch norm keeps 4% of its old statistics


def train(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    out: StrPath | None = None,
    *,
    start: Encoder | None = None,
    borrow: Loans | None = None,
    teacher: Encoder | None = None,
    unseen: Sequence[Dataset] = (),
    int8: bool = False,
    runner: Runner | None = None,
) -> Encoder:
    """Train on the data sets' training people, less those held out, from `start` or else from ImageNet.

    `borrow` starts single backbones from other models. The `unseen` data sets' training people are only
    validated on. With `out`, the run keeps a checkpoint there, resumes from it when called again, and leaves
    the model there.
    """
    runner, borrow = runner or _default_runner(), borrow or {}
    material = Material(recipe, datasets, unseen, runner)
    sampler = material.sampler
    inputs = {
        "data": digest(material.kept),
        "start": start and start.fingerprint,
        "teacher": teacher and teacher.fingerprint,
        **{name: f"{lender.fingerprint}:{source}" for name, (lender, source) in sorted(borrow.items())},
    }
    run = None if out is None else RunFolder(Path(out), recipe, inputs, runner.is_chief)
    if out is not None and run and run.finished:
        logger.info("This run has already finished.")
        return load(Path(out))

    material.decode(start.input_size if start else (HEIGHT, WIDTH))
    keras.utils.set_random_seed(recipe.seed)
    with runner.scope(), _precision(runner.precision):
        network = start.to_keras() if start else create(recipe.architecture, **recipe.settings)
        borrow_backbones(network, borrow)
        refitted = hash_layers(network) if recipe.sharpen or recipe.scatter_from else []
        frozen = _freeze(network, recipe.frozen_stages)
        objective = Objective(network, recipe, sampler.person_count, teacher and teacher.to_keras())
        optimizer = build_optimizer(recipe, objective, sampler.steps)
    if (start or borrow) and not (run and run.resumes):
        objective.imprint(material.centres)

    logger.info(
        "Training %d steps of %d images on %s.", sampler.steps, sampler.batch_size, runner.description
    )
    mean = RunMean(network, recipe.averaged, sampler.steps)
    scores = _fit(runner, objective, optimizer, mean, material, recipe.validations, run)
    if recipe.averaged:
        mean.apply()
        # Past the run's end the learning rate is zero, so these steps only fit the batch norms to the mean.
        settling = range(sampler.steps, sampler.steps + _SETTLING_STEPS)
        list(runner.steps(objective, optimizer, material.pixels, material.batch, settling))
        runner.settle()
    if recipe.sharpen:
        sharpen(refitted, material.sample_outputs(network), recipe.sharpen)
    if recipe.scatter_from:
        scatter(refitted, material.sample_outputs(network), material.sample_people, recipe.scatter_from)
    if recipe.averaged or refitted:
        scores = material.validate(network)
        logger.info("Refitted the model%s", _summary(scores))
        if run:
            run.log({"step": sampler.steps, "refitted": True, **scores})
    for layer in frozen:
        layer.trainable = True
    ancestors = [start, teacher, *(lender for lender, _ in borrow.values())]
    seen = [entry for model in ancestors if model for entry in model.card.get("trained_on", ())]
    seen += map(training_entry, datasets, material.kept)
    card = {
        "name": Path(out).resolve().name if out else recipe.architecture,
        "recipe": asdict(recipe),
        "started_from": start and start.name,
        "borrowed": {name: f"{lender.name}:{source}" for name, (lender, source) in borrow.items()},
        "teacher": teacher and teacher.name,
        "trained_with": f"reid_zoo {reid_zoo.__version__}, Keras {keras.__version__}, {runner.description}",
        "validation": scores,
        "trained_on": [entry for k, entry in enumerate(seen) if entry not in seen[:k]],
    }
    model = Encoder.from_keras(network, card, int8)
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
    material: Material,
    validations: int,
    run: RunFolder | None,
) -> Validation:
    """Take the steps that are left, and return the last validation scores."""
    state, total = [*objective.state, *optimizer.variables, *mean.state], material.sampler.steps
    done = run.restore(state) if run else 0
    if done:
        logger.info("Resuming after step %d.", done)
    stops = {round(total * (k + 1) / validations) for k in range(validations)} | {total}
    steps = runner.steps(objective, optimizer, material.pixels, material.batch, range(done, total))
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
                scores = material.validate(objective.network)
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
    return "".join(
        f"; {name} held out: rank-1 {s['rank1']:.1f}, mAP {s['map']:.1f}" for name, s in scores.items()
    )


def _freeze(network: keras.Model, stages: int) -> list[keras.Layer]:
    early = re.compile(rf"conv1|bn1|layer[1-{min(stages, 4)}]_") if stages else None
    frozen = [
        layer for layer in backbone_layers(network) if early and early.match(layer.name) and layer.trainable
    ]
    for layer in frozen:
        layer.trainable = False
    return frozen


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def digest(sets: Sequence[Records]) -> str:
    """Tells whether a run is resumed on the same data."""
    labels = [[(record.name, record.person, record.camera) for record in records] for records in sets]
    return hashlib.sha256(json.dumps(labels).encode()).hexdigest()
