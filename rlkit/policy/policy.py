"""A trained policy, as research code uses it. It needs NumPy alone."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from rlkit.config.fields import check_whole
from rlkit.errors import EnvError, FileError, SettingError, SpaceError
from rlkit.networks.numpy_backend import KerasBinder
from rlkit.policy.file import Saved, write_policy
from rlkit.policy.model import ActingModel
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import DiscreteActions, NestedActions
from rlkit.spaces.observations import Arrays
from rlkit.system.files import user_path


class Policy:
    """A policy maps raw observations to actions. Get one from `rlkit.load_policy`, `run.policy` or `agent.policy`.

    A policy from a PettingZoo environment acts for the team: `act`, `outputs` and `top_k` then take and give dicts
    by agent.

    Attributes:
        info: The step at which it was saved and, if it was evaluated there, its mean return.
        origin: The file that it was loaded from, or None.
        model: The `ActingModel` behind it, which is internal to rlkit.
    """

    def __init__(self, spec: PolicySpec, bind_keras: KerasBinder | None = None) -> None:
        self.info: dict[str, Any] = {}
        self.origin: Path | None = None
        self.model = ActingModel(spec, bind_keras)
        self._rng = np.random.default_rng()
        self._state = self.model.initial_state(1)
        self._team_states: dict[Any, np.ndarray] = {}  # by agent

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """Every weight, by path. Writing into an array, as in `weights[path][...] = 0`, changes the policy."""
        return MappingProxyType(self.model.weights)

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode, by clearing the recurrent state.

        Args:
            seed: If given, it makes the sampling of later actions repeatable.
        """
        if seed is not None:
            check_whole("seed", seed, 0)
            self._rng = np.random.default_rng(seed)
        self._state, self._team_states = self.model.initial_state(1), {}

    def act(self, obs: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """Returns a member of the action space for one observation, and advances the recurrent state.

        In a team, each agent has its own recurrent state, which is cleared when a call leaves the agent out. In a
        turn-based game, pass `{player: observation}` for the mover, and each player's state lasts until `reset`.

        Args:
            obs: The observation, as the environment gives it.
            mask: A flag for each action that says whether it is legal. By default it is the `action_mask` entry of
                a Dict observation, if there is one. It must allow some action, except for a member of a team, which
                may just have ended.
            deterministic: Whether to take the best action. Otherwise it is sampled.
        """
        model = self.model
        if model.agent_ids:
            return self._act_for_team(obs, mask, deterministic)
        given = ([obs], None if mask is None else [mask])
        model = model.fitted_to(*given)
        inputs, masks = model.encode(*given)
        if masks is not None:
            model.check_mask(obs, mask)
        outputs, self._state = model.run(inputs, self._state)
        return model.action_encoder.decode(self._choose(model, outputs, masks, deterministic))[0]

    def act_batch(
        self,
        batch: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        mask: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, np.ndarray | None]:
        """Returns N actions, as a vector environment takes them, and the next recurrent state.

        The state that `act` keeps is untouched.

        Args:
            batch: A list of N observations, or a vector environment's batch. For a team, each row is one agent's,
                and with `agent_id` it is a pair (agent, observation).
            state: The state [N, size] that the last call returned. It is None at first, and without memory.
            episode_start: Flags [N] for the rows that begin from a cleared state.
            mask: N action masks. One that allows nothing is taken for a final observation's, whose action is ignored.
            deterministic: Whether to take the best actions. Otherwise they are sampled.
        """
        model = self.model
        if model.agent_ids.identified:
            batch = model.agent_ids.identify(batch)
        model = model.fitted_to(batch, mask)
        inputs, masks = model.encode(batch, mask)
        size = len(next(iter(inputs.values())))
        if masks is not None and len(masks) != size:
            raise SpaceError(f"There are {size} observations and {len(masks)} masks. Give one mask for each.")
        before = model.initial_state(size)
        if before is not None and state is not None:
            starts = np.zeros(size, bool) if episode_start is None else np.asarray(episode_start, bool)
            if np.shape(state) != before.shape or starts.shape != (size,):
                raise SpaceError(
                    f"For {size} observations, state must have shape {before.shape} and episode_start "
                    f"{(size,)}, but they have {np.shape(state)} and {starts.shape}. Pass state=None to start."
                )
            before[~starts] = np.asarray(state)[~starts]
        outputs, after = model.run(inputs, before)
        actions = self._choose(model, outputs, masks, deterministic)
        if isinstance(model.action_encoder, NestedActions):
            return model.action_encoder.decode_batch(actions), after
        return model.action_encoder.decode(actions), after

    def outputs(self, obs: Any, mask: Any = None) -> dict[Any, Any]:
        """Returns what the network computes for one observation, without advancing the recurrent state.

        DQN gives `q`, and any `quantiles` or `atom_logits`. A3C and PPO give `probs`, or `mean` and `std`, and
        `value`. DDPG, TD3 and SAC give `action`; SAC also the `mean` and `log_std` before its tanh. Each part of a
        Dict or Tuple action has its own, as in `probs/tool`.

        Args:
            obs: The observation, as for `act`.
            mask: The legal actions, as for `act`.
        """
        reports, _ = self._reports(obs, mask)
        return dict(zip(obs, reports)) if self.model.agent_ids else reports[0]

    def top_k(self, obs: Any, k: int, mask: Any = None) -> Any:
        """Returns the best legal actions of a Discrete space, best first, each with its Q-value or probability.

        Args:
            obs: The observation, as for `act`.
            k: The most actions to return.
            mask: The legal actions, as for `act`.
        """
        encoder = self.model.action_encoder
        if not isinstance(encoder, DiscreteActions) or encoder.shape:
            raise SpaceError("top_k needs a Discrete action space. Use outputs() for others.")
        check_whole("k", k, 1)
        reports, legal = self._reports(obs, mask)
        ranked = []
        for row, outputs in enumerate(reports):
            scores = outputs["q"] if "q" in outputs else outputs["probs"]
            order = [index for index in np.argsort(-scores, kind="stable") if legal is None or legal[row, index]]
            ranked.append([(int(index + encoder.starts[0]), float(scores[index])) for index in order[:k]])
        return dict(zip(obs, ranked)) if self.model.agent_ids else ranked[0]

    def make_env(self, env: Any = None, render_mode: str | None = None) -> Any:
        """Returns a new environment, wrapped as in evaluations.

        Args:
            env: An id or a callable. By default it is the id that the policy was trained on.
            render_mode: Gymnasium's render mode, such as "rgb_array".
        """
        if importlib.util.find_spec("gymnasium") is None:
            raise EnvError("Making an environment needs Gymnasium. Install it with `pip install gymnasium`.")
        from rlkit.envs.source import EnvSource

        return EnvSource.from_description(self.model.spec.env, env, self.origin).make_env(render_mode)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `rlkit.load_policy` reads.

        Args:
            path: The file's name. A file that is there is replaced, whole or not at all.
        """
        if not isinstance(path, str | os.PathLike):
            raise SettingError(f"Expected the path of a file, but received {path!r:.80}.")
        file = user_path(path)
        if os.path.isdir(file) or not os.path.isdir(file.parent):
            raise FileError(f"Cannot write {file}. Name a file, such as policy.safetensors, in a folder that exists.")
        try:
            json.dumps(self.info)
        except (TypeError, ValueError) as error:
            raise SettingError(f"Cannot save the policy's info: {error}. Keep to Python's numbers and text.") from None
        model = self.model
        write_policy(file, Saved(model.spec, model.weights, model.statistics, self.info, model.reward_scale))

    def __repr__(self) -> str:
        return f"<Policy of {self.model.spec.agent} with {len(self.model.parameters):,} parameters>"

    def _act_for_team(self, obs: Any, mask: Any, deterministic: bool) -> dict[Any, Any]:
        model = self.model
        rows, row_masks = model.agent_ids.rows(obs, mask)
        if not rows:
            self._team_states = {}
            return {}
        model = model.fitted_to(rows, row_masks)
        inputs, masks = model.encode(rows, row_masks)
        outputs, after = model.run(inputs, self._states_of(obs))
        kept = self._team_states if model.agent_ids.take_turns else {}
        self._team_states = {} if after is None else kept | dict(zip(obs, after))
        return dict(zip(obs, model.action_encoder.decode(self._choose(model, outputs, masks, deterministic))))

    def _states_of(self, agents: Any) -> np.ndarray | None:
        state = self.model.initial_state(len(agents))
        if state is not None:
            for row, agent in enumerate(agents):
                state[row] = self._team_states.get(agent, 0)
        return state

    def _reports(self, obs: Any, mask: Any) -> tuple[list[Arrays], np.ndarray | None]:
        """Returns the outputs for one observation, or for each of a team's; and the legal actions."""
        model = self.model
        if model.agent_ids:
            rows, row_masks = model.agent_ids.rows(obs, mask)
            state = self._states_of(obs)
        else:
            rows, row_masks, state = [obs], None if mask is None else [mask], self._state
        if not rows:
            return [], None
        model = model.fitted_to(rows, row_masks)
        inputs, masks = model.encode(rows, row_masks)
        outputs, _ = model.run_all(inputs, state)
        report = model.head.report(model.action_encoder, outputs, masks).items()
        return [{k: x[row, 0] if k == "value" else x[row] for k, x in report} for row in range(len(rows))], masks

    def _choose(self, model: ActingModel, outputs: Arrays, masks: np.ndarray | None, deterministic: bool) -> np.ndarray:
        if deterministic:
            return model.head.best(model.action_encoder, outputs, masks)
        return model.head.sample(model.action_encoder, outputs, masks, self._rng)
