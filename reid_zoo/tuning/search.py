"""A keras-tuner search that starts from given settings, keeps to a time budget, and resumes."""

import io
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from reid_zoo.data.records import Records, people_of
from reid_zoo.data.splits import hold_out
from reid_zoo.errors import ReidError
from reid_zoo.evaluation import significance
from reid_zoo.progress import track

logger = logging.getLogger(__name__)
Values = dict[str, Any]

PAPER, CURRENT = "paper", "current"
_OUTCOMES = "outcomes.npy"
_NEAR_BEST, _STEP = 0.6, 0.12  # the share of later trials that vary the best so far, and how far


@dataclass(frozen=True)
class Problem:
    """What to search. `run` lets each of `records` query the others, under the given settings."""

    space: keras_tuner.HyperParameters
    starts: Mapping[str, Values]  # tried first, under these names
    settings: Callable[[Values], Values]  # from the space's values to the model's
    run: Callable[[Values], significance.Outcomes]
    records: Records
    random_trials: int  # before any trial varies the best


@dataclass(frozen=True)
class Trial:
    number: int
    name: str | None
    settings: Values
    rank1: float
    map: float


@dataclass(frozen=True)
class Search:
    """Half of the people choose the best trial. The other half check it, free of that choice's luck."""

    trials: list[Trial]
    baseline: Trial  # the model's current setting, which is usually the paper's
    best: Trial
    check: dict[str, Any]  # `significance.compare` of the baseline and the best
    choosers: Records

    @property
    def chosen(self) -> Trial:
        return self.baseline if self.check["verdict"] == significance.NO_BETTER else self.best


def search(problem: Problem, folder: Path, trials: int, deadline: float, seed: int) -> Search:
    """Run trials until there are `trials`, or until another would end after `time.monotonic()` `deadline`."""
    people = np.array(people_of(problem.records))
    choosers = hold_out(problem.records, 0.5, seed)[1]
    chooses = np.isin(people, people_of(choosers))
    required = 1 + (CURRENT in problem.starts)
    try:
        with redirect_stdout(io.StringIO()):  # it prints that it is reloading
            oracle = _Oracle(problem, max(trials, required), required, deadline, seed)
            tuner = _Tuner(oracle, directory=folder, project_name="trials")
        outcomes = {int(id): np.load(tuner.outcomes_file(id)) for id in oracle.end_order}
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise _damaged(folder) from error
    if outcomes:
        logger.info("Resuming after %d trials.", len(outcomes))
    with track(None, "searching", total=trials, initial=len(outcomes), unit="trial") as bar:

        def run(trial: Any) -> dict[str, float]:
            outcomes[int(trial.trial_id)] = result = problem.run(
                problem.settings(trial.hyperparameters.values)
            )
            np.save(tuner.outcomes_file(trial.trial_id), result)
            bar.update()
            return _means(result[chooses])

        try:
            tuner.search(run, verbose=0)
        except keras_tuner.errors.FatalError as error:
            raise error.__cause__ or error from None

    names = dict(enumerate(problem.starts))
    done = [
        Trial(k, names.get(k), problem.settings(trial.hyperparameters.values), **_means(outcomes[k][chooses]))
        for k, trial in sorted((int(id), trial) for id, trial in oracle.trials.items())
        if k in outcomes
    ]
    baseline = done[required - 1]
    best = max([baseline, *done], key=lambda trial: trial.map)
    before, after = (outcomes[trial.number][~chooses] for trial in (baseline, best))
    return Search(
        done, baseline, best, significance.compare(before, after, people[~chooses].tolist()), choosers
    )


def _means(outcomes: significance.Outcomes) -> dict[str, float]:
    return {name: round(float(values.mean()), 3) for name, values in significance.per_query(outcomes).items()}


def _damaged(folder: Path) -> ReidError:
    return ReidError(f"the search in {folder} is damaged; delete the folder to start over")


class _Oracle(keras_tuner.Oracle):
    """The given settings, then random ones, then mostly neighbours of the best.

    keras-tuner's Bayesian oracle restarts an optimiser 50 times a trial, and needs scikit-learn.
    """

    def __init__(self, problem: Problem, trials: int, required: int, deadline: float, seed: int) -> None:
        super().__init__(keras_tuner.Objective("map", "max"), trials, problem.space)
        self._problem, self._required, self._deadline, self._draw = problem, required, deadline, seed
        self._asked: list[float] = []

    def populate_space(self, trial_id: str) -> Values:
        number, starts = int(trial_id), list(self._problem.starts.values())
        self._asked.append(now := time.monotonic())
        usual = (now - self._asked[0]) / max(len(self._asked) - 1, 1)
        if number >= self._required and now + usual > self._deadline:
            return {"status": "STOPPED", "values": None}
        return {
            "status": "RUNNING",
            "values": starts[number] if number < len(starts) else self._invent(number),
        }

    def _invent(self, number: int) -> Values:
        chance = np.random.default_rng([self._draw, number])  # so a resumed search goes on as it would have
        space = self.hyperparameters.space
        places = chance.random(len(space))
        if number >= len(self._problem.starts) + self._problem.random_trials and chance.random() < _NEAR_BEST:
            best = max(map(self.get_trial, self.end_order), key=lambda trial: trial.score).hyperparameters
            places = chance.normal([hp.value_to_prob(best[hp.name]) for hp in space], _STEP).clip(0, 0.9999)
        return {hp.name: hp.prob_to_value(float(place)) for hp, place in zip(space, places, strict=True)}


class _Tuner(keras_tuner.Tuner):
    def run_trial(self, trial: Any, run: Callable[[Any], dict[str, float]], **_: Any) -> dict[str, float]:
        try:
            return run(trial)
        except Exception as error:  # keras-tuner would print it and carry on
            raise keras_tuner.errors.FatalError from error

    def outcomes_file(self, trial_id: str) -> Path:
        return Path(self.get_trial_dir(trial_id)) / _OUTCOMES
