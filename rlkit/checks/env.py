"""`check_env`, which plays an environment for a few seconds and finds what would waste a run."""

from __future__ import annotations

import contextlib
import shlex
import textwrap

import numpy as np

from rlkit.checks import symptoms
from rlkit.checks.evidence import Evidence
from rlkit.checks.experiments import Experiments
from rlkit.checks.findings import Finding, Report
from rlkit.checks.player import Fault, Player
from rlkit.checks.survey import Survey
from rlkit.envs import inspection
from rlkit.envs.source import EnvSource
from rlkit.experience.episodes import SUCCESS, Episodes
from rlkit.spaces.actions import DiscreteActions
from rlkit.spaces.leaves import entry_name
from rlkit.spaces.settings import Reading
from rlkit.system.estimates import Estimate

_LEAST_OF_EACH_OUTCOME = 10
_MOST_EXTRA_ACTIONS = 2


def check_env(source: EnvSource, seed: int = 0, reading: Reading | None = None) -> Report:
    """Plays an environment with random and with chosen actions, and reports what it is like and what is wrong with it.

    The time is bounded, and the fact `Not tested` names what a slow environment left too little evidence for.

    Args:
        source: The environment.
        seed: The seed of its episodes and of the actions.
        reading: Which entries are sets, and whether the action picks from one.
    """
    with contextlib.closing(Player(source, seed, reading or Reading())) as player:
        facts = _spaces(player) | _likely_set(player)
        has_limit = source.time_limited or any(map(inspection.time_limit, player.batch.envs))
        findings = [Finding("refused_wrapper", refusal) for refusal in source.refusals]
        survey, held, episodes, untested = Survey(player), None, None, []
        try:
            survey.play_randomly()
            assert survey.evidence is not None
            survey.evidence.catch_up()
            episodes = survey.episodes()
            facts |= _costs_and_scores(survey, player, episodes)
            if finding := symptoms.out_of_bounds(survey.evidence):
                findings.append(finding)
            held = survey.hold_actions()
            if (finding := _no_reward(survey.evidence, held)) and not survey.finds_a_signal():
                findings.append(finding)
            experiments = Experiments(player, survey.opening, survey.evidence)
            untested = experiments.untested
            for finding in experiments.findings():
                findings.append(finding)
        except Fault as fault:
            findings.append(fault.finding)
            untested.append("whatever comes after the fault")
    if (evidence := survey.evidence) is not None:
        evidence.catch_up()
        facts |= _sizes(evidence)
        seen = [symptoms.huge_values(evidence)]
        if episodes is None:  # a fault has cut random play short
            seen.append(symptoms.out_of_bounds(evidence))
        if held is not None and episodes is not None:
            seen += [*_judge_play(evidence, held, source, has_limit), _failure_pays_more(episodes)]
            untested += _too_thin(evidence, has_limit)
        codes = {finding.code for finding in findings}
        findings += [finding for finding in seen if finding and finding.code not in codes]
    if untested:
        facts["Not tested"] = "; ".join(untested)
    return Report(facts, findings)


def _judge_play(evidence: Evidence, held: Evidence, source: EnvSource, has_limit: bool) -> list[Finding | None]:
    """Returns the symptoms of random play, but for those that the `held` actions have disproved."""
    findings = [symptoms.constant_observation(evidence), symptoms.one_step_episodes(evidence)]
    if not has_limit:
        findings.append(symptoms.never_ends(evidence.oldest_running, evidence.longest_episode))
    if not source.atari and held.longest_survived <= evidence.longest_survived:  # a game's clock is on its screen
        findings.append(symptoms.time_limit_as_termination(evidence))
    return findings


def _no_reward(evidence: Evidence, held: Evidence) -> Finding | None:
    same_reward = held.lowest_reward == held.highest_reward == evidence.lowest_reward
    ends_otherwise = held.lowest_reward != 0 and held.terminated.keys() - evidence.terminated.keys()
    return symptoms.no_reward(evidence) if same_reward and not ends_otherwise else None


def _failure_pays_more(episodes: Episodes) -> Finding | None:
    success = episodes.info.get(SUCCESS, np.zeros(len(episodes)))
    succeeded, failed = episodes.returns[success == 1], episodes.returns[success == 0]
    if min(len(succeeded), len(failed)) < _LEAST_OF_EACH_OUTCOME:
        return None
    with_success, without = Estimate.of(succeeded), Estimate.of(failed)
    if with_success.high >= without.low:
        return None
    return Finding(
        "failure_pays_more",
        f"Random episodes that succeeded returned {with_success}, and those that failed {without}. Does it pay to put "
        "success off? Then the agent will learn that. Make each step cost something, or raise the reward for success.",
    )


