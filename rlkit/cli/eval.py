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
from rlkit.system.files import user_path
from rlkit.training.folder import RunFolder


def main(words: Sequence[str]) -> None:
    parser = Parser("eval")
    parser.add_policy_arguments(episodes=10)
    parser.add_argument("--max-steps", metavar="N", help="truncate episodes here [10,000 without a time limit]")
    parser.add_argument("--num-envs", metavar="N", default=10, help="the most environments that play at once [10]")
    parser.add_argument("--json", action="store_true", help="print the mean, std, returns and info as JSON")
    given = parser.parse(words)
    policy = rlkit.load_policy(given.run, last=given.last)
    with warnings.catch_warnings(record=True) as notices:
        protocol = {name: getattr(given, name) for name in ("episodes", "seed", "max_steps", "num_envs")}
        protocol["info_keys"] = _info_keys(given.run)
        result = rlkit.evaluate(policy, given.env, deterministic=not given.stochastic, **protocol)
    for notice in notices:
        print(printable(str(notice.message)), file=sys.stderr)
    if given.json:
        info = {key: mean if math.isfinite(mean) else None for key, mean in result.info.items()}
        print(json.dumps({"mean": result.mean, "std": result.std, "returns": result.returns, "info": info}))
    else:
        scores = f"Mean return {result.mean:.2f}, standard deviation {result.std:.2f}"
        success = f", success rate {result.info[SUCCESS]:.0%}" if SUCCESS in result.info else ""
        print(f"{scores}{success}, over {len(result.returns)} episodes")


def _info_keys(run: str) -> Sequence[str]:
    """Returns the setting `info_keys` of a run, or of the run that holds a policy file. It is empty if none does."""
    path = user_path(run)
    if not path.is_dir():
        path = path.parent.parent if path.parent.name == "snapshots" else path.parent
    if not (path / "run.json").exists():
        return ()
    return RunFolder(path).config().get("info_keys", ())
