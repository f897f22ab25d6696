"""The final score of a run, which is measured on episodes that played no part in choosing its policy."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.evaluation.behaviour import Behaviour, BehaviourTally
from rlkit.evaluation.evaluator import NUM_ENVS, Evaluator
from rlkit.evaluation.players import PolicyPlayer, RandomPlayer
from rlkit.evaluation.results import Evaluation
from rlkit.policy.policy import Policy

_SHARE = 0.02  # of a run's steps, which each set of final episodes may take if that is more than an evaluation does
_MOST_EPISODES = 200
_EVALUATIONS = ("score", "random", "sampled", "best", "last")


def evaluation_seed(*keys: int) -> int:
    """Returns the first seed of a set of episodes. It leaves room for them all below 2**31, as simulators need."""
    return derive_seed(*keys, 1) // 2


@dataclass(frozen=True)
class FinalScore:
    """A final score is all that was measured at the end of a run.

    Attributes:
        step: The global step at which the run ended.
        policy_step: The step of the policy that the run hands over.
        seed: The seed of the first episode of `score`, `random` and `sampled`.
        score: That policy's evaluation.
        behaviour: What it did in those episodes.
        random: Random play on the first of them. It is None on what may be a real device.
        sampled: The policy on them with sampled actions, if training's returns were above its score.
        best: The policy that had the best periodic evaluation, on the episodes by which one of the two was chosen.
        last: The last policy, on those. Both are None if they are the same policy.
        last_behaviour: What the last policy did there.
    """

    step: int
    policy_step: int
    seed: int
    score: Evaluation
    behaviour: Behaviour
    random: Evaluation | None = None
    sampled: Evaluation | None = None
    best: Evaluation | None = None
    last: Evaluation | None = None
    last_behaviour: Behaviour | None = None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> FinalScore:
        evaluations = {name: data[name] and Evaluation(**data[name]) for name in _EVALUATIONS}
        behaviours = {name: data[name] and Behaviour(**data[name]) for name in ("behaviour", "last_behaviour")}
        return cls(**{**data, **evaluations, **behaviours})


class Effort(NamedTuple):
    """The effort says how many episodes the final score may take.

    Attributes:
        least_episodes: Those of a periodic evaluation.
        run_steps: The environment steps that the run has taken.
        episode_length: The steps that one of its policy's episodes is expected to take.
    """

    least_episodes: int
    run_steps: int
    episode_length: float

    def episodes(self, length: float | None = None) -> int:
        """Returns the size of one set of episodes of this `length`, in whole rounds of the evaluator's copies."""
        affordable = min(int(_SHARE * self.run_steps / max(length or self.episode_length, 1)), _MOST_EPISODES)
        return max(affordable - affordable % NUM_ENVS, self.least_episodes)


def score_finally(
    evaluator: Evaluator, best: Policy, last: Policy, effort: Effort, run_seed: int, training_return: float | None
) -> FinalScore:
    """Chooses between two policies on fresh episodes, and scores the better on others.

    The best of many evaluations owes some of its lead to luck, and so does the better of two.

    Args:
        evaluator: The environments.
        best: The policy with the best periodic evaluation.
        last: The policy that training ended with.
        effort: How many episodes to play.
        run_seed: The run's seed.
        training_return: The mean return of the last training episodes, if there were any.
    """
    step, episodes, stochastic = last.info["step"], effort.episodes(), evaluator.rules.stochastic
    chosen, of_best, of_last, last_did = best, None, None, None
    if best.info["step"] != step and evaluator.goes_by_matches:
        chosen = best if evaluator.loses(last, best, episodes, evaluation_seed(run_seed, step, 1)) else last
    elif best.info["step"] != step:
        seed, tally = evaluation_seed(run_seed, step, 1), BehaviourTally(last.model.action_encoder)
        of_best = evaluator.play(PolicyPlayer(best, stochastic), episodes, seed)
        of_last = evaluator.play(PolicyPlayer(last, stochastic, tally.add), episodes, seed)
        chosen, last_did = best if of_best.mean > of_last.mean else last, tally.result()

    seed, tally = evaluation_seed(run_seed, step, 2), BehaviourTally(chosen.model.action_encoder)
    score = evaluator.play(PolicyPlayer(chosen, stochastic, tally.add), episodes, seed)
    random = sampled = None
    if evaluator.is_simulator:
        random = evaluator.play(RandomPlayer(chosen), min(episodes, NUM_ENVS), seed)
        if (more := min(effort.episodes(float(np.mean(random.lengths))), episodes)) > len(random.returns):
            random = evaluator.play(RandomPlayer(chosen), more, seed)
        if not stochastic and training_return is not None and training_return > score.mean:
            sampled = evaluator.play(PolicyPlayer(chosen, stochastic=True), episodes, seed)
    return FinalScore(
        step, chosen.info["step"], seed, score, tally.result(), random, sampled, of_best, of_last, last_did
    )
