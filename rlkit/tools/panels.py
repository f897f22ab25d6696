"""Says in which panel of a plot a run belongs. Curves share a panel only if they have the same task and rules."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from pathlib import Path

from rlkit.evaluation.protocol import Protocol, Rules, Task
from rlkit.tools.curves import RETURN, Span
from rlkit.tools.variants import Settings, distinguished
from rlkit.training.folder import RunFolder

Panel = str  # the facts that its curves share, as JSON


def panels_of(run: Path, tag: str) -> dict[Panel, list[Span]]:
    """Returns the panels for a `tag` of the `run`, each with the steps that it shows. A curriculum has several."""
    folder = RunFolder(run)
    description = folder.description()
    shows_evaluations = tag.startswith("eval/") or (tag == RETURN and folder.config().get("steps") == 0)
    panels: dict[Panel, list[Span]] = {}
    start = -math.inf
    for stage in [*description["earlier_envs"], {"env": description["env"], "until_step": math.inf}]:
        protocol = Protocol.read(stage["env"])
        task, rules = (protocol.eval_task, protocol.rules) if shows_evaluations else (protocol.task, Rules())
        facts = task_facts(task) | {"eval_stochastic": rules.stochastic, "eval_max_steps": rules.max_steps}
        panels.setdefault(json.dumps(facts, sort_keys=True), []).append((start, stage["until_step"]))
        start = stage["until_step"]
    return panels


def task_facts(task: Task) -> dict[str, object]:
    """Returns all that tells a `task` from others, as flat as settings are."""
    return {"env": task.id or task.name or "own environment", "fingerprint": task.fingerprint, **task.settings}


def titles(panels: Iterable[Panel]) -> dict[Panel, str]:
    """Returns for each of the `panels` its environment's name, and whatever tells it from others of that name."""
    facts: dict[Panel, Settings] = {panel: json.loads(panel) for panel in panels}
    return dict(zip(facts, distinguished([(str(each["env"]), each) for each in facts.values()])))
