"""Runs `rlkit check` on well-known environments, which are healthy, and prints every finding.

    python -m benchmarks.check_envs [--seeds 0 1 2] [--only classic toy] [module:factory ...]

A finding that is not in `TRUE_OF` is a false alarm, and makes the exit code 1. Box2D's tasks need `gymnasium[box2d]`.
"""

import argparse
import sys
import time
from pathlib import Path

import rlkit
from benchmarks.reporting import RESULTS, record

FAMILIES = {
    "classic": "Acrobot-v1 CartPole-v1 MountainCar-v0 MountainCarContinuous-v0 Pendulum-v1",
    "toy": "Blackjack CliffWalking CliffWalkingSlippery FrozenLake FrozenLake8x8 Taxi",
    "box2d": "BipedalWalker BipedalWalkerHardcore CarRacing LunarLander LunarLanderContinuous",
    "mujoco": "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum Pusher Reacher "
    "Swimmer Walker2d",
    "atari": "ALE/Pong-v5 ALE/Breakout-v5 ALE/SpaceInvaders-v5 ALE/Seaquest-v5 ALE/MsPacman-v5",
}
TRUE_OF = {
    ("BipedalWalker", "not_repeatable"): "it keeps its Box2D world from one episode to the next",
    ("BipedalWalkerHardcore", "not_repeatable"): "it keeps its Box2D world from one episode to the next",
    ("InvertedDoublePendulum", "constant_observation"): "the force is 0 unless the cart is at the end of its rail",
    ("Pusher", "constant_observation"): "the goal and the object's height are fixed",
    ("MountainCar-v0", "no_reward"): "chance seldom gets the car up the hill",
    ("Acrobot-v1", "no_reward"): "chance seldom swings the tip up",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("more", nargs="*", help="further environments that should be healthy")
    parser.add_argument("--only", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--out", type=Path, default=RESULTS / "check_envs.json")
    arguments = parser.parse_args()
    names = [name for family in arguments.only for name in FAMILIES[family].split()] + arguments.more
    false_alarms = 0
    for name in names:
        for seed in arguments.seeds:
            began = time.monotonic()
            report = rlkit.check(name, seed=seed)
            untested = f" Not tested: {report.facts['Not tested']}." if "Not tested" in report.facts else ""
            print(f"{name}, seed {seed}: {len(report.findings)} in {time.monotonic() - began:.1f} s.{untested}")
            codes = [finding.code for finding in report.findings]
            wrong = [code for code in codes if (name, code) not in TRUE_OF]
            record(arguments.out, f"{name}, seed {seed}", {"codes": codes, "false_alarms": wrong})
            for finding in report.findings:
                reason = TRUE_OF.get((name, finding.code))
                false_alarms += reason is None
                print(f"    {finding}\n    {f'True: {reason}.' if reason else 'FALSE ALARM'}", flush=True)
    print(f"{false_alarms} false alarms in {len(names) * len(arguments.seeds)} checks of {len(names)} environments.")
    return 1 if false_alarms else 0


if __name__ == "__main__":
    sys.exit(main())
