"""A run's evaluations, which choose the policy that it hands over."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rlkit.config.timeline import UNPLANNED
from rlkit.evaluation.evaluator import NUM_ENVS, Evaluator
from rlkit.evaluation.final import Effort, evaluation_seed
from rlkit.evaluation.players import PolicyPlayer
from rlkit.evaluation.ratings import rate
from rlkit.evaluation.results import Evaluation
from rlkit.policy.file import read_policy_info
from rlkit.policy.loading import load_policy
from rlkit.policy.opponents import SnapshotPool
from rlkit.policy.policy import Policy
from rlkit.training import final_score
from rlkit.training.folder import RunFolder
from rlkit.training.setup import Setup

_FREE_SECONDS = 10  # of evaluating, before its share of the run's time matters
_TIME_SHARE, _TIMED_SHARE = 0.1, 0.05  # without and with a budget of time
_FINAL_SETS = 3.5  # of episodes in a final score, on average
_MOST_SHARE_ON_A_GUESS = 0.08  # of a budget of time, so that a wrong guess at the final score ends no run much early


class RunEvaluator:
    """A run's evaluator scores the policy in training, always on the same episodes, and saves it when it is the best.

    Args:
        setup: The run, which must have an `eval_source`.
        folder: Its folder. A best policy that is there sets the score to beat.
        notify: Shows the user a line.
        stop: Is asked every few steps. If it says so, the evaluation raises `Interrupted`.
        snapshots: In self-play, the pool among which the policy is rated.

    Attributes:
        latest: The latest evaluation, or None.
    """

    def __init__(
        self,
        setup: Setup,
        folder: RunFolder,
        notify: Callable[[str], None],
        stop: Callable[[], bool] = lambda: False,
        snapshots: SnapshotPool | None = None,
    ) -> None:
        assert setup.eval_source is not None
        self._episodes, self._run_seed, self._notify = setup.run.eval_episodes, setup.run.seed, notify
        self._folder, self._best_file = folder, folder.path / final_score.BEST
        self._evaluator = Evaluator(
            setup.eval_source, setup.protocol.rules, min(self._episodes, NUM_ENVS), stop, setup.opponent
        )
        self._snapshots = snapshots
        self._played: dict[str, Any] = {"seed": evaluation_seed(setup.run.seed), "episodes": self._episodes}
        self._played |= {"against": setup.run.against} if setup.run.against else {}
        self._cap_noticed = False
        self._began, self._seconds = time.monotonic(), 0.0
        self._latest_seconds = self._rating_seconds = 0.0
        self._free_seconds = (
            min(_FREE_SECONDS, _TIMED_SHARE * setup.run.time.seconds) if setup.run.time else _FREE_SECONDS
        )
        self._share = _TIMED_SHARE if setup.run.time else _TIME_SHARE
        self._is_batched = setup.eval_source.is_batched
        self.latest: Evaluation | None = None

    @property
    def has_had_its_share(self) -> bool:
        """Whether evaluations have so far taken more than a small share of the run's time."""
        return self._seconds > max(self._free_seconds, self._share * (time.monotonic() - self._began))

    def seconds_to_finish(self, last_step: int, budget: float) -> float:
        """Returns the seconds to set aside for the last evaluation and the final score.

        Args:
            last_step: The step at which the run is expected to end.
            budget: Its seconds in all.
        """
        if self.latest is None:
            return 0.0
        mean_length = float(np.mean(self.latest.lengths))
        effort = Effort(self._episodes, last_step, mean_length)
        is_like_one = self._is_batched or last_step == UNPLANNED  # a batch plays all episodes at once
        size = 1 if is_like_one else effort.episodes() / self._episodes
        # An evaluation lasts as long as its longest episode. In a larger set, each copy's further episodes even out.
        further = self._latest_seconds * _FINAL_SETS * (size - 1) * mean_length / max(self.latest.lengths)
        least = self._latest_seconds * (1 + _FINAL_SETS) + self._rating_seconds
        return max(least, min(least + further, _MOST_SHARE_ON_A_GUESS * budget))

    def evaluate(self, policy: Policy, step: int) -> dict[str, float]:
        """Returns the scores of the trainer's `policy` at the global `step`, by tag."""
        began = time.monotonic()
        to_beat = self._best_so_far()
        self.latest = result = self._play(policy)
        if result.capped and not self._cap_noticed:
            self._cap_noticed = True
            self._notify(self._evaluator.cap_notice(result))
        if to_beat is None or self._is_the_best(policy, step, result.mean >= to_beat):
            policy.info = {"step": step, "return": result.mean, "periodic": self._played | {"return": result.mean}}
            policy.save(self._best_file)
        self._latest_seconds = time.monotonic() - began
        scores = {"return": result.mean, "return_std": result.std, "length": float(np.mean(result.lengths))}
        scores |= {f"info/{key}": mean for key, mean in result.info.items()}
        if self._snapshots and self._snapshots.snapshots:
            seed = evaluation_seed(self._run_seed, step, 3)
            scores["rating"] = rate(self._evaluator, policy, self._snapshots, self._episodes, seed)
            self._rating_seconds = time.monotonic() - began - self._latest_seconds
        self._seconds += time.monotonic() - began
        return {f"eval/{name}": score for name, score in scores.items()}

    def finish(self) -> None:
        """Makes the better of the best and the last policy the run's own, and stores its final score."""
        final_score.store(
            self._folder, final_score.measure(self._folder, self._evaluator, self._run_seed, self._episodes)
        )

    def close(self) -> None:
        self._evaluator.close()

    def _is_the_best(self, policy: Policy, step: int, scores_no_lower: bool) -> bool:
        if not self._evaluator.goes_by_matches:
            return scores_no_lower
        seed = evaluation_seed(self._run_seed, step, 4)
        return not self._evaluator.loses(policy, load_policy(self._best_file), self._episodes, seed)

    def _play(self, policy: Policy) -> Evaluation:
        player = PolicyPlayer(policy, self._evaluator.rules.stochastic)
        return self._evaluator.play(player, self._episodes, self._played["seed"])

    def _best_so_far(self) -> float | None:
        """Returns the score to beat. A best policy that was scored on other episodes first plays today's."""
        info = read_policy_info(self._best_file)
        if not info:
            return None
        periodic = info.get("periodic", {})
        if not periodic.items() >= self._played.items():
            best = load_policy(self._best_file)
            best.info["periodic"] = periodic = self._played | {"return": self._play(best).mean}
            best.save(self._best_file)
        return periodic["return"]
