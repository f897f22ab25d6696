"""`evaluate` and `compare`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pkgutil
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlkit.config.fields import build, setting
from rlkit.config.run_settings import MOST_EPISODES
from rlkit.envs.process import ProcessGuard, folder_of_modules, reporting_exits
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError, SettingError
from rlkit.evaluation.evaluator import MOST_ENVS, NUM_ENVS, Evaluator
from rlkit.evaluation.players import Player, PolicyPlayer, RandomPlayer, RulePlayer
from rlkit.evaluation.protocol import Protocol, Rules
from rlkit.evaluation.results import Comparison, Evaluation
from rlkit.policy.loading import load_policy
from rlkit.policy.policy import Policy
from rlkit.system.blas import OneBlasThread
from rlkit.system.files import user_path

PlayerLike = Policy | Callable[..., Any] | str | os.PathLike[str]
_FUNCTION_NAME = re.compile(r"[\w.]+:[\w.]+")
# These change only what a policy sees of the task.
_VIEW = ("shrink_frames", "frame_stack", "previous_action_reward", "agent_id", "global_state")
_OWN_TO_A_POLICY = (*_VIEW, "action_repeat", "atari_size", "life_loss", "find_masks")


@dataclass(frozen=True)
class _Options:
    episodes: int = setting(10, "", low=1, high=MOST_EPISODES)
    seed: int = setting(0, "", low=0)
    deterministic: bool | None = None
    num_envs: int = setting(NUM_ENVS, "", low=1, high=MOST_ENVS)


def evaluate(
    policy: PlayerLike,
    env: EnvLike | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    num_envs: int = NUM_ENVS,
    info_keys: Sequence[str] | None = None,
    against: PlayerLike | None = None,
) -> Evaluation:
    """Evaluates a policy, a rule or random play on whole episodes.

    Args:
        policy: A policy, a run or the path of either; "random"; or a rule, which is any function from one observation
            to an action, or its name as `module:function`. A rule with a parameter `mask` also gets the action mask.
        env: An id, `module:factory` or a callable, which for a policy is wrapped as in training. By default it is the
            id that the policy's run evaluated on.
        episodes: How many episodes to play.
        seed: Episode i starts with `reset(seed=seed + i)`. Any sampling of actions follows from it too.
        deterministic: Whether a policy takes its best actions, or samples. By default the run's `eval_stochastic` says.
        max_steps: Where episodes are truncated. By default at the run's `eval_max_steps`, or else at 10,000 if the
            environment has no time limit.
        num_envs: The most copies of the environment that a policy plays side by side. A rule plays one.
        info_keys: Numbers in the info of each episode's last step, whose means the result has beside `is_success`. By
            default they are the run's.
        against: In a competitive game, the opponent, of any kind that `policy` may be. By default it is random play.
            The episodes are divided evenly among the seats.
    """
    given = {"episodes": episodes, "seed": seed, "deterministic": deterministic, "num_envs": num_envs}
    return _evaluate_all("evaluate", {"": policy}, env, given, max_steps, info_keys, against)[""]


def compare(
    players: Mapping[str, PlayerLike],
    env: EnvLike | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    num_envs: int = NUM_ENVS,
    info_keys: Sequence[str] | None = None,
    against: PlayerLike | None = None,
) -> Comparison:
    """Plays the same episodes with several players, and gives the paired differences between the first and the rest.

    The task is that of the first policy among them: its environment, `env_kwargs`, wrappers and time limit.

    Args:
        players: Two or more by name, each of a kind that `evaluate` takes.
        env: As for `evaluate`.
        episodes: How many episodes each plays.
        seed: As for `evaluate`.
        deterministic: As for `evaluate`.
        max_steps: As for `evaluate`.
        num_envs: As for `evaluate`.
        info_keys: As for `evaluate`.
        against: As for `evaluate`.
    """
    if not isinstance(players, Mapping) or len(players) < 2:
        raise SettingError(
            f"Expected two or more players by name, but received {players!r:.80}. "
            'Pass a dict such as {"learnt": policy, "random": "random"}.'
        )
    given = {"episodes": episodes, "seed": seed, "deterministic": deterministic, "num_envs": num_envs}
    return Comparison.of(_evaluate_all("compare", players, env, given, max_steps, info_keys, against))


def source_for(policy: Policy, env: EnvLike | None, changes: Mapping[str, Any] | None = None) -> EnvSource:
    """Returns the environment that a policy's run evaluated on, or the one that `env` names, wrapped alike.

    Args:
        policy: The policy.
        env: Another environment, or None.
        changes: Other values for fields of its `Wrapping`.
    """
    protocol = Protocol.of(policy)
    if env is None and protocol.task.id and not protocol.eval_task.id:
        raise EnvError(
            "This policy's run was evaluated on a callable, which is not stored. Pass that as env, or name an "
            f"environment, such as the one that it was trained on: `--env {protocol.task.id}`."
        )
    record: dict[str, Any] = policy.model.spec.env | {"id": protocol.eval_task.id}
    with reporting_exits(str(env or record["id"]), "importing it"):
        source = EnvSource.from_description(record, env, policy.origin)
        if changes and (wrapping := dataclasses.replace(source.wrapping, **changes)) != source.wrapping:
            return EnvSource(record["id"] if env is None else env, wrapping).in_order(record.get("agents", ()))
        return source


def _evaluate_all(
    command: str,
    players: Mapping[str, PlayerLike],
    env: EnvLike | None,
    given: dict[str, Any],
    max_steps: int | None,
    info_keys: Sequence[str] | None,
    against: PlayerLike | None,
) -> dict[str, Evaluation]:
    options = build(_Options, given, command)
    found = {name: _find(player) for name, player in players.items()}
    policies = {name: player for name, player in found.items() if isinstance(player, Policy)}
    _check_same_wrappers(policies)
    leader = next(iter(policies.values()), None)  # whose task all of them play
    rules = (Protocol.of(leader).rules if leader else Rules()).overridden(
        command, max_steps=max_steps, info_keys=info_keys
    )
    sources = {name: _source(player, leader, env) for name, player in found.items()}
    results, opponent = {}, None if against is None else find_opponent(against)
    for name, player in found.items():
        if isinstance(player, RandomPlayer):
            player = RandomPlayer(leader)
        num_envs = min(options.num_envs, options.episodes) if isinstance(player, Policy) else 1
        with (
            contextlib.closing(Evaluator(sources[name], rules, num_envs, against=opponent)) as evaluator,
            OneBlasThread(),
        ):
            result = evaluator.play(_as_player(player, options.deterministic), options.episodes, options.seed)
        if result.capped:
            warnings.warn((f"{name}: " if name else "") + evaluator.cap_notice(result), stacklevel=3)
        results[name] = result
    return results


def find_opponent(against: PlayerLike) -> Player:
    """Returns the player that a setting or an argument `against` stands for."""
    return _as_player(_find(against), None)


def _find(player: PlayerLike) -> Policy | Player:
    if isinstance(player, Policy):
        return player
    if isinstance(player, str):
        if player == "random":
            return RandomPlayer()
        if _FUNCTION_NAME.fullmatch(player) and not os.path.exists(user_path(player)):
            return RulePlayer(_import_rule(player))
    if isinstance(player, str | os.PathLike):
        return load_policy(player)
    if callable(player):
        return RulePlayer(player)
    raise SettingError(
        f"Expected a policy, but received {player!r:.80}. Pass one from rlkit.load_policy, a run's path, a function "
        'of an observation, or "random".'
    )


def _import_rule(name: str) -> Callable[..., Any]:
    try:
        with ProcessGuard(folder_of_modules([name])).importing():
            rule = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(
            f"Cannot find the rule {name}: {error}. Write module:function, and work in the folder of that module."
        ) from None
    if not callable(rule):
        raise SettingError(f"{name} is no function. Name one that takes an observation and returns an action.")
    return rule


def _as_player(player: Policy | Player, deterministic: bool | None) -> Player:
    if not isinstance(player, Policy):
        return player
    return PolicyPlayer(player, Protocol.of(player).rules.stochastic if deterministic is None else not deterministic)


def _source(player: Policy | Player, leader: Policy | None, env: EnvLike | None) -> EnvSource:
    """Returns the `leader`'s task as a `player` sees it: a policy as it was trained, and a rule with nothing added."""
    if leader is None:
        if env is None:
            raise SettingError("A rule or random play has no environment of its own. Name one, with env or --env.")
        with reporting_exits(str(env), "importing it"):
            return EnvSource(env)
    if isinstance(player, Policy):
        own = Wrapping.from_description(player.model.spec.env)
        source = source_for(leader, env, {name: getattr(own, name) for name in _OWN_TO_A_POLICY})
        return source.in_order(player.model.spec.env.get("agents", ()))
    return source_for(leader, env, {name: getattr(Wrapping, name) for name in _VIEW})


def _check_same_wrappers(policies: Mapping[str, Policy]) -> None:
    wrappers = {name: tuple(Protocol.of(policy).task.settings["wrappers"]) for name, policy in policies.items()}
    if len(set(wrappers.values())) > 1:
        listed = "; ".join(f"{name} has {', '.join(names) or 'none'}" for name, names in wrappers.items())
        raise SettingError(
            f"The policies were trained with different wrappers, which may change the task: {listed}. "
            "If the task is the same, evaluate each with the same seed."
        )
