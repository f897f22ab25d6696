"""Passes on what a run's parts have to say."""

from __future__ import annotations

from typing import Any

from rlkit.agent.agent import Agent
from rlkit.summary import Writer
from rlkit.system.secrets import scrubbed
from rlkit.training.progress import Progress


class Notices:
    """Notices go to the user's `progress` display, and events also to the run's `writer` once that is open.

    A logged event leaves out the secrets in the run's `config`.
    """

    def __init__(self, agent: Agent, progress: Progress, config: dict[str, Any]) -> None:
        self.progress, self._config = progress, config
        self.writer: Writer | None = None
        self._agent = agent
        self._shown = 0  # how many of the agent's notices were shown

    def follow(self, agent: Agent) -> None:
        """Goes on with an agent that takes the first one's place, and has so far said the same."""
        self._agent, self._shown = agent, len(agent.notices)

    def show_the_agents(self) -> None:
        """Shows what the agent has had to say since the last call."""
        for notice in self._agent.notices[self._shown :]:
            self.progress.notice(notice)
        self._shown = len(self._agent.notices)

    def event(self, text: str) -> None:
        """Warns of something that happened to the run, such as a worker's restart, and logs it."""
        self.progress.warn(text)
        if self.writer:
            self.writer.text("train/events", scrubbed(text, self._config), step=self._agent.trainer.global_step)
