"""Runs an Optuna study that is stored in a folder. Each trial is a job in a pool."""

from __future__ import annotations

import contextlib
import json
import math
import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.trial import TrialState

from rlkit.errors import FileError
from rlkit.system.files import claim_folder, lock_folder
from rlkit.system.terminal import say
from rlkit.tools.bench.resolved import Resolved, describe_changes
from rlkit.tools.jobs.job import Evaluated, Job, Needs, Outcome, Pool, in_words
from rlkit.tools.jobs.pools import drive
from rlkit.tools.tune.journal import Journal
from rlkit.tools.tune.length import Length
from rlkit.tools.tune.space import Space

_NAME, _JOURNAL = "rlkit", "study.log"
_FIRST_RUNG = 0.2  # of a trial's steps; each later rung is twice as far


@contextlib.contextmanager
def study_folder(folder: Path) -> Iterator[None]:
    """Makes and locks a study's `folder`, and silences Optuna's log, for the length of the block."""
    claim_folder(folder, _JOURNAL, "a study")
    with lock_folder(folder, f"Another process is tuning in {folder}. Wait for it, or stop it."):
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(verbosity)


class Study:
    """A study proposes settings with TPE, and prunes poor trials by asynchronous successive halving (ASHA).

    Optuna compares only values that were reported at the same step. A trial evaluates after the first rollout that
    reaches a multiple of `every`, so it reports at that multiple. It reports the mean of its evaluations so far: a
    single one is noisy, and in sparse tasks most are tied at the lowest return.

    Args:
        folder: The study's folder. A study that it holds already is continued.
        space: The search space.
        length: The length of a trial that is not pruned.
        every: The distance between a trial's evaluations, in the same unit.
        seed: The sampler's seed.
        prune: Whether to stop poor trials early.
    """

    def __init__(self, folder: Path, space: Space, length: Length, every: int, seed: int, prune: bool) -> None:
        self._folder = folder
        self._space = space
        self._length = length
        self._every = every
        halving = optuna.pruners.SuccessiveHalvingPruner(max(int(length.total * _FIRST_RUNG), 1), reduction_factor=2)
        try:
            self._storage = JournalStorage(Journal(folder / _JOURNAL))
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=_NAME,
                direction="maximize",
                load_if_exists=True,
                pruner=halving if prune else optuna.pruners.NopPruner(),
            )
        except (ValueError, LookupError, TypeError) as error:
            raise FileError(
                f"{folder / _JOURNAL} is damaged ({error!r}). Restore it, or choose another --out."
            ) from None
        # With the same seed, a continued study would propose its first trials again.
        self._study.sampler = optuna.samplers.TPESampler(seed=(seed + 7919 * len(self._study.trials)) % 2**32)
        self._running: dict[Job, optuna.Trial] = {}
        self._evaluations: dict[Job, dict[int, float]] = {}  # by step

    def check_same(self, question: dict[str, Any], resolved: Resolved) -> None:
        """Refuses to continue a study whose earlier trials could not be compared with new ones.

        Args:
            question: What defines the search, such as its environment and its space. A new study stores it.
            resolved: What the untuned settings resolve to. A new study stores this too.
        """
        question = json.loads(json.dumps(question))
        if "search" not in self._study.user_attrs:
            self._study.set_user_attr("search", {"question": question, "resolved": resolved})
        before = self._study.user_attrs["search"]
        if (version := before["resolved"]["rlkit"]) != resolved["rlkit"]:
            raise FileError(
                f"{self._folder} holds a study from rlkit {version}, whose scores do not compare with those of "
                f"{resolved['rlkit']}. Its trials are untouched. Finish it with {version}, or choose another --out."
            )
        changes = describe_changes(before["question"], question) or describe_changes(before["resolved"], resolved)
        if changes:
            raise FileError(f"{self._folder} holds another study: {changes}. Choose another folder with --out.")

    def records(self) -> list[dict[str, Any]]:
        """Returns a record of each trial, with its number, state, score, steps, error and settings."""
        records = []
        for trial in self._study.trials:
            record = {
                "trial": trial.number,
                "state": "failed" if trial.state == TrialState.FAIL else trial.state.name.lower(),
                "score": trial.value,
                self._length.unit: trial.last_step or 0,
                "error": trial.user_attrs.get("error"),
            }
            if len(trial.params) == len(self._space.written):  # it has fewer if it was killed while they were sampled
                record |= self._space.settings(trial.params)
            records.append(record)
        return records

    def run(self, trials: int, pool: Pool, needs: Needs, make_job: Callable[[int, dict[str, Any]], Job]) -> None:
        """Finishes the trials that were under way, and then runs new ones.

        Args:
            trials: How many the study is to have in all.
            pool: Where the trials run.
            needs: The hardware that each trial needs.
            make_job: Makes a trial's job from its number and its settings.
        """
        study_id = self._storage.get_study_id_from_name(_NAME)
        unfinished = [
            optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))
            for trial in self._study.get_trials(states=[TrialState.RUNNING])
        ]
        new_trials = max(trials - len(self._study.trials), 0)
        say(f"{len(unfinished) + new_trials} trials to do on {pool.place}, in {self._folder}")

        def start_jobs() -> None:
            nonlocal new_trials
            while (unfinished or new_trials) and pool.has_room(needs):
                if unfinished:
                    trial = unfinished.pop(0)
                else:
                    trial = self._study.ask()
                    new_trials -= 1
                job = make_job(trial.number, self._space.suggest(trial))
                self._running[job] = trial
                pool.start(job)

        def handle_event(job: Job, event: Evaluated | Outcome) -> None:
            if isinstance(event, Evaluated):
                self._on_evaluation(job, event, pool)
            else:
                self._on_outcome(job, event)

        drive(pool, start_jobs, handle_event)

    def _on_evaluation(self, job: Job, evaluation: Evaluated, pool: Pool) -> None:
        if job not in self._running:  # it was pruned, and has not stopped yet
            return
        evaluations = self._evaluations.setdefault(job, {})
        evaluations[evaluation.step] = evaluation.mean
        mean = statistics.fmean(evaluations.values())
        pruned_at = self._report(self._running[job], self._length.reached_by(evaluation), mean)
        if pruned_at is not None:
            self._study.tell(self._running.pop(job), state=TrialState.PRUNED)
            pool.cancel(job)
            say(f"{job.name}: pruned after {pruned_at:,} {self._length.unit}, with a mean of {mean:.5g} so far")

    def _on_outcome(self, job: Job, outcome: Outcome) -> None:
        if job in self._running:  # otherwise it was pruned, which Optuna knows already
            trial = self._running.pop(job)
            if "error" in outcome or not math.isfinite(outcome["last"]):
                trial.set_user_attr("error", outcome.get("error", "Its score is not finite."))
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                self._study.tell(trial, outcome["last"])
            say(in_words(job, outcome))
        shutil.rmtree(job.path / "checkpoints", ignore_errors=True)  # a replay buffer for each trial fills a disk

    def _report(self, trial: optuna.Trial, reached: int, value: float) -> int | None:
        """Reports `value` at each new shared step up to `reached`. Returns the step at which to prune, if any."""
        reported = self._study.get_trials(deepcopy=False)[trial.number].last_step or 0
        end = self._length.total
        for step in [*range(self._every, end, self._every), end]:
            if reported < step <= reached:
                trial.report(value, step)
                if reached < end and trial.should_prune():
                    return step
        return None
