"""The protocol says what a policy's returns mean: on which task they are earned, and by which rules.

A run and each of its policies store it, in their record of the environment. Whatever plays a policy goes by it, and
scores are compared only under the same one.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlkit.config.fields import build, setting
from rlkit.config.run_settings import MOST_STEPS, EvaluationSettings
from rlkit.envs.source import EnvSource
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import FileError, SettingError
from rlkit.policy.policy import Policy
from rlkit.system.secrets import without_secrets

_TASK_SETTINGS = ("env_kwargs", "wrappers", "max_episode_steps", "action_repeat", "atari_start")
SETTINGS = (*_TASK_SETTINGS, "eval_env", "eval_stochastic", "eval_max_steps")  # those of a run that change its scores


@dataclass(frozen=True)
class Task:
    """A task is an environment with those of its settings that change what a return means.

    Attributes:
        id: The id or `module:factory`. It is None for a Python object.
        name: The name of such an object. It is None for a lambda.
        fingerprint: A checksum of what such an object made, if that is known.
        settings: The values of those settings, by name.
    """

    id: str | None
    name: str | None
    fingerprint: str | None
    settings: dict[str, Any]

    def differs_from(self, other: Task) -> bool:
        """Says whether the `other` task is known to be another. A missing name or fingerprint shows nothing."""
        if self.id != other.id or self.settings != other.settings:
            return True
        clues = [(self.name, other.name), (self.fingerprint, other.fingerprint)]
        return any(ours and theirs and ours != theirs for ours, theirs in clues)


@dataclass(frozen=True)
class Rules:
    """The rules say how episodes are played. Each has the meaning of the run's setting, such as `eval_stochastic`."""

    stochastic: bool = False
    max_steps: int | None = setting(None, "", low=1, high=MOST_STEPS)
    info_keys: tuple[str, ...] = ()

    def overridden(self, command: str, **given: Any) -> Rules:
        """Returns the rules with the values that the user has `given` to a `command`. None keeps a rule as it is."""
        return build(Rules, vars(self) | {key: value for key, value in given.items() if value is not None}, command)

    def differ_from(self, other: Rules) -> bool:
        """Says whether the `other` rules would give the same policy another score."""
        return (self.stochastic, self.max_steps) != (other.stochastic, other.max_steps)


@dataclass(frozen=True)
class Protocol:
    """A protocol has the `task` that is trained on, the `eval_task` that is scored on, and the `rules` of scoring."""

    task: Task
    eval_task: Task
    rules: Rules

    @classmethod
    def of(cls, policy: Policy) -> Protocol:
        """Returns the protocol of a `policy`. One from outside a run has an unknown task, and the default rules."""
        return cls.read(policy.model.spec.env)

    @classmethod
    def read(cls, record: Mapping[str, Any]) -> Protocol:
        """Returns the protocol in the `record` of an environment, as a policy or `run.json` stores it."""
        try:
            evaluation, settings = dict(record.get("evaluation", {})), _task_settings(record)
            eval_env = evaluation.pop("env", None) or record
            return cls(_task(record, settings), _task(eval_env, settings), build(Rules, evaluation, "evaluation"))
        except (TypeError, ValueError, AttributeError, SettingError) as error:
            raise FileError(
                f"The stored record of the task and its evaluation cannot be used ({error}). "
                "Copy the file again, or update rlkit if a newer one wrote it."
            ) from None


def describe_evaluation(settings: EvaluationSettings, eval_env: EnvSource | None) -> dict[str, Any]:
    """Returns the entry `evaluation` of the record that `Protocol.read` takes.

    Args:
        settings: The run's settings.
        eval_env: The environment to evaluate on, unless it is the one trained on.
    """
    rules = Rules(settings.eval_stochastic, settings.eval_max_steps, settings.info_keys)
    return {"env": eval_env and eval_env.identity(), **dataclasses.asdict(rules)}


def _task(identity: Mapping[str, Any], settings: dict[str, Any]) -> Task:
    id, name, fingerprint = names = [identity.get(key) for key in ("id", "name", "fingerprint")]
    if not all(isinstance(each, str | None) for each in names):
        raise TypeError("the name of an environment is not text")
    return Task(id, name, fingerprint, settings)


def _task_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what only changes the agent's view of the task, such as `frame_stack`."""
    wrapping = Wrapping.from_description(dict(record))
    values = vars(wrapping) | {"env_kwargs": wrapping.kwargs} | ({} if "atari" in record else {"atari_start": None})
    settings = without_secrets({key: values[key] for key in _TASK_SETTINGS})  # a new token makes no new task
    return dict(json.loads(json.dumps(settings, default=repr)))  # as a file gives them back
