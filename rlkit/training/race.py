"""The race, in which `auto` tries its candidates for a small share of the time each, and keeps the best."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlkit.config.timeline import Timeline
from rlkit.evaluation.evaluator import NUM_ENVS, Evaluator
from rlkit.evaluation.final import evaluation_seed
from rlkit.evaluation.players import PolicyPlayer
from rlkit.evaluation.results import Difference, Evaluation
from rlkit.experience.episodes import Episodes
from rlkit.policy.policy import Policy
from rlkit.system import backend
from rlkit.system.blas import OneBlasThread
from rlkit.training import loop
from rlkit.training.costs import Costs
from rlkit.training.pacing import Pacer
from rlkit.training.setup import Setup
from rlkit.training.workers import make_workers

_HEAT = 0.05  # the share of the budget for which each candidate trains, after its first update
_LEAST_HEAT, _MOST_HEAT = 5.0, 300.0  # seconds
_SCORING = 0.1  # of a heat's length, for its evaluation
_MOST_EPISODES = 200
# These are shares of what the better of two has gained since the start.
_AHEAD, _FAR_AHEAD, _WITHIN_REACH, _RISING = 0.1, 0.25, 0.85, 0.05
_AMPLE_STEPS = 12_000  # in SAC's heat, so that its whole run would have hundreds of thousands


class Heat(NamedTuple):
    """A heat is one candidate's short run: its final `score`, and the `returns` of its training episodes in order."""

    agent: str
    gamma: float
    steps: int
    score: Evaluation
    returns: np.ndarray

    @property
    def start(self) -> float:
        """The mean return of the first few episodes."""
        return float(self.returns[: max(len(self.returns) // 20, 1)].mean()) if len(self.returns) else self.score.mean

    @property
    def last_rise(self) -> float:
        """How much higher the returns were in the last third of the episodes than in the third before."""
        _, middle, last = np.array_split(self.returns, 3)
        return float(last.mean() - middle.mean()) if len(last) else 0.0


def is_worth_racing(setups: Sequence[Setup], costs: Costs) -> bool:
    """Says whether there is a choice, and time enough for a race to tell."""
    first = setups[0]
    if len(setups) < 2 or first.eval_source is None or first.dataset:
        return False
    return _heat_seconds(first) >= max(_LEAST_HEAT, 2 * NUM_ENVS * costs.episode)


def race(setups: Sequence[Setup], costs: Costs) -> Setup:
    """Returns the winner, whose `choice` tells the scores.

    Each heat is a whole run in small, with schedules that end with it, and all are scored on the same episodes.
    """
    first, seconds = setups[0], _heat_seconds(setups[0])
    assert first.eval_source is not None
    episodes = int(np.clip(_SCORING * seconds / costs.episode, NUM_ENVS, _MOST_EPISODES))
    seed = evaluation_seed(first.run.seed, 0, 0)
    with contextlib.closing(Evaluator(first.eval_source, first.protocol.rules, NUM_ENVS)) as evaluator, OneBlasThread():

        def heat(setup: Setup) -> Heat:
            policy, returns = _train(setup if costs.terminates else setup.settled(setup.if_endless or {}), seconds)
            score = evaluator.play(PolicyPlayer(policy, evaluator.rules.stochastic), episodes, seed)
            return Heat(setup.agent_name, setup.agent.gamma, policy.info["step"], score, returns)

        winner, heats = first, [heat(first)]
        for setup in setups[1:]:
            heats.append(heat(setup))
            if overtakes(heats[-1], heats[0]):
                winner = setup
                break
    scores = ", ".join(f"{each.score.mean:,.5g} for {each.agent} at γ {each.gamma:g}" for each in heats)
    return dataclasses.replace(winner, choice=f"{winner.choice}, after heats of {seconds:.0f} s gave {scores}")


def overtakes(challenger: Heat, favourite: Heat) -> bool:
    """Says whether a `challenger` is likely to end higher than the `favourite`, in a run many times as long.

    An early lead misleads in two ways. A short horizon learns sooner whether or not it ends higher, so it must be far
    ahead. SAC starts more slowly than PPO, so while PPO is still rising, it need only be within reach.
    """
    lead = Difference.between(challenger.score, favourite.score)
    gain = max(challenger.score.mean, favourite.score.mean) - favourite.start
    if challenger.agent == favourite.agent:
        return lead.low > _FAR_AHEAD * max(gain, 0)
    if len({*challenger.score.returns, *favourite.score.returns}) == 1 and gain <= 0:
        return True  # neither has met a sparse reward, and an agent with replay explores further
    is_rising = favourite.last_rise > _RISING * gain > 0
    if challenger.agent == "sac" and challenger.steps >= _AMPLE_STEPS and is_rising:
        return lead.mean > -_WITHIN_REACH * gain
    return lead.low > _AHEAD * max(gain, 0)


def _heat_seconds(setup: Setup) -> float:
    assert setup.run.time is not None
    return min(_HEAT * setup.run.time.seconds, _MOST_HEAT)


def _train(setup: Setup, seconds: float) -> tuple[Policy, np.ndarray]:
    """Trains a new agent in this process for so many `seconds`. Returns its policy and its episodes' returns."""
    deadline = time.monotonic() + 2 * seconds  # until the update is compiled
    run = dataclasses.replace(setup.run, workers=1, ray=None)
    setup = dataclasses.replace(setup, run=run, timeline=Timeline())
    agent, ended, has_begun = setup.agent_factory()(), [], False
    trainer, overlap = agent.trainer, run.overlap and not setup.agent.eager
    pacer = Pacer(trainer, seconds, lambda: deadline - time.monotonic())
    with contextlib.closing(make_workers(setup, agent, None, lambda notice: None)) as workers:
        workers.start(None)
        with backend.asynchronous() if overlap else contextlib.nullcontext():
            while trainer.steps < trainer.timeline.end:
                if episodes := loop.collect(trainer, workers, overlap):
                    ended.append(episodes)
                if not overlap:
                    loop.learn(trainer)
                if trainer.updates and not has_begun:
                    has_begun, deadline = True, min(deadline, time.monotonic() + seconds)
                pacer.keep_pace()
    return agent.policy, Episodes.join(ended).returns
