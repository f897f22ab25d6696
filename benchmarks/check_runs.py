"""How often `rlkit check` finds what was planted in a run, and how often it raises a false alarm on a healthy one.

It also measures whether the score that a run reports is biased. Each part skips the runs that --out already holds.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym

import rlkit
from benchmarks.reporting import RESULTS, record
from rlkit.system.estimates import Estimate
from tests.checks.planted import Corridor, Tank

Case = tuple[str, Any, dict[str, Any]]  # an agent, an environment and settings
SEEDS = (3, 4)


class Switched(gym.Env):
    """Three cells that look alike, in one of which left and right are swapped (Sutton and Barto, example 13.1)."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.time = 0
        return 0, {}

    def step(self, action):
        self.cell = max(self.cell + (2 * action - 1) * (-1 if self.cell == 1 else 1), 0)
        self.time += 1
        return 0, -1.0, self.cell == 3, self.time >= 100, {}


class Fields(gym.Env):
    """Harvest one of three fields, unseen. The one that was harvested last has nothing, so a fixed choice starves."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bare, self.time = None, 0
        return 0, {}

    def step(self, action):
        reward, self.bare, self.time = (1.0, 1.0, 0.0)[action] * (action != self.bare), action, self.time + 1
        return 0, reward, False, self.time >= 20, {}


class Mirrored(gym.ObservationWrapper):
    def observation(self, observation):
        return observation[::-1].copy()


class Overflowing(gym.RewardWrapper):
    def reward(self, reward):
        return reward * 1e30


def fault(name: str) -> dict[str, Any]:
    return {"env_kwargs": {"fault": name}}


UNTUNED = {"recipe": "none"}
RAW = UNTUNED | {"normalize_reward": False, "max_skipped": 10**9}
PLANTED: dict[str, list[Case]] = {
    "no_better_than_random": [
        ("ppo", Corridor, {"steps": 10_000, **fault("no_effect")}),
        ("ppo", "Pendulum-v1", {"steps": 10_000, "lr": 1e-9}),
    ],
    "one_action": [
        ("a3c", "Acrobot-v1", {"steps": 10_000, "lr": 1.0, "entropy": 0, "normalize_obs": False, **UNTUNED}),
        ("ddpg", "Pendulum-v1", {"steps": 3000, "lr": 0.1, **UNTUNED}),
    ],
    "still_improving": [
        ("ppo", "CartPole-v1", {"steps": 8000, "lr": 1e-4, "eval_stochastic": True, **UNTUNED}),
        ("ppo", Tank, {"steps": 20_000, "lr": 1e-4, "eval_stochastic": True}),
    ],
    "collapsed": [
        ("a3c", "CartPole-v1", {"steps": 40_000, "lr": "piecewise:0=1e-3,30k=1", **UNTUNED}),
        ("dqn", Corridor, {"steps": 10_000, "lr": "piecewise:0=1e-3,7k=1"}),
    ],
    "greedy_worse_than_sampled": [
        ("ppo", Switched, {"steps": 10_000}),
        ("a3c", Fields, {"steps": 10_000}),
    ],
    "reward_without_success": [
        ("dqn", Corridor, {"steps": 10_000, **fault("idle_pays")}),
        ("ppo", Tank, {"steps": 20_000, **fault("idle_pays")}),
    ],
    "values_out_of_range": [
        ("dqn", "MountainCar-v0", {"steps": 6000, "gamma": 1, "tau": 1, "lr": 0.01, **UNTUNED}),
        ("ddpg", Tank, {"steps": 4000, "gamma": 1, "tau": 1, "lr": 0.01, **fault("random_reward")}),
    ],
    "evaluation_worse_than_training": [
        ("ppo", Corridor, {"steps": 20_000, "eval_env": lambda: Mirrored(Corridor())}),
        ("ppo", "CartPole-v1", {"steps": 20_000, "eval_env": lambda: Mirrored(gym.make("CartPole-v1"))}),
    ],
    "no_updates": [("dqn", "CartPole-v1", {"steps": 500, "warmup": 1000}), ("sac", Tank, {"steps": 500})],
    "updates_skipped": [
        ("dqn", lambda: Overflowing(gym.make("CartPole-v1")), {"steps": 2000, **RAW}),
        ("ppo", lambda: Overflowing(Tank()), {"steps": 5000, **RAW}),
    ],
}
HEALTHY: list[Case] = [
    ("dqn", "CartPole-v1", {}),
    ("ppo", "CartPole-v1", {}),
    ("a3c", "CartPole-v1", {}),
    ("auto", "CartPole-v1", {"steps": 30_000}),
    ("ppo", "Acrobot-v1", {"steps": 60_000}),
    ("auto", "FrozenLake-v1", {"steps": 40_000}),
    ("ppo", "Blackjack-v1", {"steps": 40_000}),
    ("ddpg", "Pendulum-v1", {}),
    ("dqn", Corridor, {"steps": 15_000}),
    ("a3c", Corridor, {"steps": 60_000}),
    ("ppo", Tank, {"steps": 80_000}),
]
BIAS_SEEDS, BIAS_EPISODES = range(1, 21), 1000


def train(case: Case, seed: int, folder: str) -> rlkit.Run:
    agent, env, settings = case
    return rlkit.train(agent, env, out=Path(folder, "run"), seed=seed, progress=False, threads=1, **settings)


def findings(case: Case, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        report = rlkit.check(train(case, seed, folder))
    return {"codes": [finding.code for finding in report.findings], **report.facts}


def bias(seed: int) -> dict[str, Any]:
    """Blackjack's returns are nearly all luck, so a score that played a part in a choice would be too high."""
    with tempfile.TemporaryDirectory() as folder:
        run = train(("a3c", "Blackjack-v1", {"steps": 10_000, "eval_every": 500}), seed, folder)
        fresh = rlkit.evaluate(run, episodes=BIAS_EPISODES, seed=10**6 * seed).mean
        return {"reported": run.score, "fresh": fresh}


def name_of(case: Case) -> str:
    agent, env, _ = case
    return f"{agent} on {env if isinstance(env, str) else type(env().unwrapped).__name__}"


def main() -> None:
    parts = ("planted", "healthy", "bias")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, help="of the healthy runs. The first is planted")
    parser.add_argument("--out", type=Path, default=RESULTS / "check_runs.json")
    given = parser.parse_args()

    def once(name: str, work: Any, *arguments: Any) -> dict[str, Any]:
        result = json.loads(given.out.read_text()).get(name) if given.out.exists() else None
        if result is None:
            record(given.out, name, result := work(*arguments))
        print(name, {key: value for key, value in result.items() if key != "machine"}, flush=True)
        return result

    if "planted" in given.only:
        cases = [(code, case) for code, of_code in PLANTED.items() for case in of_code]
        found = [code in once(f"{code}: {name_of(x)}", findings, x, given.seeds[0])["codes"] for code, x in cases]
        print(f"Found {sum(found)} of {len(found)}.")
    if "healthy" in given.only:
        runs = [(case, seed) for case in HEALTHY for seed in given.seeds]
        alarms = [bool(once(f"healthy: {name_of(x)}, seed {seed}", findings, x, seed)["codes"]) for x, seed in runs]
        print(f"{sum(alarms)} of {len(alarms)} healthy runs have a finding.")
    if "bias" in given.only:
        scores = [once(f"bias: seed {seed}", bias, seed) for seed in BIAS_SEEDS]
        print(f"The reported score minus the fresh one: {Estimate.of([x['reported'] - x['fresh'] for x in scores])}")


if __name__ == "__main__":
    main()
