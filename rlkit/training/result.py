"""`Run`, which `train` and `resume` return."""

from __future__ import annotations

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlkit.agent.agent import Agent
from rlkit.policy.loading import load_policy
from rlkit.policy.policy import Policy
from rlkit.training.logs import read_lines


@dataclass(frozen=True)
class Run:
    """A run is the result of training. It serves wherever the path of its folder does.

    It pickles as that path, so a copy from another process has everything but `agent`.

    Attributes:
        agent: The agent, as training left it.
        path: The run's folder.
    """

    agent: Agent = dataclasses.field(repr=False)
    path: Path
    _absolute: Path = dataclasses.field(init=False, repr=False, compare=False)  # the working directory may change

    def __post_init__(self) -> None:
        object.__setattr__(self, "_absolute", Path(self.path).absolute())

    def __fspath__(self) -> str:
        return os.fspath(self._absolute)

    @functools.cached_property
    def policy(self) -> Policy:
        """The policy that the run hands over, as `load_policy` gives it."""
        return load_policy(self)

    @property
    def score(self) -> float | None:
        """The mean return of `policy` on episodes that played no part in its choice, or None without evaluations."""
        return self.policy.info.get("return")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, as `pandas.DataFrame` takes them."""
        return list(read_lines(self._absolute / "metrics.jsonl"))

    @property
    def episodes(self) -> list[dict[str, Any]]:
        """Each training episode's `step`, `return` and `length`, as `pandas.DataFrame` takes them."""
        return list(read_lines(self._absolute / "episodes.jsonl"))

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_absolute": self._absolute}

    def __copy__(self) -> Run:
        copy = object.__new__(Run)
        vars(copy).update(vars(self))
        return copy

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            message = f"This Run has no attribute {name!r}."
            if name == "agent":
                message += " An agent is not pickled: use `policy`, or `rlkit.resume(run.path).agent`."
            raise AttributeError(message)
