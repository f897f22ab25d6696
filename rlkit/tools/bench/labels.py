"""Names the variants of a suite. Cases that share a label are pooled across environments."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from rlkit.tools.plot import INCIDENTAL

Entry = dict[str, Any]


def labels(entries: Sequence[Entry]) -> list[str]:
    """For each case its row's label, or else its agent with the settings in which that agent's cases differ.

    A budget or a way of logging may differ between environments. No two cases on one environment share a label.
    """
    telling: dict[str, set[str]] = collections.defaultdict(set)
    groups: dict[tuple[str, str | None], list[Entry]] = collections.defaultdict(list)
    for entry in entries:
        for env in () if entry.get("label") else (entry["env"], None):
            groups[entry["agent"], env].append(entry)
    for (agent, env), group in groups.items():
        keys = {key for entry in group for key in entry["settings"] if env or not INCIDENTAL.fullmatch(key)}
        first = group[0]["settings"]
        telling[agent] |= {key for key in keys if any(x["settings"].get(key) != first.get(key) for x in group)}

    def label(entry: Entry) -> str:
        words = [f"{key}={value}" for key, value in sorted(entry["settings"].items()) if key in telling[entry["agent"]]]
        return entry.get("label") or " ".join([entry["agent"], *words])

    found = [(label(entry), entry["env"]) for entry in entries]
    counts = collections.Counter(found)
    return [name if counts[name, env] == 1 else f"{name} ({x['name']})" for (name, env), x in zip(found, entries)]
