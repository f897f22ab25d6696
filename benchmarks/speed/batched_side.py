"""One workload of `batched.py` on the simulator alone, or on a checkout of rlkit. It prints JSON."""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from poles import Poles

Marks = list[tuple[float, int, int]]  # of the clock, the steps and the updates so far
INTERVALS = 7  # between lines of metrics, which come about once a second
SHORT_INTERVAL = 0.25  # seconds, for work without a learner


def make_simulator(name: str, num_envs: int) -> Any:
    if name == "poles":
        return Poles(num_envs)
    import envpool

    return envpool.make_gymnasium(name.removeprefix("envpool:"), num_envs=num_envs, num_threads=2, seed=0)


def repeat(work: Callable[[], int]) -> Marks:
    """Calls `work`, which returns the number of steps that it took, again and again."""
    marks, steps = [(time.perf_counter(), 0, 0)], 0
    while len(marks) <= INTERVALS:
        steps += work()
        if time.perf_counter() >= marks[-1][0] + SHORT_INTERVAL:
            marks.append((time.perf_counter(), steps, 0))
    return marks


def simulate(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Steps the simulator with random actions that are drawn beforehand."""
    env = make_simulator(name, settings["num_envs"])
    env.reset(seed=0 if name == "poles" else None)
    space = env.single_action_space
    space.seed(0)
    drawn = np.array([space.sample() for _ in range(4096)])
    actions = itertools.cycle(drawn[np.random.default_rng(0).integers(len(drawn), size=(101, env.num_envs))])
    return {"marks": repeat(lambda: len(env.step(next(actions))[1]))}


def collect(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Collects rollouts with PPO's untrained policy, whose episodes are as short as random play's."""
    import rlkit
    from rlkit.envs.source import EnvSource
    from rlkit.experience.collector import Collector
    from rlkit.system.blas import OneBlasThread

    envs = EnvSource(make_simulator(name, settings["num_envs"])).make_batch(settings.pop("num_envs"), seed=0)
    agent = rlkit.agents.PPO(envs.observation_space, envs.action_space, **settings)
    collector = Collector(envs, agent.policy.model, agent.trainer.exploration, seed=0, for_training=True)
    with OneBlasThread():  # as in a run
        return {"marks": repeat(lambda: collector.collect(settings["rollout_length"], 0)[0].steps)}


def train(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Makes an ordinary run of PPO with the default summaries, on a simulator that any release of rlkit takes."""
    import rlkit

    marks: Marks = []

    def note(line: dict[str, float]) -> bool:
        if line["updates"]:
            marks.append((time.perf_counter(), int(line["step"]), int(line["updates"])))
        return len(marks) > INTERVALS

    env = make_simulator(name, settings["num_envs"])
    run = rlkit.train("ppo", env, recipe="none", steps=10**9, eval_every=0, seed=0, callback=note, **settings)
    return {"marks": marks, "parameters": sum(int(np.prod(x.shape)) for x in run.agent.variables.values())}


def main() -> None:
    works = {work.__name__: work for work in (simulate, collect, train)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    parser.add_argument("checkout", help="the folder from which rlkit is imported")
    parser.add_argument("settings", type=json.loads, help="a workload's, with its env")
    given = parser.parse_args()
    sys.path.insert(0, given.checkout)
    print(json.dumps(works[given.work](given.settings.pop("env"), given.settings)))


if __name__ == "__main__":
    main()
