"""`rlkit list` shows the agents and their recipes, or the environments."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence

import gymnasium as gym

from rlkit.cli.parsing import Parser
from rlkit.config import registry
from rlkit.config.recipes import recipes
from rlkit.system.terminal import say


def main(words: Sequence[str]) -> None:
    parser = Parser("list")
    parser.add_argument("what", nargs="?", choices=("agents", "envs"), default="agents")
    if parser.parse(words).what == "envs":
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")
        print("\n".join(sorted(gym.registry)))
        return
    agents, faults = registry.loadable()
    for fault in faults:
        say(fault)
    print("auto: Picks one of the agents below, and its settings, to suit the environment and the step budget.")
    for name, agent in agents.items():
        summary = (agent.__doc__ or "").strip().partition("\n")[0]
        print(f"{name}: {summary}")
        print(f"  actions: {', '.join(agent.actions)}")
        for recipe, values in recipes(agent).items():
            print(f"  recipe {recipe}: {', '.join(values['envs'])}")
    print("\n`rlkit list envs` shows the environment ids, and `rlkit train AGENT --help` the settings.")
