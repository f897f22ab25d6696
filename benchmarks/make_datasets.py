"""Trains two teachers and records the datasets of `datasets.toml`, under runs/datasets. It keeps what exists."""

from pathlib import Path

import rlkit

FOLDER = Path("runs/datasets")
SEED = 100
# By name: the teacher's agent, environment and settings, and what is recorded of it.
DATASETS = {
    "hopper": ("td3", "Hopper-v5", {"stop_at": 1500, "eval_every": 5000}, {"steps": 100_000, "noise": 0.1}),
    "mountaincar": ("dqn", "MountainCar-v0", {}, {"episodes": 20}),
}

if __name__ == "__main__":
    for name, (agent, env, settings, recorded) in DATASETS.items():
        teacher, file = FOLDER / f"{name}-teacher", FOLDER / f"{name}.npz"
        if not file.exists():
            if teacher.exists():
                rlkit.resume(teacher)
            else:
                rlkit.train(agent, env, out=teacher, seed=SEED, **settings)
            result = rlkit.record(teacher, file, seed=SEED, **recorded)
            print(f"{file}: {len(result.returns)} episodes with a mean return of {result.mean:.1f}")
