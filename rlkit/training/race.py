"""The race, in which `auto` tries its candidates for a small share of the time each, and keeps the best."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Sequence

import numpy as np

from rlkit.agent.trainer import Trainer
from rlkit.config.timeline import Timeline
from rlkit.evaluation.evaluator import NUM_ENVS, Evaluator
from rlkit.evaluation.final import evaluation_seed
from rlkit.evaluation.players import PolicyPlayer
from rlkit.evaluation.results import Difference, Evaluation
from rlkit.system import backend
from rlkit.system.blas import OneBlasThread
from rlkit.training import loop
from rlkit.training.costs import Costs
from rlkit.training.pacing import Pacer
from rlkit.training.setup import Setup
from rlkit.training.workers import make_workers

_HEAT = 0.06  # the share of the budget for which each candidate trains
_LEAST_HEAT, _MOST_HEAT = 3.0, 300.0  # seconds
_SCORING = 0.1  # of a heat's length, for its evaluation
_MOST_EPISODES = 200


def is_worth_racing(setups: Sequence[Setup], costs: Costs) -> bool:
    """Says whether there is a choice, and time enough for a race to tell."""
    first = setups[0]
    if len(setups) < 2 or first.eval_source is None or first.dataset:
        return False
    return _heat_seconds(first) >= max(_LEAST_HEAT, 2 * NUM_ENVS * costs.episode)


def race(setups: Sequence[Setup], costs: Costs) -> Setup:
    """Returns the winner, whose `choice` tells the scores.

    Each heat is a whole run in small, with schedules that end with it, and all are scored on the same episodes. A short
    horizon learns faster whether or not it ends higher, so it must be clearly ahead of the same agent with a long one.
    Another agent wins a tie, which is what a sparse reward gives, since it explores further.
    """
    first, seconds = setups[0], _heat_seconds(setups[0])
    assert first.eval_source is not None
    episodes = int(np.clip(_SCORING * seconds / costs.episode, NUM_ENVS, _MOST_EPISODES))
    seed = evaluation_seed(first.run.seed, 0, 0)
    with contextlib.closing(Evaluator(first.eval_source, first.protocol.rules, NUM_ENVS)) as evaluator, OneBlasThread():

        def score(setup: Setup) -> Evaluation:
            policy = _heat(setup if costs.terminates else setup.settled(setup.if_endless or {}), seconds).policy
            return evaluator.play(PolicyPlayer(policy, evaluator.rules.stochastic), episodes, seed)

        leader, best = first, score(first)
        results = [(first, best)]
        for setup in setups[1:]:
            is_shorter_horizon = setup.agent_name == first.agent_name
            if is_shorter_horizon and leader is not first:
                continue
            results.append((setup, result := score(setup)))
            lead = Difference.between(result, best)
            if lead.low > 0 or (not is_shorter_horizon and result.returns == best.returns and not result.std):
                leader, best = setup, result
    scores = ", ".join(f"{result.mean:,.5g} for {x.agent_name} at γ {x.agent.gamma:g}" for x, result in results)
    return dataclasses.replace(leader, choice=f"{leader.choice}, after heats of {seconds:.0f} s gave {scores}")


def _heat_seconds(setup: Setup) -> float:
    assert setup.run.time is not None
    return min(_HEAT * setup.run.time.seconds, _MOST_HEAT)


def _heat(setup: Setup, seconds: float) -> Trainer:
    """Trains a new agent in this process for so many `seconds`, and writes nothing."""
    deadline = time.monotonic() + seconds
    run = dataclasses.replace(setup.run, workers=1, ray=None)
    setup = dataclasses.replace(setup, run=run, timeline=Timeline())
    agent = setup.agent_factory()()
    trainer = agent.trainer
    pacer = Pacer(trainer, seconds, lambda: deadline - time.monotonic())
    overlap = run.overlap and not setup.agent.eager
    with contextlib.closing(make_workers(setup, agent, None, lambda notice: None)) as workers:
        workers.start(None)
        with backend.asynchronous() if overlap else contextlib.nullcontext():
            while trainer.steps < trainer.timeline.end:
                loop.collect(trainer, workers, overlap)
                if not overlap:
                    loop.learn(trainer)
                pacer.keep_pace()
    return trainer
