"""What can be scored: a policy, a rule that the user wrote, and random play."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import batch_space, iterate

from rlkit.envs import spaces
from rlkit.envs.batch import Actions, EnvBatch, Step, derive_seed
from rlkit.envs.game_batch import GameBatch
from rlkit.envs.opponents import Opponent, RandomOpponent, Turn
from rlkit.envs.team_batch import agent_spaces
from rlkit.errors import EnvError, SpaceError
from rlkit.experience.collector import Collector, to_rewards
from rlkit.experience.episodes import EpisodeCounter, Episodes
from rlkit.experience.rollout import Rollout
from rlkit.policy.exploration import Exploration, Greedy
from rlkit.policy.model import ActingModel
from rlkit.policy.opponents import PolicyOpponent
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import ActionEncoder, action_encoder_for, choices_of
from rlkit.spaces.observations import Encoder
from rlkit.spaces.picking import Picking

_STEPS_BETWEEN_CHECKS = 8
_MASK_PARAMETERS = ("mask", "action_mask")


class Player(ABC):
    """A player chooses the actions of an evaluation."""

    @abstractmethod
    def play(self, envs: EnvBatch, seed: int, info_keys: Sequence[str]) -> Iterator[Episodes]:
        """Resets the environments and plays for ever. Every few steps, it yields the episodes that have ended.

        Args:
            envs: The environments.
            seed: The seed of the player's own random choices.
            info_keys: The numbers to keep from the info of each episode's last step, besides `is_success`.
        """

    @abstractmethod
    def as_opponent(self, games: GameBatch, seed: int) -> Opponent:
        """Returns this player for the other seats of some `games`, with the `seed` of its own random choices."""


class PolicyPlayer(Player):
    """This player is a `policy`, which samples its actions if it is `stochastic`. `watch` gets each of its rollouts."""

    def __init__(self, policy: Policy, stochastic: bool, watch: Callable[[Rollout], None] | None = None) -> None:
        self._policy, self._stochastic, self._watch = policy, stochastic, watch
        self._exploration = Exploration() if stochastic else Greedy()

    def play(self, envs: EnvBatch, seed: int, info_keys: Sequence[str]) -> Iterator[Episodes]:
        model = model_for(self._policy, envs, envs.name)
        collector, steps = Collector(envs, model, self._exploration, seed, episode_info=info_keys), 0
        while True:
            rollout, ended = collector.collect(_STEPS_BETWEEN_CHECKS, steps)
            steps += rollout.steps
            if self._watch:
                self._watch(rollout)
            yield ended

    def as_opponent(self, games: GameBatch, seed: int) -> Opponent:
        spec, game = self._policy.model.spec, games.games[0]
        own = agent_spaces(game.team, self._policy.model.agent_ids.identified)
        model = model_for(self._policy, own, f"{games.name}, in which the {spec.agent} policy is to be the opponent,")
        return PolicyOpponent(model, self._stochastic, seed)


class RulePlayer(Player):
    """This player is a `rule`: a function of one raw observation, and of the legal actions if it has a `mask`.

    In a game, it also gets the PettingZoo environment if it has a parameter `env`, as a search needs.
    """

    def __init__(self, rule: Callable[..., Any]) -> None:
        self._rule, self._name = rule, getattr(rule, "__name__", type(rule).__name__)
        try:
            parameters = list(inspect.signature(rule).parameters)[1:]
        except ValueError:  # a function written in C may have no signature
            parameters = []
        self._mask_parameter = next((name for name in parameters if name in _MASK_PARAMETERS), None)
        self._takes_env = "env" in parameters

    def play(self, envs: EnvBatch, seed: int, info_keys: Sequence[str]) -> Iterator[Episodes]:
        encoder = action_encoder_for(spaces.describe(envs.action_space))
        batched = batch_space(envs.observation_space, envs.num_envs)

        def choose(step: Step) -> Actions:
            observations = step.observations
            rows = observations if isinstance(observations, list) else iterate(batched, observations)
            masks = [None] * envs.num_envs if step.masks is None else step.masks
            return [self.act(envs, encoder, row, *seen) for row, seen in enumerate(zip(rows, masks))]

        return _play(envs, choose, info_keys)

    def as_opponent(self, games: GameBatch, seed: int) -> Opponent:
        return _RuleOpponent(self, games)

    def act(self, envs: EnvBatch, encoder: ActionEncoder, row: int, observation: Any, mask: Any) -> Any:
        """Returns the rule's action for one `row` of the `envs`, and refuses one that cannot be taken."""
        keywords = {self._mask_parameter: mask} if self._mask_parameter else {}
        if self._takes_env and isinstance(envs, GameBatch):
            keywords["env"] = envs.games[row].team
        action = self._rule(observation, **keywords)
        try:
            encoded = encoder.encode(action)
        except (SpaceError, TypeError, ValueError):
            raise SpaceError(
                f"The rule {self._name} returned {action!r:.80}, and {envs.name} takes actions in "
                f"{envs.action_space}. Return one such action for each observation."
            ) from None
        is_move = isinstance(envs, GameBatch) and isinstance(envs.action_space, Discrete)
        if is_move and mask is not None and not mask[encoded[0]]:
            raise SpaceError(
                f"The rule {self._name} made the illegal move {action}. Give it a parameter mask to go by."
            )
        return action


