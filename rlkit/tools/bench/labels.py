"""Labels the cases of a suite. Cases that share a label are pooled across environments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.evaluation.protocol import SETTINGS
from rlkit.tools.variants import differing_keys, distinguished, variant_label, without_incidental

# A case as `results.json` holds it: the fields of `Case`, with its `key`, its `resolved` settings and its `runs`.
Entry = dict[str, Any]


def labels(entries: Sequence[Entry]) -> list[str]:
    """Returns a label for each case. No two cases on one environment get the same.

    Args:
        entries: The cases. One that has a `label` keeps it. The others are labelled with their agent and the
            settings in which that agent's cases differ.
    """
    unlabelled = [entry for entry in entries if not entry.get("label")]
    keys = {agent: _distinguishing_keys(unlabelled, agent) for agent in {entry["agent"] for entry in unlabelled}}
    found = [
        entry.get("label") or variant_label(entry["agent"], entry["settings"], keys[entry["agent"]])
        for entry in entries
    ]
    uses = Counter((label, entry["env"]) for label, entry in zip(found, entries))
    return [
        label if uses[label, entry["env"]] == 1 else f"{label} ({entry['name']})"
        for label, entry in zip(found, entries)
    ]


def tasks(entries: Sequence[Entry]) -> list[str]:
    """Returns a name for the task of each case in `entries`. Cases share one only if their scores compare."""
    defaults = fields.plain(RunSettings())
    named = []
    for entry in entries:
        settings = entry["resolved"] if isinstance(entry["resolved"], dict) else entry["settings"]
        named.append((entry["env"], {key: settings.get(key, defaults[key]) for key in SETTINGS}))
    return distinguished(named)


def _distinguishing_keys(entries: Sequence[Entry], agent: str) -> list[str]:
    """Returns the settings that tell an agent's cases apart.

    Incidental ones, such as the budget, count only where they differ on one environment.
    """
    cases = [entry for entry in entries if entry["agent"] == agent]
    keys = set(differing_keys([without_incidental(case["settings"]) for case in cases]))
    by_env: dict[str, list[dict[str, Any]]] = {}
    for case in cases:
        by_env.setdefault(case["env"], []).append(case["settings"])
    for settings in by_env.values():
        keys.update(differing_keys(settings))
    return sorted(keys)
