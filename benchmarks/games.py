"""Trains `auto` on games by self-play, and scores the policy that each run hands over with OpenSpiel's solvers."""

from __future__ import annotations

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyspiel
from open_spiel.python import policy as tabular
from open_spiel.python.algorithms import exploitability

import rlkit
from rlkit.system.machine import cpu_name

RESULTS = Path(__file__).parent / "results/games.json"


def losing_lines(policy: rlkit.Policy) -> dict[str, float]:
    """Counts the games of tic-tac-toe that the policy loses, among all that any opponent can play in either seat."""

    def lost(env: Any, seat: str) -> int:
        player = env.agent_selection
        if env.terminations[player]:
            return int(env.rewards[seat] < 0)
        observation = env.observe(player)
        moves = np.flatnonzero(observation["action_mask"])
        count = 0
        for move in [policy.act({seat: observation})[seat]] if player == seat else moves:
            after = copy.copy(env)  # a deep copy would construct a new game
            vars(after).update(copy.deepcopy(vars(env)))
            after.step(move)
            count += lost(after, seat)
        return count

    env = policy.make_env().unwrapped
    env.reset()
    return {"lines of play that beat it": sum(lost(env, seat) for seat in env.possible_agents)}


def exact_exploitability(policy: rlkit.Policy) -> dict[str, float]:
    """Returns what a best response wins against the sampled policy, as the mean over both seats."""
    env = policy.make_env()
    table = tabular.TabularPolicy(env.game)
    for row, position in enumerate(table.states):
        env.position, player = position, env.possible_agents[position.current_player()]
        probabilities = policy.outputs({player: env.observe(player)})[player]["probs"].astype(float)
        table.action_probability_array[row] = probabilities / probabilities.sum()
    return {"exploitability": round(exploitability.exploitability(env.game, table), 4)}


def against_search(policy: rlkit.Policy) -> dict[str, float]:
    """Returns the shares of 1,000 games won against random play, and of 200 against MCTS with 100 simulations."""
    rollouts = pyspiel.RandomRolloutEvaluator(1, 0)
    search = pyspiel.MCTSBot(policy.make_env().game, rollouts, 2.0, 100, 100, True, 0, False)

    def searched(observation: Any, env: Any) -> int:
        return int(search.step(env.position))

    return {
        "wins against random play": rlkit.evaluate(policy, episodes=1000).info["win"],
        "wins against MCTS": rlkit.evaluate(policy, episodes=200, against=searched).info["win"],
    }


GAMES = {
    "tic-tac-toe": ("classic/tictactoe-v3", "1m", losing_lines),
    "kuhn": ("openspiel:kuhn_poker", "1m", exact_exploitability),
    "leduc": ("openspiel:leduc_poker", "10m", exact_exploitability),
    "connect-four": ("openspiel:connect_four", "30m", against_search),
}


def measure(name: str, seed: int, budget: str | None) -> dict[str, Any]:
    env, usual_budget, score = GAMES[name]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--time", budget or usual_budget, "--seed", str(seed), "--out", folder]
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "rlkit", "train", "auto", env, *flags], check=True)
        seconds, steps = time.monotonic() - began, rlkit.load_policy(folder, last=True).info["step"]
        run = {"env": env, "time": budget or usual_budget, "seed": seed, "seconds": round(seconds, 1), "steps": steps}
        return run | {"scores": score(rlkit.load_policy(folder)), "cpu": cpu_name(), "rlkit": rlkit.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+", choices=GAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--time", help="another budget than each game's own")
    given = parser.parse_args()
    for name in given.games:
        for seed in given.seeds:
            print(run := measure(name, seed, given.time), flush=True)
            runs = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
            others = [x for x in runs if any(x[key] != run[key] for key in ("env", "time", "seed"))]
            RESULTS.write_text(json.dumps([*others, run], indent=1) + "\n")


if __name__ == "__main__":
    main()
