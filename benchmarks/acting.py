"""Times one action of a 256x256 DQN policy for CartPole against Stable-Baselines3, and a cold start of each.

Both sides load the same weights from their own file format, and run on one thread in processes of their own.
They are timed in alternating pairs, so that a change in the machine's load falls on both.
"""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SIDES = ("rlkit", "sb3")
LAYERS = ("torso/dense1", "torso/dense2", "head")
OBSERVATIONS = 1000


# What the child processes do. The peer's Python has no rlkit, so imports are local.


def make(side, folder):
    """rlkit saves a new policy, and the peer saves one with the same weights."""
    import gymnasium as gym
    import numpy as np

    env = gym.make("CartPole-v1")
    if side == "rlkit":
        from rlkit import __version__
        from rlkit.agents import DQN

        agent = DQN(env.observation_space, env.action_space, hidden=(256, 256), dueling=False, init="he_normal")
        agent.policy.save(folder / "policy.safetensors")
        np.savez(folder / "weights.npz", **agent.policy.weights)
        return {"rlkit": __version__, "numpy": np.__version__}
    import stable_baselines3 as sb3
    import torch

    model = sb3.DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [256, 256]}, device="cpu")
    weights = np.load(folder / "weights.npz")
    for name, linear in zip(LAYERS, model.q_net.q_net[::2], strict=True):
        arrays = {"weight": weights[f"q/online/{name}/kernel"].T, "bias": weights[f"q/online/{name}/bias"]}
        linear.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
    model.save(folder / "policy.zip")
    return {"stable-baselines3": sb3.__version__, "torch": torch.__version__}


def load(side, folder):
    if side == "rlkit":
        import rlkit

        return rlkit.load_policy(folder / "policy.safetensors").act
    from stable_baselines3 import DQN

    model = DQN.load(folder / "policy.zip", device="cpu")
    return lambda obs: model.predict(obs, deterministic=True)[0]


def serve(side, folder):
    """Answers once after the first action, and then with a timing for each line that it reads."""
    import numpy as np

    act = load(side, folder)
    act(np.zeros(4, np.float32))
    print(json.dumps(peak_mib()), flush=True)
    observations = list(np.random.default_rng(0).normal(0, 0.5, (OBSERVATIONS, 4)).astype(np.float32))
    for _ in sys.stdin:
        start = time.perf_counter()
        actions = [act(obs) for obs in observations]
        microseconds = (time.perf_counter() - start) / OBSERVATIONS * 1e6
        print(json.dumps([microseconds, [int(action) for action in actions]]), flush=True)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


# What the parent does.


def start(python, job, side, folder):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [python, __file__, "--child", job, side, folder]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | threads)


def answer(child):
    line = child.stdout.readline()
    if not line:
        sys.exit(f"The {child.args[4]} side failed; its error is above.")
    return json.loads(line)


def turns(count):
    return [side for number in range(count) for side in (SIDES[::-1] if number % 2 else SIDES)]


def measure(pythons, folder, pairs, starts):
    versions = {"python": platform.python_version()}
    for side in SIDES:  # this also brings both sides' libraries into the file cache
        with start(pythons[side], "make", side, folder) as child:
            versions |= answer(child)
    samples = {name: {side: [] for side in SIDES} for name in ("act_us", "cold_start_s", "peak_mib")}
    children, actions = {}, {}
    try:
        for side in turns(starts):
            if side in children:
                children[side].communicate()
            began = time.perf_counter()
            children[side] = start(pythons[side], "serve", side, folder)
            samples["peak_mib"][side].append(answer(children[side]))
            samples["cold_start_s"][side].append(time.perf_counter() - began)
        for number, side in enumerate(turns(pairs + 1)):
            print(file=children[side].stdin, flush=True)
            microseconds, actions[side] = answer(children[side])
            if number >= len(SIDES):  # the first pair warms up
                samples["act_us"][side].append(microseconds)
    finally:
        for child in children.values():
            child.communicate()
    if actions["rlkit"] != actions["sb3"] or len(set(actions["rlkit"])) < 2:
        sys.exit("The actions do not show that both sides run the same network, so the times do not compare.")
    machine = {"system": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()}
    return {name: summarise(sides) for name, sides in samples.items()} | {"versions": versions, "machine": machine}


def summarise(sides):
    ratios = [theirs / ours for ours, theirs in zip(sides["rlkit"], sides["sb3"])]
    medians = {side: statistics.median(values) for side, values in sides.items()}
    return medians | {"ratio": statistics.median(ratios), "ratio_range": [min(ratios), max(ratios)], "samples": sides}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, default=ROOT / ".venv-peers/bin/python", metavar="PATH")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/acting.json", metavar="FILE")
    parser.add_argument("--pairs", type=int, default=21, help=f"pairs of {OBSERVATIONS} actions [21]")
    parser.add_argument("--starts", type=int, default=3, help="pairs of cold starts [3]")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        job, side, folder = given.child
        if job == "make":
            print(json.dumps(make(side, Path(folder))))
        else:
            serve(side, Path(folder))
        return
    if not given.peer_python.is_file():
        parser.error(f"{given.peer_python} is missing. Give --peer-python a Python that has stable-baselines3.")
    if min(given.pairs, given.starts) < 1:
        parser.error("--pairs and --starts must be at least 1.")
    given.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        pythons = {"rlkit": sys.executable, "sb3": given.peer_python.absolute()}
        results = measure(pythons, folder, given.pairs, given.starts)
    given.out.write_text(json.dumps(results, indent=2) + "\n")
    print(f"{'Median':<34}{'rlkit':>10}{'SB3':>10}{'SB3 / rlkit':>14}")
    for name, title in (
        ("act_us", "One action (µs)"),
        ("cold_start_s", "Cold start to first action (s)"),
        ("peak_mib", "Peak memory by then (MiB)"),
    ):
        row = results[name]
        print(f"{title:<34}{row['rlkit']:>10.2f}{row['sb3']:>10.2f}{row['ratio']:>14.1f}")


if __name__ == "__main__":
    main()
