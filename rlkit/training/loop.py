"""The training loop: act, learn, and from time to time evaluate, log and save."""

from __future__ import annotations

import contextlib
import math
import shlex
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.policy.file import read_policy_info
from rlkit.system import backend
from rlkit.system.process import OneBlasThread, StopSignals
from rlkit.training.checkpoints import Checkpoint, Checkpoints
from rlkit.training.evaluation import Evaluator, Interrupted
from rlkit.training.folder import RunFolder
from rlkit.training.hooks import Every
from rlkit.training.logger import RunLogger, episode_means
from rlkit.training.migration import from_format_1
from rlkit.training.progress import Progress
from rlkit.training.setup import Setup
from rlkit.training.trackers import Send, tracking
from rlkit.workers.pool import WorkerPool, WorkersFailed
from rlkit.workers.runtimes.base import Runtime

_SECONDS_BETWEEN_LINES = 1.0


class Loop:
    """Between two turns nothing is under way in this process, so any turn's end can be a checkpoint.

    Its steps are those of the trainer's `clock`: first the offline updates, and then the environment's.
    """

    def __init__(self, setup: Setup, agent: Agent, runtime: Runtime, progress: Progress) -> None:
        self._setup, self._run, self._agent, self._progress = setup, setup.run, agent, progress
        self._trainer = agent._trainer
        self._hooks: Sequence[Every] = setup.objects.get("hooks", ())
        self._fingerprint = setup.dataset.fingerprint if setup.dataset else None
        self._hooked = 0  # the step at which the hooks were last attended to
        self._pool = WorkerPool(setup, agent, runtime, self._notify)
        self._evaluator: Evaluator | None = None
        self._after_evaluation: dict[str, Any] | None = None  # its environments as the last whole one left them
        self._logger: RunLogger | None = None
        self._track: Send | None = None
        self._signals, self._blas = StopSignals(), OneBlasThread()
        self._done = dict.fromkeys(("evaluated", "logged", "saved", "snapshot"), 0)  # the step of the last
        self._reached = False  # whether an evaluation has met stop_at
        self.stopped_early = False  # whether one had, at the checkpoint that this goes on from
        self._best: float | None = None
        self._cap_noticed = False
        self._noticed = 0  # how many of the agent's notices were shown
        self._state: dict[str, Any] = {}

    def restore(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state()
        self._state = state = from_format_1(state, self._trainer) if checkpoint.format == 1 else state
        if state.get("dataset") != self._fingerprint:
            raise SettingError(
                f"The dataset, {self._run.dataset}, is not the one that this run has learnt from. Put that back, or "
                "name its new place in config.toml. To learn from another, start a new run with init_from."
            )
        replay = self._trainer.source.buffer
        if replay is not None and checkpoint.chunks:
            if state["replay_size"] != replay.capacity:
                raise ValueError(f"its replay_size is {state['replay_size']}")
            replay.set_state(state["replay"])
            checkpoint.restore_rows(replay)
        self._trainer.set_state(state["agent"])
        self._hooked = self._trainer.clock
        self.show_notices()
        self._done, self.stopped_early = state["done"], state["reached"] and self._run.stop_at is not None
        self._reached = self.stopped_early and self._run.last_step == state["budget"]

    def forget_env(self) -> None:
        """Drops what the checkpoint holds of an earlier environment: its episodes, and that `stop_at` was met."""
        self._reached = self.stopped_early = False
        if self._state:
            self._state["evaluation"] = self._state["pool"]["worker"] = None
            self._state["logger"]["recent"] = []

    def show_notices(self) -> None:
        """Shows what the agent has had to say since the last call."""
        for notice in self._agent.notices[self._noticed :]:
            self._progress.notice(notice)
        self._noticed = len(self._agent.notices)

    @property
    def finished(self) -> bool:
        return self._reached or self._done["logged"] >= self._run.last_step

    def run(self, folder: RunFolder, checkpoints: Checkpoints) -> None:
        self._folder, self._checkpoints = folder, checkpoints
        trainer, pool, run = self._trainer, self._pool, self._run
        overlap = run.overlap and not pool.learns and not self._agent.settings.eager
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._signals)
            stack.enter_context(self._blas)
            pool_state = self._state.get("pool")
            logger = self._open(stack)
            if self._learn_offline(logger):
                return
            if run.steps:
                pool.start(pool_state)
            if overlap:
                stack.enter_context(backend.asynchronous())
            due_step, due_time = self._due()
            try:
                while trainer.steps < run.steps:
                    pool.dispatch()
                    if overlap:
                        trainer.learn()
                    report = pool.receive()
                    trainer.finish()
                    if report is not None:
                        logger.add(trainer.clock, pool.deliver(report))
                    if not overlap:
                        trainer.learn()
                        trainer.finish()
                    if trainer.clock >= due_step or time.monotonic() >= due_time or self._signals.received:
                        if self._attend(logger):
                            return
                        due_step, due_time = self._due()
                self._attend(logger)
            except WorkersFailed:
                trainer.finish()
                self._write_policy("last")
                self._save(logger)
                raise

    def _learn_offline(self, logger: RunLogger) -> bool:
        """Makes the offline updates that are left, and says whether the run ends there."""
        trainer, due_step, due_time = self._trainer, *self._due()
        while (left := (self._run.offline_updates or 0) - trainer.offline_updates) > 0:
            trainer.learn_offline(left)
            if trainer.clock >= due_step or time.monotonic() >= due_time or self._signals.received:
                if self._attend(logger):
                    return True
                due_step, due_time = self._due()
        return False

    def _open(self, stack: contextlib.ExitStack) -> RunLogger:
        setup, run, agent, path = self._setup, self._run, self._agent, self._folder.path
        self._open_evaluator(stack.enter_context(contextlib.ExitStack()))
        best = read_policy_info(path / "best.safetensors").get("return")
        self._best = best if isinstance(best, int | float) else None
        logs = self._state.get("logger")
        self._folder.cut_logs(logs["sizes"] if logs else {})
        self._logger = logger = RunLogger(path, run, agent, self._pool, logs, self._notify)
        stack.callback(logger.close)
        config = {"agent": setup.agent_name, "env": setup.source.name} | setup.config()
        logger.writer.settings(config)
        if run.tracker:
            self._track = stack.enter_context(tracking(run.tracker, self._folder, config, self._progress.warn))
        self._state = {}
        self._logged_at = self._saved_at = time.monotonic()
        return logger

    def _open_evaluator(self, stack: contextlib.ExitStack) -> None:
        """Evaluations go on with the seeds that they would have had without a resume, or else with new ones.

        `stack` is for the evaluator alone.
        """
        run, source = self._run, self._setup.eval_source
        if source is None:
            return

        def make(step: int) -> Evaluator:
            seed = derive_seed(run.seed, step, 1)
            evaluator = Evaluator(self._trainer.policy, source, run.eval_episodes, seed, run.eval_max_steps)
            stack.callback(evaluator.close)
            return evaluator

        saved = self._after_evaluation = self._state.get("evaluation")
        goes_on = saved and saved["envs"] and saved["episodes"] == run.eval_episodes and run.rebuild_episodes
        self._evaluator = make(self._trainer.clock if saved and not goes_on else 0)
        if saved and goes_on and not self._evaluator.set_state(saved):
            stack.close()
            self._notify("The evaluation's episodes cannot be rebuilt, so new ones begin.")
            self._evaluator = make(self._trainer.clock)

    def _next(self, event: str, every: int | None) -> float:
        """The step at which the event is next due. An evaluation also follows the last offline update."""
        if not every:
            return math.inf
        done, offline = self._done[event], self._run.offline_updates or 0
        return min((done // every + 1) * every, offline if event == "evaluated" and done < offline else math.inf)

    def _due(self) -> tuple[float, float]:
        """The step and the time at which there is next something to attend to."""
        assert self._logger is not None
        run = self._run
        intervals = {
            "evaluated": run.eval_every,
            "saved": run.checkpoint_every,
            "snapshot": run.snapshot_every,
        }
        steps = [self._next(event, every) for event, every in intervals.items()]
        steps += [(self._hooked // hook.steps + 1) * hook.steps for hook in self._hooks]
        times = [self._logged_at + _SECONDS_BETWEEN_LINES, self._next_save_time()]
        return min(run.last_step, self._logger.next_histogram_step, *steps), min(times)

    def _next_save_time(self) -> float:
        return math.inf if self._run.checkpoint_every else self._saved_at + self._run.checkpoint_seconds

    def _attend(self, logger: RunLogger) -> bool:
        """Does what is due, and says whether the run ends here."""
        run, step = self._run, self._trainer.clock
        final = step >= run.last_step
        self.show_notices()
        scores: dict[str, float] = {}
        with contextlib.suppress(Interrupted):
            if step > self._done["evaluated"] and (final or step >= self._next("evaluated", run.eval_every)):
                scores = self._evaluate()
            final = final or self._reached
            is_time = time.monotonic() >= self._logged_at + _SECONDS_BETWEEN_LINES
            if final or scores or is_time or step >= logger.next_histogram_step:
                final = self._log(logger, scores, final) or final
        if step >= self._next("snapshot", run.snapshot_every):
            self._done["snapshot"] = step
            (self._folder.path / "snapshots").mkdir(exist_ok=True)
            self._write_policy(f"snapshots/step-{step}")
        signalled = self._signals.received is not None
        ends = final or signalled
        saves = ends or step >= self._next("saved", run.checkpoint_every) or time.monotonic() >= self._next_save_time()
        if saves:
            self._write_policy("last")
        self._run_hooks()
        if saves:
            self._save(logger)
        if signalled:
            path = shlex.quote(str(self._folder.shown))
            self._progress.warn(f"Stopped and saved at step {step:,}. Continue with `rlkit resume {path}`.")
        return ends

    def _run_hooks(self) -> None:
        before, self._hooked = self._hooked, self._trainer.clock
        for hook in self._hooks:
            if self._hooked // hook.steps > before // hook.steps:
                hook.function(self._agent)
                self._trainer.refresh()

    def _evaluate(self) -> dict[str, float]:
        if self._evaluator is None:
            return {}
        run = self._run
        result, episodes = self._evaluator.run(
            not run.eval_stochastic, run.info_keys, lambda: bool(self._signals.received)
        )
        self._done["evaluated"] = self._trainer.clock
        self._after_evaluation = self._evaluator.get_state()
        if result.capped and not self._cap_noticed:
            self._cap_noticed = True
            self._notify(self._evaluator.cap_notice(result))
        if self._best is None or result.mean >= self._best:
            self._best = result.mean
            self._write_policy("best", result.mean)
        if run.stop_at is not None and result.mean >= run.stop_at:
            self._reached = True
            self._progress.notice(f"The evaluation's {result.mean:.5g} meets stop_at, so the run ends.")
        return episode_means("eval", episodes) | {"eval/return_std": result.std}

    def _log(self, logger: RunLogger, scores: dict[str, float], final: bool) -> bool:
        """Says whether the callback asks to stop."""
        step, self._logged_at = self._trainer.clock, time.monotonic()
        if step == self._done["logged"]:
            return False
        self._done["logged"] = step
        line = logger.write(scores, final)
        self._progress.update(step, line["speed/steps_per_second"], logger.recent_return, self._best, final)
        if self._track:
            self._track(line)
        with self._blas.lifted():
            answer = self._setup.objects.get("callback", lambda line: False)(line)
        stop = answer is True or answer is np.True_  # not the count that a file's `write` returns
        if stop:
            self._progress.notice("The callback returned True, so the run stops.")
        return stop

    def _save(self, logger: RunLogger) -> None:
        replay = self._trainer.source.buffer if self._run.save_replay else None
        self._done["saved"] = self._trainer.clock
        state = {
            "agent": self._trainer.get_state(),
            "replay": None if replay is None else replay.get_state(),
            "replay_size": None if replay is None else replay.capacity,
            "pool": self._pool.get_state(),
            "logger": logger.get_state(),
            "evaluation": self._after_evaluation,
            "dataset": self._fingerprint,
            "done": self._done,
            "reached": self._reached,
            "budget": self._run.last_step,
        }
        self._checkpoints.save(self._trainer.clock, state, replay)
        self._folder.note_checkpoint()
        self._saved_at = time.monotonic()

    def _write_policy(self, name: str, score: float | None = None) -> None:
        policy = self._trainer.policy
        policy.info = {"step": self._trainer.clock} | ({} if score is None else {"return": score})
        policy.save(self._folder.path / f"{name}.safetensors")

    def _notify(self, text: str) -> None:
        self._progress.warn(text)
        if self._logger:
            self._logger.writer.text("train/events", text, step=self._trainer.clock)
