"""What a run's settings and schedules become when it is resumed, and perhaps extended."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from rlkit.config.schedules import learning_rates, resume_schedules
from rlkit.config.timeline import Timeline
from rlkit.errors import FileError, SettingError
from rlkit.migrations.config import leave_out_sequences, may_predate_sets
from rlkit.policy.file import read_policy
from rlkit.training.final_score import LAST
from rlkit.training.folder import RunFolder
from rlkit.training.setup import Setup


def as_it_began(setup: Setup, description: Mapping[str, Any]) -> Setup:
    """Returns the setup of a resumed run with what its settings do not hold, from the `description` in `run.json`."""
    first_config = description["first_config"]
    is_unedited = setup.run.eval_every == first_config.get("eval_every") or first_config.get("eval_every") == "none"
    setup = dataclasses.replace(
        setup,
        if_endless=description["if_endless"],  # it stopped within its opening
        thins_evaluations=description["thins_evaluations"] and is_unedited and setup.run.stop_at is None,
    )
    if first_config.get("time", "none") != "none":  # it has not reached its end, so its schedules still follow its pace
        return dataclasses.replace(setup, timeline=setup.timeline or Timeline(setup.run.last_step))
    if setup.run.timeline:
        return setup
    counts = (first_config.get(key) for key in ("steps", "offline_updates"))
    first_budget = sum(count for count in counts if isinstance(count, int)) or setup.run.last_step
    budget = setup.timeline or setup.run.last_step
    return dataclasses.replace(setup, agent=resume_schedules(setup.agent, first_config, first_budget, budget))


def check_extension_learns(settings: Any, step: int) -> None:
    """Refuses to extend a run from `step` if the learning rates among its agent's `settings` have all fallen to 0."""
    rates = learning_rates(settings)
    if all(rate(step) == rate.final == 0 for rate in rates.values()) and any(rate(0) for rate in rates.values()):
        raise SettingError(
            f"lr is {rates['lr'].plain()}, which is 0 from here on, so more steps would learn nothing. Give lr another "
            "value in the run's config.toml."
        )


def stored_config(folder: RunFolder, agent_settings: type) -> dict[str, Any]:
    """Returns the config of a run that is to go on reading what its last policy reads."""
    config = folder.config(agent_settings)
    if may_predate_sets(config):
        with contextlib.suppress(FileError):
            encoder = read_policy(folder.path / LAST).spec.encoder()
            return leave_out_sequences(config, encoder.entries, encoder.left_out.values())
    return config
