"""`rlkit eval` measures a policy's return."""

from __future__ import annotations

import json
import math
import sys
import warnings
from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable
from rlkit.experience.episodes import SUCCESS


def main(words: Sequence[str]) -> None:
    parser = Parser("eval")
    parser.add_policy_arguments(episodes=10)
    parser.add_argument("--max-steps", metavar="N", help="truncate episodes here [as in the run's evaluations]")
    parser.add_argument("--num-envs", metavar="N", default=10, help="the most environments that play at once [10]")
    parser.add_argument("--json", action="store_true", help="print the mean, std, returns and info as JSON")
    given = parser.parse(words)
    policy = rlkit.load_policy(given.run, last=given.last)
    with warnings.catch_warnings(record=True) as notices:
        options = {name: getattr(given, name) for name in ("episodes", "seed", "max_steps", "num_envs")}
        deterministic = None if given.stochastic is None else not given.stochastic
        result = rlkit.evaluate(policy, given.env, deterministic=deterministic, **options)
    for notice in notices:
        print(printable(str(notice.message)), file=sys.stderr)
    if given.json:
        info = {key: mean if math.isfinite(mean) else None for key, mean in result.info.items()}
        print(json.dumps({"mean": result.mean, "std": result.std, "returns": result.returns, "info": info}))
    else:
        scores = f"Mean return {result.mean:.2f}, standard deviation {result.std:.2f}"
        success = f", success rate {result.info[SUCCESS]:.0%}" if SUCCESS in result.info else ""
        print(f"{scores}{success}, over {len(result.returns)} episodes")
