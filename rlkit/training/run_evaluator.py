"""A run's periodic evaluations, which also choose its best policy."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlkit.envs.batch import derive_seed
from rlkit.envs.source import EnvSource
from rlkit.policy.file import read_policy_info
from rlkit.policy.policy import Policy
from rlkit.training.evaluation import Evaluator
from rlkit.training.logger import episode_means
from rlkit.training.protocol import Protocol


class RunEvaluator:
    """A run's evaluator scores the policy that is being trained, and saves it whenever it is the best so far.

    Args:
        policy: The trainer's policy, whose weights change between evaluations. Its protocol has the rules.
        source: The environment to evaluate on.
        episodes: How many each evaluation plays.
        seed: The run's seed.
        best_file: Where the best policy goes. A policy that is there sets the score to beat.
        notify: Shows the user a line.

    Attributes:
        best: The best mean return so far, or None.
        state: That of its environments as the last whole evaluation left them, for a checkpoint.
    """

    def __init__(
        self,
        policy: Policy,
        source: EnvSource,
        episodes: int,
        seed: int,
        best_file: Path,
        notify: Callable[[str], None],
    ) -> None:
        self._policy, self._source, self._episodes, self._seed = policy, source, episodes, seed
        self._best_file, self._notify = best_file, notify
        self._evaluator: Evaluator | None = None
        self._cap_noticed = False
        stored = read_policy_info(best_file).get("return")
        self.best: float | None = stored if isinstance(stored, int | float) else None
        self.state: dict[str, Any] | None = None

    def open(self, state: dict[str, Any] | None, step: int, rebuilds_episodes: bool) -> None:
        """Makes the environments. After a resume at `step`, they go on from `state` if they can, or get new seeds."""
        self.state = state
        if not state:
            self._make_envs(0)
        elif not (rebuilds_episodes and state["envs"] and state["episodes"] == self._episodes):
            self._make_envs(step)
        elif not self._make_envs(0).set_state(state):
            self._notify("The evaluation's episodes cannot be rebuilt, so new ones begin.")
            self._make_envs(step)

    def evaluate(self, step: int, stop: Callable[[], bool]) -> dict[str, float]:
        """Returns the scores at the global `step`, by tag. It raises `Interrupted` as soon as `stop` says so."""
        assert self._evaluator is not None
        result, episodes = self._evaluator.run(stop)
        self.state = self._evaluator.get_state()
        if result.capped and not self._cap_noticed:
            self._cap_noticed = True
            self._notify(self._evaluator.cap_notice(result))
        if self.best is None or result.mean >= self.best:
            self.best, self._policy.info = result.mean, {"step": step, "return": result.mean}
            self._policy.save(self._best_file)
        return episode_means("eval", episodes) | {"eval/return_std": result.std}

    def close(self) -> None:
        evaluator, self._evaluator = self._evaluator, None
        if evaluator is not None:
            evaluator.close()

    def _make_envs(self, step: int) -> Evaluator:
        self.close()
        rules, seed = Protocol.of(self._policy).rules, derive_seed(self._seed, step, 1)
        self._evaluator = Evaluator(self._policy, self._source, rules, self._episodes, seed)
        return self._evaluator
