"""What an agent's name and settings resolve to. Scores from before a change in that are stale."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from rlkit import __version__
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.training.setup import Setup

_MOST_NAMED = 4


class Resolved(NamedTuple):
    values: dict[str, Any]  # rlkit's version, the named agent and every setting, as JSON holds them
    defaults: dict[str, Any]  # what a record means by lacking a setting that was added since

    @classmethod
    def of(cls, setup: Setup) -> Resolved:
        values = {"rlkit": __version__, "agent": setup.agent_name} | setup.config()
        values |= {"dataset": setup.dataset.fingerprint} if setup.dataset else {}  # its content counts, not its place
        defaults = [fields.plain(fields.build(kind, {}, "")) for kind in (RunSettings, setup.agent_class.Settings)]
        return cls(*json.loads(json.dumps([values, defaults[0] | defaults[1]])))

    def changes(self, before: Mapping[str, Any]) -> str:
        """How this differs from the `values` of an earlier one, in words. Empty if it does not."""
        old = self.defaults | dict(before)
        found = [f"{key} was {old.get(key)} and is {x}" for key, x in self.values.items() if old.get(key) != x]
        return "; ".join(found[:_MOST_NAMED]) + f"; and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
