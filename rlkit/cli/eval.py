"""`rlkit eval`: measures a policy's return."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable


def main(words: Sequence[str]) -> None:
    parser = Parser("eval")
    parser.add_policy_arguments(episodes=10)
    parser.add_argument("--max-steps", metavar="N", help="truncate episodes here [10,000 without a time limit]")
    parser.add_argument("--num-envs", metavar="N", default=10, help="the most environments that play at once [10]")
    parser.add_argument("--json", action="store_true", help="print the mean, standard deviation and returns as JSON")
    given = parser.parse(words)
    policy = rlkit.load_policy(given.run, last=given.last)
    with warnings.catch_warnings(record=True) as notices:
        protocol = {name: getattr(given, name) for name in ("episodes", "seed", "max_steps", "num_envs")}
        result = rlkit.evaluate(policy, given.env, deterministic=not given.stochastic, **protocol)
    for notice in notices:
        print(printable(str(notice.message)), file=sys.stderr)
    if given.json:
        print(json.dumps({"mean": result.mean, "std": result.std, "returns": result.returns}))
    else:
        print(
            f"Mean return {result.mean:.2f}, standard deviation {result.std:.2f}, over {len(result.returns)} episodes"
        )
