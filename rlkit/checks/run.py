"""Says why a run fell short. Each rule reads the evidence, and returns the message of its finding or None."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rlkit.checks.findings import Finding
from rlkit.checks.run_evidence import Evidence, History, is_higher
from rlkit.checks.run_values import updates_skipped, values_out_of_range
from rlkit.evaluation.results import Difference, Evaluation
from rlkit.experience.episodes import SUCCESS
from rlkit.system.estimates import Estimate

_ONE_ACTION_SHARE = 0.99
_LEAST_CHOICES = 20
_RARE_SUCCESS = 0.1
# These are fractions of what a policy has gained over the baseline.
_COLLAPSE = 0.5
_LARGE_GAP = 0.3
_LATE_GAIN = 0.1
_FINAL_GAIN = 0.04


def diagnose(evidence: Evidence) -> list[Finding]:
    """Returns the findings about a run, causes before symptoms."""
    if evidence.history.latest("updates") == 0:  # which explains all else
        told = "The run ended before its first update. Give it more steps, or a shorter warmup or rollout."
        return [Finding("no_updates", told)]
    rules: list[Callable[[Evidence], str | None]] = [
        updates_skipped,
        values_out_of_range,
        reward_without_success,
        collapsed,
        greedy_worse_than_sampled,
        evaluation_worse_than_training,
        one_action,
        no_better_than_random,
        still_improving,
    ]
    return [Finding(rule.__name__, message) for rule in rules if (message := rule(evidence))]


def no_better_than_random(evidence: Evidence) -> str | None:
    result, baseline = evidence.result, evidence.baseline
    if result is None or baseline is None or evidence.beats_baseline or evidence.is_solved:
        return None
    return (
        f"The policy's return is {result.estimate}, and that of {_baseline_name(evidence)} is {baseline.estimate}. "
        f"Look for a fault in the environment with `{evidence.commands.check_env}`. If it has none, make sure that the "
        f"observation holds all that a good action depends on, and train for longer: `{evidence.commands.extend}`."
    )


def one_action(evidence: Evidence) -> str | None:
    if evidence.final is None or evidence.is_solved:
        return None
    did, whose = evidence.final.behaviour, "The policy"
    if did.usual_share < _ONE_ACTION_SHARE and evidence.final.last_behaviour and not evidence.beats_baseline:
        did, whose = evidence.final.last_behaviour, "The last policy"  # the run may hand over an untrained one
    if did.usual_share < _ONE_ACTION_SHARE or did.choices < _LEAST_CHOICES or not did.observations_vary:
        return None
    if evidence.beats_baseline and not did.truncates and did.lowest_reward <= 0 < did.highest_reward:
        return None  # it walks straight to a reward that ends the episode
    return (
        f"{whose} took the action {did.usual_action} in {did.usual_share:.0%} of {did.choices:,} steps, whatever it "
        "observed. Is one action always best? If not, it may have stopped exploring before it met a better reward, or "
        f"the observation may not tell the situations apart. Try `{evidence.commands.check_env}`, and then a longer "
        "run with more exploration."
    )


def still_improving(evidence: Evidence) -> str | None:
    history, result, baseline = evidence.history, evidence.result, evidence.baseline
    if result is None or baseline is None or evidence.is_solved or not evidence.beats_baseline:
        return None
    gained = result.mean - baseline.mean
    earlier, latest = _evaluations(history, 0, 0.6), _evaluations(history, 0.7, 1)
    if earlier and latest and max(latest) - max(earlier) <= _LATE_GAIN * gained:
        return None  # training's returns may still rise, but only because it explores less
    stretches = [history.returns(*span) for span in ((0.5, 0.75), (0.75, 1), (0.7, 0.85), (0.85, 1))]
    if not all(stretches) or not history.is_rising_since(0.5):
        return None
    third_quarter, last_quarter, before_the_end, at_the_end = map(np.mean, stretches)
    if last_quarter - third_quarter <= _LATE_GAIN * gained or at_the_end - before_the_end <= _FINAL_GAIN * gained:
        return None
    return (
        f"Training's return rose to the end, from {Estimate.of(stretches[0])} in the run's third quarter to "
        f"{Estimate.of(stretches[1])} in its last. More steps will probably help: `{evidence.commands.extend}`."
    )


def collapsed(evidence: Evidence) -> str | None:
    final, baseline = evidence.final, evidence.baseline
    if baseline is None or (final and (final.best is None or final.last is None or final.last.mean >= final.best.mean)):
        return None
    falls = []  # each has its words, and what was reached before and after
    if final and final.best and final.last and Difference.between(final.best, final.last).low > 0:
        falls.append(
            (f"The policy of step {final.policy_step:,}, which the run hands over, has", final.best, final.last)
        )
    history = evidence.history
    stretches = [stretch for tenth in range(9) if (stretch := history.training(tenth / 10, (tenth + 1) / 10))]
    peak = max(stretches, key=lambda stretch: stretch.mean, default=None)
    if peak and history.closing and is_higher(peak.returns, history.closing.returns):
        falls.append(("In its best tenth, training had", peak, history.closing))
    for told, best, last in falls:
        if is_higher(best.returns, baseline.returns) and _falls_short(last, best, baseline, _COLLAPSE):
            return (
                f"{told} a return of {best.estimate}, and the last policy has {last.estimate}. "
                f"`{evidence.commands.plot}` shows when it fell. Try a lower learning rate, or one that falls during "
                "the run, such as `--lr linear:3e-4,1e-5,100%`."
            )
    return None


def greedy_worse_than_sampled(evidence: Evidence) -> str | None:
    final = evidence.final
    if final is None or final.sampled is None or final.random is None or evaluation_worse_than_training(evidence):
        return None
    greedy, sampled = final.score, final.sampled
    if Difference.between(sampled, greedy).low <= 0 or not _falls_short(greedy, sampled, final.random, _LARGE_GAP):
        return None
    return (
        f"The policy has a return of {greedy.estimate} with its best actions, and {sampled.estimate} with sampled "
        "ones. It depends on chance, which is usual if two situations look alike or if it has not finished learning. "
        f"Score it with `{evidence.commands.sample}`, or train with `--eval-stochastic` or `--memory gru`."
    )


def evaluation_worse_than_training(evidence: Evidence) -> str | None:
    final, training, opening = evidence.final, evidence.history.closing, evidence.history.opening
    if final is None or training is None or opening is None:
        return None
    score = max(final.score, final.sampled or final.score, key=lambda evaluation: evaluation.mean)
    if not is_higher(training.returns, opening.returns) or not is_higher(training.returns, score.returns):
        return None
    if not _falls_short(score, training, opening, _COLLAPSE):
        return None
    if score.capped:
        cause = f"{score.capped} of its episodes were stopped at the cap on steps. Raise `--eval-max-steps`."
    elif evidence.evaluates_elsewhere:
        cause = "Does eval_env have situations that training never shows? If so, add them to training."
    else:
        cause = f"Does the environment keep state from one episode to the next? Try `{evidence.commands.check_env}`."
    return (
        f"The last training episodes have a return of {training.estimate}, and evaluation has {score.estimate}. {cause}"
    )


def reward_without_success(evidence: Evidence) -> str | None:
    history = evidence.history
    pairs = [(evidence.result, evidence.baseline, _baseline_name(evidence))]
    if evidence.result and evidence.result.info.get(SUCCESS, 1) < 0.5:  # training has more episodes to go by
        pairs.append((history.closing, history.opening, "the first training episodes"))
    for result, baseline, name in pairs:
        if result is None or baseline is None or not _successes(result) or not _successes(baseline):
            continue
        never_learnt = result.info[SUCCESS] <= _RARE_SUCCESS and is_higher(result.returns, baseline.returns)
        unlearnt = result.mean >= baseline.mean and is_higher(_successes(baseline), _successes(result))
        if never_learnt or unlearnt:
            return (
                f"The policy has {result}, against {baseline} for {name}. Does the reward pay for something other "
                "than success, such as staying in the episode? Make sure that reaching the goal earns more than any "
                "way of putting it off."
            )
    return None


def _baseline_name(evidence: Evidence) -> str:
    return "random play" if evidence.random else "the first training episodes"


def _evaluations(history: History, start: float, end: float) -> list[float]:
    """Returns the scores of the periodic evaluations between two fractions of the history."""
    return [line["eval/return"] for line in history.evaluations if start < history.fraction(line["step"]) <= end]


def _falls_short(worse: Evaluation, better: Evaluation, baseline: Evaluation, fraction: float) -> bool:
    """Says whether `worse` lacks more than a `fraction` of the distance between the `baseline` and `better`."""
    return better.mean - worse.mean > fraction * abs(better.mean - baseline.mean)


def _successes(evaluation: Evaluation) -> list[float]:
    return [value for value in evaluation.episode_info.get(SUCCESS, ()) if value is not None]
