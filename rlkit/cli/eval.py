"""`rlkit eval` measures a policy's return, alone or against baselines."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import SettingError, printable
from rlkit.system.files import user_path


def main(words: Sequence[str]) -> None:
    parser = Parser("eval")
    parser.add_policy_arguments(episodes=10)
    parser.add_argument(
        "--against",
        metavar="BASELINE",
        nargs="+",
        action="extend",
        default=[],
        help="random, module:function or another run, to compare with on the same episodes, or in a game to play",
    )
    parser.add_argument("--info-keys", metavar="KEY", nargs="+", help="numbers in the last step's info [the run's]")
    parser.add_argument("--max-steps", metavar="N", help="truncate episodes here [as in the run's evaluations]")
    parser.add_argument("--num-envs", metavar="N", default=10, help="the most environments that play at once [10]")
    parser.add_argument("--json", action="store_true", help="print the means, intervals and returns as JSON")
    given = parser.parse(words)
    options = {name: getattr(given, name) for name in ("episodes", "seed", "max_steps", "num_envs", "info_keys")}
    options["deterministic"] = None if given.stochastic is None else not given.stochastic
    policy = rlkit.load_policy(given.run, last=True) if given.last else given.run
    with warnings.catch_warnings(record=True) as notices:
        if given.against and _is_of_a_competitive_game(policy):
            text, data = _matches(policy, given, options)
        elif given.against:
            text, data = _compare(given.run + (" --last" if given.last else ""), policy, given, options)
        else:
            result = rlkit.evaluate(policy, given.env, **options)
            text = f"Mean {result}, over {len(result.returns):,} episodes, with 95% intervals"
            data = result.to_json()
    for notice in notices:
        print(printable(str(notice.message)), file=sys.stderr)
    print(json.dumps(data) if given.json else "\n".join(map(printable, text.splitlines())))


def _is_of_a_competitive_game(policy: Any) -> bool:
    if isinstance(policy, str):
        if not os.path.exists(user_path(policy)):  # it is a rule, or random play
            return False
        policy = rlkit.load_policy(policy)
    record = policy.model.spec.env
    return "game" in record and record["wrapping"]["competitive"] is not False


def _matches(policy: Any, given: Any, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the result against each opponent as text and as JSON data."""
    results = {other: rlkit.evaluate(policy, given.env, against=other, **options) for other in given.against}
    lines = [f"Means with 95% intervals, over {len(next(iter(results.values())).returns):,} games in all seats:"]
    lines += [f"  against {other}: {result}" for other, result in results.items()]
    return "\n".join(lines), {"against": {other: result.to_json() for other, result in results.items()}}


def _compare(name: str, policy: Any, given: Any, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the comparison as text and as JSON data."""
    if name in given.against:
        raise SettingError(f"{name} would be compared with itself. Name a baseline, such as random.")
    comparison = rlkit.compare({name: policy} | {other: other for other in given.against}, given.env, **options)
    against = {
        other: comparison[other].to_json() | {"difference": difference.to_json()}
        for other, difference in comparison.differences.items()
    }
    return str(comparison), comparison[name].to_json() | {"against": against}
