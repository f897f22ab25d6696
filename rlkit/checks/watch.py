"""The watch, which looks at a run's own steps for what `check_env` would find, and takes none of its own."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from rlkit.agent.trainer import Trainer
from rlkit.checks import symptoms
from rlkit.checks.evidence import Evidence
from rlkit.checks.findings import Finding
from rlkit.checks.stored import Stored, read_stored, write_stored
from rlkit.envs.source import EnvSource
from rlkit.experience.episodes import Episodes
from rlkit.experience.rollout import Rollout

_STEPS_FOR_QUESTIONS = 2000
_STEPS_FOR_NO_REWARD = 5000
_ENDLESS_AT_THE_END = 1000  # steps of each environment, if the run is over and no episode is
_LEAST_STEPS_BETWEEN_LOOKS = 500
_GROWTH_BETWEEN_LOOKS = 0.25
_MOST_STEPS_BETWEEN_LOOKS = 200_000


class Watch:
    """A watch says each finding about a run's environment once, and keeps it in the folder unless it is disproved.

    Args:
        trainer: The run's trainer. The watch sees each rollout that it stores from now on.
        source: The environment.
        copies: How many copies of it the run steps.
        folder: The run's folder, with the findings from before a resume.
        say: Shows the user a line.
        began_trained: Whether the first policy had learnt already. What such a policy never meets proves nothing.
    """

    def __init__(
        self,
        trainer: Trainer,
        source: EnvSource,
        copies: int,
        folder: Path,
        say: Callable[[str], None],
        began_trained: bool,
    ) -> None:
        self._trainer, self._source, self._copies, self._folder, self._say = trainer, source, copies, folder, say
        self._explores = not began_trained and trainer.steps <= _STEPS_FOR_NO_REWARD
        self._evidence = Evidence(trainer.policy.model.encoder)
        self._standing = {line.code: line for line in read_stored(folder)}
        self._said = set(self._standing)
        self._found_here: set[str] = set()  # since the run began or was resumed
        self._first_step = trainer.steps
        self._next_look = trainer.steps + _LEAST_STEPS_BETWEEN_LOOKS
        self._looked_at = 0  # the steps in the evidence at the last look
        self._has_rollouts = False
        self._episodes = 0  # these two are for a run whose workers keep their rollouts
        self._has_return = False
        trainer.after_store.append(self.see_rollout)

    def see_rollout(self, rollout: Rollout) -> None:
        """Takes in a rollout. Each worker's must come in their order."""
        self._has_rollouts = True
        self._evidence.add(rollout.record, rollout.worker)

    def after_iteration(self, episodes: Episodes | None) -> None:
        """Looks at the evidence if that is due. The `episodes` that ended are all that A3C's workers show of theirs."""
        if not self._has_rollouts and episodes:
            self._episodes += len(episodes)
            self._has_return = self._has_return or bool(episodes.returns.any())
        if self._trainer.steps >= self._next_look:
            self._look(is_last=False)

    def finish(self) -> None:
        """Looks for the last time, and brings the stored messages up to date."""
        self._look(is_last=True)

    def _look(self, is_last: bool) -> None:
        steps = self._trainer.steps - self._first_step
        gap = min(max(int(steps * _GROWTH_BETWEEN_LOOKS), _LEAST_STEPS_BETWEEN_LOOKS), _MOST_STEPS_BETWEEN_LOOKS)
        self._next_look = self._trainer.steps + gap
        self._evidence.catch_up()
        patience = _ENDLESS_AT_THE_END if is_last else symptoms.ENDLESS
        seen = self._in_rollouts(patience) if self._has_rollouts else self._in_episodes(steps, patience)
        found = {finding.code: finding for finding in seen if finding}
        before = self._standing
        self._standing = {code: line for code, line in before.items() if code in found or not self._is_disproved(code)}
        for code, finding in found.items():
            if code in before or self._explores or code in ("huge_values", "never_ends"):
                self._note(finding)
        if self._standing.keys() != before.keys() or (is_last and self._standing != before):
            write_stored(self._folder, self._standing.values())

    def _note(self, finding: Finding) -> None:
        code = finding.code
        step = self._standing[code].step if code in self._standing else self._trainer.global_step
        self._standing[code] = Stored(code, finding.message, step)
        self._found_here.add(code)
        if code not in self._said:
            self._said.add(code)
            self._say(str(finding))

    def _in_rollouts(self, patience: int) -> list[Finding | None]:
        evidence = self._evidence
        is_random = self._explores and self._looked_at < _STEPS_FOR_QUESTIONS
        self._looked_at = evidence.steps
        seen = [symptoms.out_of_bounds(evidence) if is_random else None, symptoms.huge_values(evidence)]
        if not self._source.time_limited:
            patience = symptoms.ENDLESS if evidence.episodes else patience
            seen.append(symptoms.never_ends(evidence.oldest_running, evidence.longest_episode, patience))
        if evidence.steps >= _STEPS_FOR_QUESTIONS:
            seen += [symptoms.constant_observation(evidence), symptoms.one_step_episodes(evidence)]
            if not self._source.atari:
                seen.append(symptoms.time_limit_as_termination(evidence))
        if evidence.steps >= _STEPS_FOR_NO_REWARD:
            seen.append(symptoms.no_reward(evidence))
        return seen

    def _in_episodes(self, steps: int, patience: int) -> list[Finding | None]:
        if not self._episodes and not self._source.time_limited:
            return [symptoms.never_ends(steps // (self._copies * self._source.rows), 0, patience)]
        has_played = steps >= _STEPS_FOR_NO_REWARD and self._episodes >= max(3, 2 * self._copies)
        if has_played and not self._has_return and not self._source.agents:  # a team's returns may sum to 0
            return [symptoms.unrewarded(f"Each of {self._episodes:,} episodes had a return of 0")]
        return []

    def _is_disproved(self, code: str) -> bool:
        """Says whether a finding is wrong that the evidence does not show. That starts afresh with each resume."""
        if code in self._found_here and code != "observation_out_of_bounds":
            return True
        evidence = self._evidence
        if code == "no_reward":
            return self._has_return or symptoms.has_reward_signal(evidence)
        if code == "never_ends":
            return self._episodes + evidence.episodes > 0
        if code in ("constant_observation", "one_step_episodes"):
            return evidence.steps >= _STEPS_FOR_QUESTIONS and symptoms.has_many_episodes(evidence)
        return False
