"""A SAC workload on RLtools, through its Python interface. Runs in the peers' own environment and prints JSON.

RLtools compiles its C++ at the first use of each configuration, which needs a compiler and Python's headers.
"""

import argparse
import json
import time
import tomllib
from pathlib import Path

import gymnasium as gym
import rltools


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("library", "agent", "env"):
        parser.add_argument(name)
    parser.add_argument("config", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    config = tomllib.loads(given.config.read_text())
    (width,), depth = set(config["hidden"]), len(config["hidden"])

    def make() -> gym.Env:
        env = gym.wrappers.RescaleAction(gym.make(given.env), -1, 1)
        env.reset(seed=0)
        return env

    sizes = {"HIDDEN_DIM": width, "NUM_LAYERS": depth + 1, "BATCH_SIZE": config["batch_size"]}
    sizes = {f"{part}_{key}": value for part in ("ACTOR", "CRITIC") for key, value in sizes.items()}
    options = {"STEP_LIMIT": given.steps, "N_WARMUP_STEPS": config["warmup"], "OPTIMIZER_ALPHA": config["lr"]}
    state = rltools.SAC(make, enable_evaluation=False, **sizes, **options).State(0)
    marks, step = [], 0
    while not state.step():  # one step of the environment, and one update of critics, actor and temperature
        step += 1
        marks.append((time.time(), step, max(step - config["warmup"], 0)))

    def weights(inputs: int, outputs: int) -> int:
        return (inputs + 1) * width + (depth - 1) * (width + 1) * width + (width + 1) * outputs

    observed, acted = make().observation_space.shape[0], make().action_space.shape[0]
    parameters = weights(observed, 2 * acted) + 2 * weights(observed + acted, 1) + 1  # it reports none itself
    print(json.dumps({"parameters": parameters, "marks": marks}))


if __name__ == "__main__":
    main()
