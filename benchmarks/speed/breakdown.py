"""Where each workload's time goes when nothing overlaps, beside the least that its matrix products could take."""

import argparse
import contextlib
import math
import multiprocessing
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import rlkit
from benchmarks.reporting import RESULTS, record
from benchmarks.speed.throughput import WORKLOADS
from rlkit.envs.atari_batch import AtariBatch
from rlkit.envs.sequential import SequentialBatch
from rlkit.learner.learner import Learner
from rlkit.policy.exploration import Actor
from rlkit.system import backend

PARTS = [
    ("environment", SequentialBatch, "step"),
    ("environment", AtariBatch, "step"),
    ("acting", Actor, "forward"),
    ("learning", Learner, "start"),
]
# For each sample of an update: a network's forward passes, and those backwards to its weights or only to its input.
PASSES = {
    "dqn": {"q/online": (2, 1, 0)},
    "a3c": {"policy": (1, 1, 0), "value": (1, 1, 0)},
    "ppo": {"policy": (1, 1, 0), "value": (1, 1, 0)},
    "ddpg": {"actor/online": (2, 1, 0), "critic/online/0": (3, 1, 1)},
    "sac": {"actor/online": (2, 1, 0), "critic/online/0": (3, 1, 1), "critic/online/1": (3, 1, 1)},
}


def gigaflops() -> float:
    """Of one core, on a large float32 product."""
    x, times = np.ones((1024, 1024), np.float32), []
    with threadpool_limits(1):
        for _ in range(15):
            began = time.perf_counter()
            x @ x
            times.append(time.perf_counter() - began)
    return 2 * 1024**3 / float(np.median(times)) / 1e9


def flops_of_a_sample(agent: Any, passes: dict[str, tuple[int, int, int]]) -> int:
    total = 0
    for scope in passes.keys() & agent.networks.keys():
        network, (forward, to_weights, to_input) = agent.networks[scope].network, passes[scope]
        kernels = {name: weights["kernel"] for name, weights in network.weights.items() if "kernel" in weights}
        layers = [2 * math.prod(kernel) * math.prod(network.shapes[name][:-1]) for name, kernel in kernels.items()]
        total += (forward + to_input) * sum(layers) + to_weights * (2 * sum(layers) - layers[0])
    return total


def measure(name: str) -> dict[str, float]:
    """In microseconds for each step."""
    backend.own_process()
    spent: Counter[str] = Counter()
    marks: list[dict[str, float]] = []

    def timed(part: str, method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = method(*arguments)
            spent[part] += time.perf_counter() - began
            return result

        return call

    def enough(line: dict[str, float]) -> bool:
        marks.extend([line | dict(spent)] * bool(line["updates"]))
        return len(marks) == 7

    algorithm, config = name.split("-")[0], Path(__file__).with_name(f"{name}.toml")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for part, cls, method in PARTS:
            stack.enter_context(mock.patch.object(cls, method, timed(part, getattr(cls, method))))
        settings = {"recipe": "none", "steps": 10**9, "overlap": False, "progress": False, "callback": enough}
        agent = rlkit.train(algorithm, WORKLOADS[name].env, out=folder, config=config, **settings).agent
    steps = marks[-1]["step"] - marks[1]["step"]
    each = {key: 1e6 * (marks[-1][key] - marks[1][key]) / steps for key in ("seconds", *spent)}
    each["rest"] = each.pop("seconds") - sum(each[part] for part in spent)
    s, speed = agent.settings, gigaflops()
    samples = s.updates * s.batch_size / s.update_every if agent.replay else getattr(s, "epochs", 1)
    each["floor_of_learning"] = samples * flops_of_a_sample(agent, PASSES[algorithm]) / (2 * speed * 1e3)
    return {key: round(value, 1) for key, value in (each | {"gigaflops_a_core": speed}).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of {', '.join(WORKLOADS)}")
    parser.add_argument("--out", type=Path, default=RESULTS / "breakdown.json")
    given = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in given.workloads or WORKLOADS:
            result = pool.submit(measure, name).result()
            print(name, result, flush=True)
            record(given.out, name, result)


if __name__ == "__main__":
    main()
