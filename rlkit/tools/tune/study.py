"""An Optuna study in a folder, whose trials are jobs of a pool."""

from __future__ import annotations

import contextlib
import json
import math
import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from rlkit.errors import FileError
from rlkit.system.files import cannot_write
from rlkit.system.terminal import say
from rlkit.tools.bench.resolved import Resolved
from rlkit.tools.jobs.job import Evaluated, Job, Needs, Outcome, Pool, in_words
from rlkit.tools.jobs.pools import drive
from rlkit.tools.tune.space import Space

_NAME, _JOURNAL = "rlkit", "study.log"
_FIRST_RUNG = 0.2  # of a trial's steps; each later rung is twice as far


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the study's folder, locks it, and keeps Optuna's own log lines quiet."""
    lock, verbosity = filelock.FileLock(folder / ".lock"), optuna.logging.get_verbosity()
    try:
        if not (folder / _JOURNAL).exists() and folder.exists() and {x.name for x in folder.iterdir()} - {".lock"}:
            raise FileError(f"{folder} holds something other than a study. Choose another with --out.")
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
        (folder / f"{_JOURNAL}.lock").unlink(missing_ok=True)  # Optuna's, if a kill came during a write
    except filelock.Timeout:
        raise FileError(f"Another process is tuning in {folder}. Wait for it, or stop it.") from None
    except OSError as error:
        raise cannot_write(folder, error) from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
        lock.release()


class Study:
    """TPE proposes settings, and successive halving (ASHA) prunes at multiples of `every` steps, which trials share.

    A trial evaluates after the first rollout that reaches such a step, and reports at the step itself. It reports the
    mean of its evaluations so far: a single one is noisy, and in sparse tasks most are tied at the lowest return.
    """

    def __init__(self, folder: Path, space: Space, steps: int, every: int, seed: int, prune: bool) -> None:
        self._folder, self._space, self._steps, self._every = folder, space, steps, every
        halving = optuna.pruners.SuccessiveHalvingPruner(max(int(steps * _FIRST_RUNG), 1), reduction_factor=2)
        try:
            self._storage = JournalStorage(JournalFileBackend(str(folder / _JOURNAL)))
            self._study = optuna.create_study(
                storage=self._storage, study_name=_NAME, direction="maximize", load_if_exists=True,
                pruner=halving if prune else optuna.pruners.NopPruner(),
            )  # fmt: skip
        except (ValueError, LookupError, TypeError) as error:
            raise FileError(
                f"{folder / _JOURNAL} is damaged ({error!r}). Restore it, or choose another --out."
            ) from None
        # With the same seed, a continued study would propose its first trials again.
        self._study.sampler = optuna.samplers.TPESampler(seed=(seed + 7919 * len(self._study.trials)) % 2**32)
        self._running: dict[Job, optuna.Trial] = {}
        self._evaluations: dict[Job, dict[int, float]] = {}  # by step

    def check_same(self, question: dict[str, Any], resolved: Resolved) -> None:
        """Refuses to add trials that could not be compared with the earlier ones."""
        question = json.loads(json.dumps(question))
        if "search" not in self._study.user_attrs:
            self._study.set_user_attr("search", {"question": question, "resolved": resolved.values})
        before = self._study.user_attrs["search"]
        changes = Resolved(question, {}).changes(before["question"]) or resolved.changes(before["resolved"])
        if changes:
            raise FileError(f"{self._folder} holds another study: {changes}. Choose another folder with --out.")

    def records(self) -> list[dict[str, Any]]:
        """Each trial's number, state, score, steps, any error, and settings."""
        return [
            {"trial": trial.number, "state": "failed" if trial.state == TrialState.FAIL else trial.state.name.lower()}
            | {"score": trial.value, "steps": trial.last_step or 0, "error": trial.user_attrs.get("error")}
            | (self._space.settings(trial.params) if len(trial.params) == len(self._space.written) else {})
            for trial in self._study.trials
        ]

    def run(self, trials: int, pool: Pool, needs: Needs, make_job: Callable[[int, dict[str, Any]], Job]) -> None:
        """Goes on with the trials that were under way, and adds new ones until there are `trials`."""
        study_id = self._storage.get_study_id_from_name(_NAME)
        unfinished = [
            optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))
            for trial in self._study.get_trials(states=[TrialState.RUNNING])
        ]
        new = max(trials - len(self._study.trials), 0)
        say(f"{len(unfinished) + new} trials to do on {pool.place}, in {self._folder}")

        def fill() -> None:
            nonlocal new
            while (unfinished or new) and pool.has_room(needs):
                new -= not unfinished
                trial = unfinished.pop(0) if unfinished else self._study.ask()
                job = make_job(trial.number, self._space.suggest(trial))
                self._running[job] = trial
                pool.start(job)

        drive(pool, fill, lambda job, event: self._handle(pool, job, event))

    def _handle(self, pool: Pool, job: Job, event: Evaluated | Outcome) -> None:
        trial = self._running.get(job)  # none once it is pruned
        if isinstance(event, Evaluated):
            (seen := self._evaluations.setdefault(job, {}))[event.step] = event.mean
            so_far = Evaluated(event.step, statistics.fmean(seen.values()))
            if trial and (step := self._prunes_at(trial, so_far)):
                self._study.tell(self._running.pop(job), state=TrialState.PRUNED)
                pool.cancel(job)
                say(f"{job.name}: pruned at step {step:,}, with a mean of {so_far.mean:.5g} so far")
            return
        if trial:
            del self._running[job]
            if error := event.get("error") or (not math.isfinite(event["last"]) and "Its score is not finite."):
                trial.set_user_attr("error", error)
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                self._study.tell(trial, event["last"])
            say(in_words(job, event))
        shutil.rmtree(job.path / "checkpoints", ignore_errors=True)  # a replay buffer for each trial fills a disk

    def _prunes_at(self, trial: optuna.Trial, evaluated: Evaluated) -> int | None:
        """Reports a value at each shared step that it is the first to reach."""
        reported = self._study.get_trials(deepcopy=False)[trial.number].last_step or 0
        shared = [*range(self._every, self._steps, self._every), self._steps]
        for step in (step for step in shared if reported < step <= evaluated.step):
            trial.report(evaluated.mean, step)
            if evaluated.step < self._steps and trial.should_prune():
                return step
        return None
