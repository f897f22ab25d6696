"""On a Ray cluster of a head and two nodes on loopback: scores, scaling, and what one exchange costs."""

import argparse
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import rlkit
from benchmarks import loopback_ray, scaling
from benchmarks.reporting import RESULTS, record
from rlkit.training.folder import RunFolder
from rlkit.workers.runtimes.ray_actors import RayActors

CPUS_A_NODE, SEEDS = 4, (1, 2)
BUDGETS = {"dqn": 50_000, "a3c": 200_000}
EXCHANGES: list[tuple[str, str, dict[str, Any]]] = [
    ("a3c", "CartPole-v1", {}),
    ("a3c", "PongNoFrameskip-v4", {"memory": "gru"}),
    ("dqn", "CartPole-v1", {"warmup": 0}),
    ("dqn", "PongNoFrameskip-v4", {"warmup": 0, "epsilon": 0.01}),
    ("ddpg", "HalfCheetah-v5", {"warmup": 0}),
    ("td3", "Hopper-v5", {"warmup": 0}),
    ("sac", "HalfCheetah-v5", {"warmup": 0}),
    ("ppo", "Hopper-v5", {}),
]
Found = Iterator[tuple[str, dict[str, Any]]]


def score(cluster: Any, agent: str, seed: int, remove: bool) -> dict[str, Any]:
    """With two workers. With `remove`, a node goes once a quarter of the steps are done.

    It passes if workers were replaced when a node went, and only then.
    """
    result: dict[str, Any] = {"removed_at": None}

    def watch(line: dict[str, float]) -> None:
        result["replaced"] = line["train/worker_restarts"]
        if remove and result["removed_at"] is None and line["step"] >= BUDGETS[agent] / 4:
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            result["removed_at"] = line["step"]

    with tempfile.TemporaryDirectory() as folder:
        settings = {"steps": BUDGETS[agent], "seed": seed, "workers": 2, "ray": cluster.address, "progress": False}
        rlkit.train(agent, "CartPole-v1", out=folder, callback=watch, **settings)
        for name in ("best", "last"):
            policy = rlkit.load_policy(folder, last=name == "last")
            result[name] = rlkit.evaluate(policy, episodes=100, seed=2026 + seed).mean
    if remove:
        cluster.add_node(num_cpus=CPUS_A_NODE)
    return result | {"passed": bool(result["replaced"]) == remove}


def scores(cluster: Any) -> Found:
    for agent in BUDGETS:
        for remove in (False, True):
            for seed in SEEDS:
                yield f"{agent}{', a node removed' * remove}, seed {seed}", score(cluster, agent, seed, remove)


def speed_ups(cluster: Any) -> Found:
    for agent in scaling.SETTINGS:
        yield f"{agent}, 8 workers against 1", scaling.compare(agent, ray=cluster.address)


def exchange(address: str, agent: str, env: str, settings: dict[str, Any]) -> dict[str, Any]:
    """One worker and the learner take turns, so whatever time is not spent waiting for it is the learner's."""
    receive, lines, waited, sizes = RayActors.receive, [], [], []

    def timed(runtime: RayActors, timeout: float) -> Any:
        began = time.perf_counter()
        runtime._ray.wait(list(runtime._pending.values()), timeout=timeout)
        if len(lines) >= 2:
            waited.append(time.perf_counter() - began)
        if (reply := receive(runtime, 0)) and len(lines) < 2:
            sizes.append(len(pickle.dumps(reply)))
        return reply

    def enough(line: dict[str, float]) -> bool:
        lines.extend([line] * bool(line["updates"]))
        return len(lines) == 6

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(RayActors, "receive", timed):
        quiet = {"overlap": False, "eval_every": 0, "summaries": "scalars", "progress": False}
        made = rlkit.train(agent, env, out=folder, ray=address, callback=enough, **settings | quiet)
        num_envs = RunFolder(folder).config()["num_envs"]
    spent = {key: lines[-1][key] - lines[1][key] for key in ("step", "updates", "seconds")}
    steps = made.agent.plan.experience.start(num_envs, 1, 1) * num_envs
    count = spent["step"] / steps
    return {
        "steps": steps,
        "updates": round(spent["updates"] / count, 1),
        "bytes_to_worker": sum(weight.nbytes for weight in made.agent.policy.weights.values()),
        "bytes_from_worker": sorted(sizes)[len(sizes) // 2],
        "worker_ms": round(1000 * sum(waited) / count, 1),
        "learner_ms": round(1000 * (spent["seconds"] - sum(waited)) / count, 1),
    }


def exchanges(cluster: Any) -> Found:
    for agent, env, settings in EXCHANGES:
        yield f"{agent} on {env}, one exchange", exchange(cluster.address, agent, env, settings)


def main() -> int:
    parts = {"scores": scores, "scaling": speed_ups, "exchanges": exchanges}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of {', '.join(parts)}")
    parser.add_argument("--out", type=Path, default=RESULTS / "cluster.json")
    given = parser.parse_args()
    passed = True
    with loopback_ray.cluster(CPUS_A_NODE) as cluster:
        for part in given.parts or parts:
            for name, result in parts[part](cluster):
                print(name, result, flush=True)
                record(given.out, name, result)
                passed &= result.get("passed", True)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
