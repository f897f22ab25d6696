"""The periodic tasks of a run: evaluating, logging, snapshots, the user's hooks, and checkpoints."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.checkpoints import Checkpoints
from rlkit.config.groups import pick
from rlkit.config.run_settings import LogSettings
from rlkit.evaluation.evaluator import Interrupted
from rlkit.system.blas import OneBlasThread
from rlkit.system.secrets import without_secrets
from rlkit.system.signals import StopSignals
from rlkit.training import saving
from rlkit.training.folder import RunFolder
from rlkit.training.hooks import Hooks
from rlkit.training.intervals import Interval, TimelineInterval
from rlkit.training.logger import RunLogger
from rlkit.training.notices import Notices
from rlkit.training.pacing import Pacer
from rlkit.training.run_evaluator import RunEvaluator
from rlkit.training.setup import EVALUATIONS, Setup
from rlkit.training.trackers import Tracker
from rlkit.workers.base import Workers

_SECONDS_BETWEEN_LINES = 1.0
_SECONDS_TO_END = 1.0  # for the last histograms, the summary and the exit


class PeriodicTasks:
    """These are the tasks that run between two iterations of the training loop.

    Args:
        setup: The run's settings and objects.
        agent: Its agent.
        workers: Its workers.
        folder: Its folder.
        checkpoints: Those in that folder.
        notices: What shows the user notices and progress.
        state: What the run goes on from.
        stack: What closes the logs and the evaluation's environments, and restores the signal handlers, at the end.
        began: The monotonic time at which the command began, from which a budget of time counts.
    """

    def __init__(
        self,
        setup: Setup,
        agent: Agent,
        workers: Workers,
        folder: RunFolder,
        checkpoints: Checkpoints,
        notices: Notices,
        state: saving.RunState,
        stack: contextlib.ExitStack,
        began: float,
    ) -> None:
        self._setup, self._run, self._agent, self._trainer = setup, setup.run, agent, agent.trainer
        self._workers, self._folder, self._checkpoints, self._notices = workers, folder, checkpoints, notices
        self._timeline = agent.trainer.timeline
        self._signals, self._blas = StopSignals(), OneBlasThread()
        stack.enter_context(self._signals)
        stack.enter_context(self._blas)
        self._evaluator = self._open_evaluator(stack)
        self.logger, self._tracker = self._open_logs(state, stack, began if setup.run.time else None)
        run, done = setup.run, state.done
        self._evaluating = Interval(done["evaluated"], run.eval_every)
        if run.eval_every is None:
            self._evaluating = TimelineInterval(done["evaluated"], self._timeline, EVALUATIONS)
        if run.evaluates and done["evaluated"] < (run.offline_updates or 0):
            self._also_evaluate_after_offline_updates()
        self._logging = Interval(done["logged"], seconds=_SECONDS_BETWEEN_LINES)
        self._snapshots = Interval(done["snapshot"], run.snapshot_every)
        self._saving = Interval(
            done["saved"], run.checkpoint_every, None if run.checkpoint_every else run.checkpoint_seconds
        )
        self._hooks = Hooks(setup.objects.get("hooks", ()), agent, state.owed_hooks)
        self._met_stop_at = False
        self._pacer = Pacer(agent.trainer, run.time.seconds, self._seconds_left) if run.time else None
        self._checkpoint_seconds = 0.0  # that the latest took
        self._plan_ahead()

    def are_due(self) -> bool:
        """Says whether `run` has anything to do. It is cheap enough for every iteration."""
        step = self._trainer.global_step
        if self._pacer:
            self._pacer.keep_pace()
        if self._setup.timeline and (step >= self._timeline.end or self._evaluating.is_due(step)):
            return True
        return time.monotonic() >= self._next_time or step >= self._next_step or self._is_signalled()

    def catch_up(self) -> bool:
        """Does what a stop kept from being done at the step that is resumed, and says whether the run ends here."""
        step = self._trainer.global_step
        owes_evaluation = step > self._logging.last_step and self._evaluating.is_due(step)
        return (owes_evaluation or self._snapshots.is_due(step) or bool(self._hooks.due())) and self.run()

    def run(self) -> bool:
        """Does what is due, and says whether the run ends here."""
        step = self._trainer.global_step
        final = step >= self._timeline.end
        self._notices.show_the_agents()
        interrupted = False
        try:
            scores = {}
            if step > self._evaluating.last_step and (final or self._evaluating.is_due(step)):
                scores = self._evaluate(final)
            final = final or self._met_stop_at
            if final or scores or self._logging.is_due(step) or step >= self.logger.next_histogram_step:
                final = self._log(scores, final) or final
        except Interrupted:
            interrupted = True
        if self._snapshots.is_due(step):
            self._snapshots.restart(step)
            (self._folder.path / "snapshots").mkdir(exist_ok=True)
            self._write_policy(f"snapshots/step-{step}")
        signalled = self._is_signalled()
        saves = final or signalled or self._saving.is_due(step)
        if saves:
            self._write_policy("last")
        if not interrupted:  # hooks may change the policy, so they wait for the evaluation that the resume makes up for
            self._hooks.run()
        if self._setup.timeline and (step >= self._timeline.end or self._met_stop_at):
            self._settle_budget()
        if saves:
            self._write_checkpoint()
        if signalled:
            self._announce_stop()
        elif final:
            self._score_finally()
        self._plan_ahead()
        return final or signalled

    @contextlib.contextmanager
    def saving_on_error(self) -> Iterator[None]:
        """Saves the run before an exception passes on, unless the agent is torn or a second signal is the cause."""
        try:
            yield
        except BaseException:
            is_unsaved = self._trainer.global_step > self._saving.last_step
            if is_unsaved and not self._trainer.is_torn and not self._signals.repeated:
                self._save_before_failing()
            raise

    def _save_before_failing(self) -> None:
        try:
            self._trainer.finish()
            self._write_policy("last")
            self._write_checkpoint(spare=1)  # what led up to the error may be in this one
        except Exception as error:  # the first error is the one to raise
            self._notices.progress.warn(f"The run could not be saved: {error}")
        else:
            self._announce_stop()

    def _seconds_left(self) -> float:
        """Returns what is left of the budget, less what the end of the run will take."""
        assert self._run.time is not None
        ending = _SECONDS_TO_END + self._checkpoint_seconds
        if self._evaluator:
            ending += self._evaluator.seconds_to_finish(self._timeline.end, self._run.time.seconds)
        return self._run.time.seconds - self.logger.seconds - ending

    def _settle_budget(self) -> None:
        """Writes down the steps that the time has come to. A run that repeats such a one has them already."""
        trainer, timeline = self._trainer, self._timeline
        if self._run.timeline:
            return
        if trainer.global_step > timeline.end:
            timeline.replan(trainer.global_step, trainer.global_step)
        offline_updates = min(self._run.offline_updates or 0, timeline.end)
        self._folder.settle_budget(self._setup, offline_updates, timeline.end - offline_updates)

    def _announce_stop(self) -> None:
        self._notices.progress.warn(self._folder.stop_notice(self._trainer.global_step))

    def _open_evaluator(self, stack: contextlib.ExitStack) -> RunEvaluator | None:
        if self._setup.eval_source is None:
            return None
        evaluator = RunEvaluator(
            self._setup, self._folder, self._notices.event, self._is_signalled, self._workers.snapshots
        )
        return stack.enter_context(contextlib.closing(evaluator))

    def _is_signalled(self) -> bool:
        return self._signals.received is not None

    def _open_logs(
        self, state: saving.RunState, stack: contextlib.ExitStack, began: float | None
    ) -> tuple[RunLogger, Tracker | None]:
        setup, run, notices = self._setup, self._run, self._notices
        self._folder.cut_logs(state.logger["sizes"] if state.logger else {})
        logger = RunLogger(
            self._folder.path,
            pick(LogSettings, run),
            self._agent,
            self._workers,
            state.logger,
            notices.event,
            info_keys=run.info_keys,
            has_offline_updates=bool(run.offline_updates),
            began=began,
        )
        stack.callback(logger.close)
        notices.writer = logger.writer
        config = {"agent": setup.agent_name, "env": setup.source.name} | without_secrets(setup.config())
        logger.writer.settings(config)
        if not run.tracker:
            return logger, None
        tracker = Tracker(run.tracker, self._folder, config, notices.progress.warn, self._is_signalled)
        return logger, stack.enter_context(tracker)

    def _plan_ahead(self) -> None:
        intervals = [self._evaluating, self._logging, self._snapshots, self._saving]
        steps = [interval.next_step for interval in intervals]
        self._next_step = min(self._run.last_step, self.logger.next_histogram_step, self._hooks.next_step, *steps)
        self._next_time = min(interval.next_time for interval in intervals)

    def _also_evaluate_after_offline_updates(self) -> None:
        self._evaluating.next_step = min(self._evaluating.next_step, self._run.offline_updates or 0)

    def _evaluate(self, final: bool) -> dict[str, float]:
        if self._evaluator is None:
            return {}
        run, step, scores = self._run, self._trainer.global_step, {}
        if final or not (self._setup.thins_evaluations and self._evaluator.has_had_its_share):
            scores = self._evaluator.evaluate(self._trainer.policy, step)
        self._evaluating.restart(step)
        if step < (run.offline_updates or 0):
            self._also_evaluate_after_offline_updates()
        if run.stop_at is not None and scores["eval/return"] >= run.stop_at:
            self._met_stop_at = True
            self._notices.progress.notice(f"The evaluation's {self._evaluator.latest} meets stop_at, so the run ends.")
        return scores

    def _score_finally(self) -> None:
        if self._evaluator is not None:
            try:
                self._evaluator.finish()
            except Interrupted:
                self._announce_stop()

    def _log(self, scores: dict[str, float], final: bool) -> bool:
        """Writes a line of metrics, unless this step has one. Says whether the user's callback asks to stop."""
        step, progress = self._trainer.global_step, self._notices.progress
        is_new = step != self._logging.last_step
        self._logging.restart(step)
        if not is_new:
            return False
        line = self.logger.write(scores, final)
        evaluation = self._evaluator.latest if self._evaluator else None
        if self._run.time:
            progress.go_by_time(self.logger.seconds, self._run.time.seconds)
        progress.update(step, line["speed/steps_per_second"], self.logger.recent, evaluation, final)
        if self._tracker:
            self._tracker.send(line)
        with self._blas.lifted():
            answer = self._setup.objects.get("callback", lambda line: False)(line)
        stops = answer is True or answer is np.True_  # and not the count that a file's `write` returns
        if stops:
            progress.notice("The callback returned True, so the run stops.")
        return stops

    def _write_policy(self, name: str) -> None:
        saving.check_finite(self._trainer)
        policy = self._trainer.policy
        policy.info = {"step": self._trainer.global_step}
        policy.save(self._folder.path / f"{name}.safetensors")

    def _write_checkpoint(self, spare: int = 0) -> None:
        step, began = self._trainer.global_step, time.monotonic()
        self._saving.last_step = step  # so that a save that fails is not tried again
        intervals = {"evaluated": self._evaluating, "logged": self._logging, "snapshot": self._snapshots}
        state = saving.RunState(
            workers=self._workers.get_state(),
            logger=self.logger.get_state(),
            done={name: interval.last_step for name, interval in intervals.items()} | {"saved": step},
            met_stop_at=self._met_stop_at,
            last_step=self._timeline.end,
            owed_hooks=self._hooks.due(),
        )
        saving.save(self._checkpoints, self._setup, self._trainer, state, spare)
        self._folder.note_checkpoint()
        self._saving.restart(step)
        self._checkpoint_seconds = time.monotonic() - began
