"""The rules about a run's learner: whether its updates and its values make sense."""

from __future__ import annotations

from rlkit.checks.run_evidence import Evidence

_SKIPPED_SHARE = 0.05
_SLACK = 2  # how many times the size of the largest possible value an estimate may be
_UNTRAINED = 3  # how large a network's output may be before it has learnt anything


def updates_skipped(evidence: Evidence) -> str | None:
    skipped, updates = (evidence.history.latest(tag) or 0 for tag in ("gradients/skipped", "updates"))
    has_loss_scale = evidence.config.get("precision") == "float16"  # which skips some by design
    if skipped <= _SKIPPED_SHARE * updates or has_loss_scale:
        return None
    return (
        f"{skipped:,.0f} of {updates:,.0f} updates were skipped, because their gradients were not finite. Look for "
        f"huge rewards or observations with `{evidence.commands.check_env}`, and for a log of 0 in a loss of your own."
    )


def values_out_of_range(evidence: Evidence) -> str | None:
    history, config, scale = evidence.history, evidence.config, evidence.reward_scale
    tags = ("train/q", "train/value")
    learnt = next((value for tag in tags if (value := history.latest(tag)) is not None), None)
    # Shaping and hindsight pay rewards that no log shows, and offline updates have those of their dataset.
    if learnt is None or not scale or any(config.get(key) for key in ("train_wrappers", "her", "dataset")):
        return None
    if not (bounds := _bounds(evidence)):
        return None
    low, high = bounds
    gamma, value = config["gamma"], learnt / scale
    allowance = _SLACK * max(-low, high) + (_UNTRAINED + _entropy_bonus(evidence)) / scale
    if abs(value) <= allowance:
        return None
    remedy = "Try a lower `--lr`, slower target updates (a smaller `--tau` or a longer `--target-period`)"
    if gamma == 1:
        remedy = "With γ = 1, an episode that is truncated and not terminated has no finite value. Try `--gamma 0.99`"
    return (
        f"The learnt values average {value:,.4g}, but the rewards that were seen allow only {low:,.4g} to {high:,.4g} "
        f"with γ = {gamma:g}. They have diverged. {remedy}, or `--normalize-obs` if the inputs are large."
    )


def _bounds(evidence: Evidence) -> tuple[float, float] | None:
    """Returns the lowest and the highest discounted return that the rewards seen could add up to."""
    episodes = [(line["return"], line["length"]) for line in evidence.history.episodes]
    rewards = [total / length for total, length in episodes]
    if final := evidence.final:
        episodes += zip(final.score.returns, final.score.lengths)
        rewards += [final.behaviour.lowest_reward, final.behaviour.highest_reward]
    if not episodes:
        return None
    returns, lengths = zip(*episodes)
    if evidence.config.get("clip_reward"):
        returns, rewards = (), [-1, 1]
    horizon = _horizon(evidence, max(lengths))
    totals = [0, *returns, min(rewards) * horizon, max(rewards) * horizon]
    return min(totals), max(totals)


def _horizon(evidence: Evidence, longest_episode: int) -> float:
    """A value goes on past a truncation, so only an undiscounted one is held to an episode's length."""
    gamma: float = evidence.config["gamma"]
    return 1 / (1 - gamma) if gamma < 1 else longest_episode


def _entropy_bonus(evidence: Evidence) -> float:
    """Returns the most that SAC's entropy term can have added to a value, which remembers earlier temperatures."""
    bonuses = [
        abs(line["train/temperature"] * line["train/entropy"])
        for line in evidence.history.metrics
        if line.get("train/temperature") and line.get("train/entropy")
    ]
    return _SLACK * max(bonuses, default=0) * _horizon(evidence, 1000)
