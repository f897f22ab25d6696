"""Trains each row of scores.toml on its seeds, and plays the saved policy on 100 fresh episodes."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import rlkit
from benchmarks.reporting import RESULTS, record

EPISODES = 100
EVALUATION_SEED = 2026


def score(row: dict[str, Any], seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        run = rlkit.train(row["agent"], row["env"], out=folder, seed=seed, progress=False, **row["settings"])
        result = {"seed": seed, "steps": run.agent.steps, "seconds": round(time.monotonic() - began, 1)}
        for name in ("best", "last"):
            policy = rlkit.load_policy(folder, last=name == "last")
            result[name] = round(rlkit.evaluate(policy, episodes=EPISODES, seed=EVALUATION_SEED + seed).mean, 2)
    return result


def main() -> int:
    rows = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all of {', '.join(rows)}")
    parser.add_argument("--seeds", type=int, nargs="+", help="others than each row's, as for tuning")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="other settings")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=RESULTS / "scores.json")
    given = parser.parse_args()
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # runs go side by side
    missed = []
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {}
        for name in given.rows or rows:
            rows[name]["settings"] |= dict(word.split("=", 1) for word in given.set)
            jobs[name] = [pool.submit(score, rows[name], seed) for seed in given.seeds or rows[name]["seeds"]]
        for name, futures in jobs.items():
            row, runs = rows[name], [future.result() for future in futures]
            line = f"{name}: " + ", ".join(f"{r['best']:g} (last {r['last']:g}, {r['seconds']:.0f} s)" for r in runs)
            if "target" in row:
                reached = sum(run["best"] >= row["target"] for run in runs)
                line += f"; {reached} of {len(runs)} reach {row['target']}"
                missed += [name] if reached < row["needed"] else []
            print(line, flush=True)
            record(given.out, name, row | {"seeds": [run["seed"] for run in runs], "runs": runs})
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
