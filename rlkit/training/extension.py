"""What a run's schedules become when it is resumed, and perhaps extended."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from rlkit.config.schedules import learning_rates, resume_schedules
from rlkit.errors import SettingError
from rlkit.training.setup import Setup


def with_resumed_schedules(setup: Setup, first_config: Mapping[str, Any]) -> Setup:
    """Returns the setup of a resumed run with the schedules that it began with, given the settings of that time."""
    counts = (first_config.get(key) for key in ("steps", "offline_updates"))
    first_budget = sum(count for count in counts if isinstance(count, int)) or setup.run.last_step
    agent = resume_schedules(setup.agent, first_config, first_budget, setup.run.last_step)
    return dataclasses.replace(setup, agent=agent)


def check_extension_learns(settings: Any, step: int) -> None:
    """Refuses to extend a run from `step` if the learning rates among its agent's `settings` have all fallen to 0."""
    rates = learning_rates(settings)
    if all(rate(step) == rate.final == 0 for rate in rates.values()) and any(rate(0) for rate in rates.values()):
        raise SettingError(
            f"lr is {rates['lr'].plain()}, which is 0 from here on, so more steps would learn nothing. Give lr another "
            "value in the run's config.toml."
        )
