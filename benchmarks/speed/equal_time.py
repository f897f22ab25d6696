"""Return against time on one core: `auto` beside SBX's SAC and CrossQ, which get 25 minutes of CPU each.

`auto`'s runs are those of the `mujoco` suite, which must have run that seed on this kind of processor.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.reporting import RESULTS, record
from benchmarks.speed import processes
from rlkit.migrations.results import migrate
from rlkit.system.machine import cpu_name
from rlkit.tools import figures
from rlkit.tools.curves import Curve

ENVS, PEERS = ("HalfCheetah-v5", "Walker2d-v5"), ("SAC", "CrossQ")
_EPISODES, _POINTS = 20, 40


def of_auto(env: str, seed: int) -> dict[str, Any]:
    """Its seconds are wall time with evaluations, so they are at least its CPU time."""
    cases = migrate(json.loads((RESULTS / "mujoco/results.json").read_text()))["cases"]
    for run in (run for case in cases if (case["row"], case["env"]) == ("auto", env) for run in case["runs"]):
        if "error" in run or run["seed"] != seed:
            continue
        if (run["machine"]["cpu"], run["machine"]["cores"]) == (cpu_name(), 1):
            return {key: run[key] for key in ("seed", "steps", "seconds", "last", "curve")}
    raise SystemExit(f"The mujoco suite has no run of auto on {env} with seed {seed} on one core of a {cpu_name()}.")


def of_peer(agent: str, env: str, seed: int, seconds: int, python: Path) -> dict[str, Any]:
    words = [agent, env, f"--seconds={seconds}", f"--seed={seed}", f"--episodes={_EPISODES}"]
    with tempfile.TemporaryDirectory() as folder:
        result = processes.peer(python, "peer_equal_time.py", "SBX", words, folder)[1]
    episodes = np.array(result.pop("episodes"))
    bins = np.floor(episodes[:, 1] * _POINTS / seconds)
    means = np.array([episodes[bins == number].mean(0) for number in np.unique(bins)])
    return {"seed": seed, "seconds": seconds, **result, "curve": Curve(*means.round(1).T.tolist())._asdict()}


def draw(file: Path) -> None:
    panels: dict[str, dict[str, list[Curve]]] = {}
    for name, run in sorted(json.loads(file.read_text()).items()):
        env, side = name.split(", ")
        panels.setdefault(env, {})[side] = [Curve(**run["curve"])]
    if figure := figures.curves(panels, "seconds", order=["auto"]):
        figures.save(figure, file.with_suffix(".png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENVS, choices=ENVS)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=25 * 60)
    parser.add_argument("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--out", type=Path, default=RESULTS / "equal_time.json")
    given = parser.parse_args()
    processes.pin(1)
    for env, run in {env: of_auto(env, given.seed) for env in given.envs}.items():
        record(given.out, f"{env}, auto", run)
        for agent in given.peers:
            run = of_peer(agent, env, given.seed, given.seconds, given.peer_python)
            print(f"{agent} on {env}: {run['last']:,.0f} after {run['steps']:,} steps", flush=True)
            record(given.out, f"{env}, SBX {agent}", run)
    draw(given.out)


if __name__ == "__main__":
    main()