def _too_thin(evidence: Evidence, has_limit: bool) -> list[str]:
    """Names what random play was too short to judge."""
    topics = []
    if not symptoms.has_many_episodes(evidence):
        topics.append("constant inputs")
    if evidence.lowest_reward == evidence.highest_reward and not symptoms.can_judge_rewards(evidence):
        topics.append("whether a reward ever comes")
    if evidence.episodes < 3 and not has_limit and evidence.oldest_running < symptoms.ENDLESS:
        topics.append("how episodes end")
    played = f"{evidence.steps:,} steps and {evidence.episodes:,} whole episodes"
    return [f"{symptoms.listed(topics)}, since {played} are too few"] if topics else []


def _spaces(player: Player) -> dict[str, str]:
    batch, agents = player.batch, player.source.agents
    kind = f", with {len(agents)} agents" if agents else ""
    return {
        "Environment": batch.name + kind,
        "Observations": textwrap.shorten(str(batch.observation_space), 300),
        "Actions": textwrap.shorten(str(batch.action_space), 300),
    }


def _likely_set(player: Player) -> dict[str, str]:
    """Suggests the flags for a Sequence beside a Discrete action, or for a table that has a row for each action."""
    actions = player.action_encoder
    if player.picking or not isinstance(actions, DiscreteActions) or actions.shape:
        return {}
    for leaf in player.encoder.leaves:
        name, shape = shlex.quote(entry_name(leaf.path)), leaf.space.get("shape", ())
        is_table = leaf.space["kind"] == "box" and len(shape) == 2 and shape[0] > 2
        if is_table and 0 <= actions.width - shape[0] <= _MOST_EXTRA_ACTIONS:
            what, flags = "has a row for each action", f"--sets {name} --pick-from {name}"
        elif leaf.rows:
            what, flags = "is a set", f"--pick-from {name}"
        else:
            continue
        return {"Sets": f"{leaf.label} {what}. If the action picks a row, and their order means nothing, give {flags}"}
    return {}


def _costs_and_scores(survey: Survey, player: Player, episodes: Episodes) -> dict[str, str]:
    copies = player.batch.num_envs // player.source.rows
    seconds = survey.seconds / survey.random_steps
    cost = f"{seconds * 1e6:,.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"
    together = f" for {copies:,} copies" if copies > 1 else ""
    facts = {"A step": f"{cost}{together}, resets included, or {copies / seconds:,.0f} steps a second"}
    if not episodes:
        whose = "a copy's first episode" if copies > 1 else "the first episode"
        return facts | {"Random play": f"{whose} had not ended after {survey.random_steps:,} steps"}
    scores = f"return {Estimate.of(episodes.returns)}, length {Estimate.of(episodes.lengths)}"
    if SUCCESS in episodes.info:
        success = episodes.info[SUCCESS]
        scores += f", success rate {Estimate.of(success[~np.isnan(success)])}" if np.isfinite(success).any() else ""
    return facts | {"Random play": f"{scores}, over {len(episodes):,} episode{'s' if len(episodes) > 1 else ''}"}


def _sizes(evidence: Evidence) -> dict[str, str]:
    facts = {}
    if evidence.episodes:
        facts["Ends"] = f"{evidence.terminated.total():,} terminated and {evidence.truncated.total():,} truncated"
    facts["Rewards"] = f"from {evidence.lowest_reward:.4g} to {evidence.highest_reward:.4g}"
    entries = list(evidence.ranges.entries())
    if not entries:  # it is a set that was always empty
        return facts
    low = np.concatenate([entry.low for entry in entries], axis=None)
    high = np.concatenate([entry.high for entry in entries], axis=None)
    facts["Inputs"] = f"from {low.min():.4g} to {high.max():.4g}"
    spans = (high - low)[high > low]
    if len(spans) > 1 and spans.max() > 2 * spans.min():
        facts["Inputs"] += f"; the narrowest spans {spans.min():.3g} and the widest {spans.max():.3g}"
    if len(spans) < len(low):
        facts["Inputs"] += f"; {len(low) - len(spans):,} of {len(low):,} never changed"
    return facts
