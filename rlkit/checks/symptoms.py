"""The findings that steps show by themselves, whoever chose the actions.

Each function returns None if the environment is healthy in its respect, or if the evidence is too thin to say. What a
healthy task may also show is worded as a question.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rlkit.checks.evidence import Evidence
from rlkit.checks.findings import Finding
from rlkit.checks.ranges import Entry

ENDLESS = 10_000  # steps, after which an episode is taken never to end
_LEAST_EPISODES = 10
_LEAST_STEPS = 100
_LEAST_STEPS_FOR_REWARD = 1000
_HUGE = 2.0**24  # from here on, float32 cannot tell x from x + 1
_ROUNDING = 1e-5
_FEW_NUMBERS = 32  # a wider vector nearly always has some idle ones, such as the contact forces of a robot's head


def out_of_bounds(evidence: Evidence) -> Finding | None:
    """Finds numbers that have left the bounds of their space.

    It is for random play. Other play can overshoot the bounds of a healthy task, as LunarLander does at full thrust.
    """
    cases = []
    for entry in evidence.ranges.entries():
        low, high = entry.bounds
        below = entry.low < low - _ROUNDING * (1 + np.abs(low))
        above = entry.high > high + _ROUNDING * (1 + np.abs(high))
        for at in map(tuple, np.argwhere(below | above)[:4]):
            value = entry.high[at] if above[at] else entry.low[at]
            cases.append(f"{entry.name(at)} reached {value:.6g} (its bounds are {low[at]:.6g} to {high[at]:.6g})")
    if not cases:
        return None
    return Finding(
        "observation_out_of_bounds",
        f"{listed(cases)}. If such values are wrong, look for a wrong unit or order, or for state that reset() keeps. "
        "If they are right, widen observation_space.",
    )


def huge_values(evidence: Evidence) -> Finding | None:
    """Finds observations and rewards that are too large for float32 to show their changes."""
    cases = []
    for entry in evidence.ranges.entries():
        origin = 0 if entry.leaf.origin is None else entry.leaf.origin
        sizes = np.maximum(np.abs(entry.low - origin), np.abs(entry.high - origin))
        cases += [f"{entry.name(at)} reached {sizes[at]:.3g}" for at in map(tuple, np.argwhere(sizes > _HUGE)[:4])]
    if (size := max(-evidence.lowest_reward, evidence.highest_reward)) > _HUGE:
        cases.append(f"a reward reached {size:.3g}")
    if not cases:
        return None
    return Finding(
        "huge_values",
        f"In size, {listed(cases)}. Networks compute in float32, which has 7 digits, so smaller differences are lost "
        "beside that. Use a larger unit, count a time from the episode's start, and keep penalties moderate.",
    )


def constant_observation(evidence: Evidence) -> Finding | None:
    """Finds an observation that stands still, as a whole or in some of its numbers."""
    entries = [entry for entry in evidence.ranges.entries() if not entry.is_bookkeeping]
    can_vary = any(np.less(*entry.bounds).any() for entry in entries)
    if can_vary and evidence.steps_compared >= _LEAST_STEPS and not evidence.observation_moves:
        return Finding(
            "constant_observation",
            f"The observation never changed within an episode, in {evidence.steps:,} steps. Does step() return an old "
            "one? Build it from the new state, since the agent sees nothing else.",
        )
    cases = [case for entry in entries for case in _constant_parts(entry)]
    if not cases or not has_many_episodes(evidence):
        return None
    return Finding(
        "constant_observation",
        f"In {evidence.steps:,} steps, {listed(cases)}. Should that show something which the agent needs, such as its "
        "goal? If so, fill it in. Padding, or a number that only good play changes, does no harm.",
    )


def no_reward(evidence: Evidence) -> Finding | None:
    """Finds rewards that are the same whatever happens."""
    if has_reward_signal(evidence) or not can_judge_rewards(evidence):
        return None
    reward = evidence.lowest_reward
    also = "" if reward == 0 else ", and no episode terminated early"
    return unrewarded(f"The reward was {reward:.6g} in each of {evidence.steps:,} steps{also}")


def unrewarded(seen: str) -> Finding:
    """Returns the finding `no_reward`, with the words for what was `seen`."""
    return Finding(
        "no_reward",
        f"{seen}, so there is nothing to learn from yet. Is the reward meant to be this sparse? If not, check the "
        "condition that gives it. If so, add a reward for progress, start some episodes near the goal, or use "
        "hindsight replay.",
    )


def never_ends(running: int, longest_ended: int, patience: int = ENDLESS) -> Finding | None:
    """Finds an episode that is still `running` after `patience` steps, and far outlasts the `longest_ended`."""
    if running < max(patience, 20 * longest_ended):
        return None
    others = f"the longest before it took {longest_ended:,}" if longest_ended else "none has ever ended"
    return Finding(
        "never_ends",
        f"An episode was still going after {running:,} steps, and {others}. Should it have terminated? If so, check "
        "that condition. Either way, set max_episode_steps, so that the agent sees new starts and has returns to show.",
    )


def time_limit_as_termination(evidence: Evidence) -> Finding | None:
    """Finds a fixed horizon that terminates episodes, although the agent cannot see it coming."""
    length = terminating_horizon(evidence)
    if length is None or evidence.clock.tells_the_time():
        return None
    return Finding(
        "time_limit_as_termination",
        f"{evidence.terminated[length]:,} of {evidence.episodes:,} episodes terminated at step {length:,}, none "
        "went on, and the observation does not seem to tell the time. Is that a time limit? If so, return "
        "truncated=True and terminated=False there. If the task truly ends then, add the time left to the observation.",
    )


def one_step_episodes(evidence: Evidence) -> Finding | None:
    """Finds episodes that nearly all end at once."""
    count = evidence.terminated[1] + evidence.truncated[1]
    if evidence.steps < _LEAST_STEPS or count < 0.95 * evidence.episodes or count < 0.5 * evidence.steps:
        return None
    return Finding(
        "one_step_episodes",
        f"{count:,} of {evidence.episodes:,} episodes ended at their first step. Is the task a single decision? If "
        "not, check the conditions for terminated and truncated, and that reset() clears the step counter.",
    )


def terminating_horizon(evidence: Evidence) -> int | None:
    """Returns the length that no episode exceeds, if far more terminate there than just before it."""
    length = max(evidence.terminated, default=0)
    if length <= max(evidence.longest_survived, 2) or evidence.truncated[length]:
        return None
    just_before = max(evidence.terminated[length - gap] for gap in (1, 2, 3))
    least = 3 if len(evidence.terminated) == 1 else 5 + 4 * just_before
    return length if evidence.terminated[length] >= least else None


def has_many_episodes(evidence: Evidence) -> bool:
    """Says whether enough episodes have ended to show what differs between them, and not only the shortest ones."""
    return evidence.steps >= _LEAST_STEPS and evidence.episodes >= max(_LEAST_EPISODES, 2 * evidence.followed_rows)


def has_reward_signal(evidence: Evidence) -> bool:
    """Says whether rewards tell good play from bad. A constant one does if episodes terminate at different times."""
    ends_vary = bool(evidence.terminated) and len(evidence.terminated | evidence.truncated) > 1
    return evidence.lowest_reward < evidence.highest_reward or (evidence.lowest_reward != 0 and ends_vary)


def can_judge_rewards(evidence: Evidence) -> bool:
    """Says whether play has gone on for long enough that a lack of rewards means something."""
    has_episodes = evidence.episodes >= max(3, 2 * evidence.followed_rows)
    return evidence.steps >= _LEAST_STEPS_FOR_REWARD and (has_episodes or evidence.longest_survived >= ENDLESS)


def listed(cases: Sequence[str], most: int = 3) -> str:
    """Joins the first few `cases` into a phrase."""
    if len(cases) > most:
        return f"{', '.join(cases[:most])}, among others"
    *others, last = cases
    return f"{', '.join(others)} and {last}" if others else last


def _constant_parts(entry: Entry) -> list[str]:
    """Describes what is constant in an entry. An image counts as a whole, and a table by its columns."""
    low, high, is_free = entry.low, entry.high, np.less(*entry.bounds)
    if not is_free.any():
        return []
    if (low == high).all():
        return [f"{entry.name(())} was always {f'{low.item():.6g}' if low.size == 1 else 'the same'}"]
    if entry.leaf.layout or entry.leaf.space["kind"] != "box" or low.shape[-1] > _FEW_NUMBERS:
        return []
    rows = tuple(range(low.ndim - 1))
    low, high, is_free = low.min(rows), high.max(rows), is_free.any(rows)
    marks_presence = entry.is_row & (low == 1)
    columns = np.flatnonzero((low == high) & is_free & ~marks_presence).tolist()
    if ((low == 0) & (high <= 1) | (low == 1) & (high == 1)).all() and (high == 1).sum() > 1 and len(columns) > 1:
        return []  # one-hot codes or a map, in which some places are never reached
    return [f"{entry.name((*':' * len(rows), column))} was always {low[column]:.6g}" for column in columns]