class _RuleOpponent(Opponent):
    def __init__(self, player: RulePlayer, games: GameBatch) -> None:
        self._player, self._games = player, games
        self._encoder = action_encoder_for(spaces.describe(games.action_space))

    def moves(self, turns: Sequence[Turn]) -> list[Any]:
        return [self._player.act(self._games, self._encoder, x.game, x.observation, x.mask) for x in turns]


class RandomPlayer(Player):
    """This player takes uniformly random legal actions. If it plays `like` a policy, it picks no absent row."""

    def __init__(self, like: Policy | None = None) -> None:
        self._like = like

    def play(self, envs: EnvBatch, seed: int, info_keys: Sequence[str]) -> Iterator[Episodes]:
        picking = None
        if self._like and self._like.model.picking:
            picking = self._like.model.with_actions(spaces.describe(envs.action_space)["sizes"][0]).picking
        return _play(envs, random_actions(envs, seed, picking), info_keys)

    def as_opponent(self, games: GameBatch, seed: int) -> Opponent:
        return RandomOpponent(games.action_space)


def fill_other_seats(envs: EnvBatch, player: Player, against: Player | None, seed: int) -> None:
    """Gives the other seats of a game to the opponent, by default random play, or among partners to the `player`."""
    if isinstance(envs, GameBatch):
        other = (against or RandomPlayer()) if envs.is_competitive else player
        envs.opponent = other.as_opponent(envs, derive_seed(seed, 2))


def random_actions(envs: EnvBatch, seed: int, picking: Picking | None = None) -> Callable[[Step], Actions]:
    """Returns a function that draws a legal action for each of the `envs`, given their last step."""
    encoder, rng = action_encoder_for(spaces.describe(envs.action_space)), np.random.default_rng(seed)
    choices = choices_of(encoder)
    dimensions = 0 if encoder is choices else encoder.width - (len(choices.sizes) if choices else 0)

    def choose(step: Step) -> Actions:
        parts = []
        if choices:
            legal = encoder.masks(step.masks, must_act=True)
            if picking:
                legal = picking.legal_in(step.observations, legal)
            parts.append(choices.best(rng.random((envs.num_envs, choices.width)), legal))
        if dimensions:
            parts.append(rng.uniform(-1, 1, (envs.num_envs, dimensions)))
        return encoder.decode(np.concatenate(parts, 1))

    return choose


def _play(envs: EnvBatch, choose: Callable[[Step], Actions], info_keys: Sequence[str]) -> Iterator[Episodes]:
    """Steps environments for a player that has no network, so that there is nothing to encode or to record."""
    counter, step = EpisodeCounter(envs.num_envs, info_keys), envs.reset()
    while True:
        step = envs.step(choose(step))
        try:
            counter.returns += to_rewards(step.rewards)
            counter.lengths += 1
            ended = Episodes.join([]) if step.ends is None else counter.end(step.ends, step.infos, 0)
        except SpaceError as error:
            raise EnvError(f"{envs.name}: in step(), the {error}. Fix the environment.") from None
        yield ended


def model_for(policy: Policy, env: Any, name: str) -> ActingModel:
    """Returns the policy's model for an environment or a batch of them, and refuses one that it does not fit.

    The environment may have entries that the policy does not read, and sets of any size.
    """
    observed, acted, model = spaces.describe(env.observation_space), spaces.describe(env.action_space), policy.model
    if acted["kind"] == "discrete":
        model = model.with_actions(acted["sizes"][0])
    reading = dataclasses.replace(model.spec.reading, obs_origin={})
    if reading.critic_keys or model.encoder.left_out:
        reading = dataclasses.replace(reading, critic_keys=(), obs_keys=model.encoder.entries)
    ours, theirs = ({k: v.shape for k, v in e.inputs.items()} for e in (model.encoder, Encoder(observed, reading)))
    if ours != theirs or acted != model.spec.action_space:
        raise SpaceError(
            f"The policy reads {ours} and acts in {model.spec.action_space}, but {name} gives {theirs} "
            f"and takes {env.action_space}. Use an environment with the spaces that it was trained on."
        )
    return model
