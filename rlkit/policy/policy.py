"""A trained policy, as research code uses it. It needs NumPy alone."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from rlkit.config.fields import check_whole
from rlkit.envs.masks import find_entry
from rlkit.errors import EnvError, FileError, SettingError, SpaceError
from rlkit.networks.numpy_backend import KerasBinder, Model
from rlkit.policy.file import Saved, write_policy
from rlkit.policy.spec import PolicySpec
from rlkit.policy.team import AgentIds
from rlkit.spaces.actions import DiscreteActions, NestedActions, action_encoder_for
from rlkit.spaces.observations import Arrays, Encoder
from rlkit.system.files import user_path


class Policy:
    """Maps raw observations to actions. Get one from `rlkit.load_policy`, `run.policy` or `agent.policy`.

    `info` holds the step at which it was saved and, if it was evaluated there, its mean return. A policy from a
    PettingZoo environment acts for the team: `act`, `outputs` and `top_k` take and give dicts by agent.
    """

    def __init__(self, spec: PolicySpec, bind_keras: KerasBinder | None = None) -> None:
        # The names with an underscore are for the rest of rlkit, and no part of the public interface.
        self.info: dict[str, Any] = {}
        self._spec, self._head = spec, spec.head
        self._encoder = Encoder(spec.observation_space, spec.obs_keys, spec.image_layout)
        self._codec = action_encoder_for(spec.action_space)
        self._model = Model(spec.network, self._encoder.inputs, bind_keras)
        self._run = self._model.runner(self._head.needs)
        self._run_all = self._model.runner(spec.network.outputs)
        self._rng = np.random.default_rng()
        self._state = self._model.initial_state(1)
        self._team_states: dict[Any, np.ndarray] = {}  # by agent

    @property
    def _spec(self) -> PolicySpec:
        return self._described

    @_spec.setter
    def _spec(self, spec: PolicySpec) -> None:
        """A run adds the record of its environment, which says whether an observation's entry is a mask."""
        self._described, self._mask_entry, self._roster = spec, None, AgentIds(spec.env)
        if spec.env.get("wrapping", {}).get("find_masks"):
            self._mask_entry = find_entry(spec.observation_space, spec.action_space, bool(spec.env.get("stacked")))

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """Every weight, by path. Writing into an array, as in `weights[path][...] = 0`, changes the policy."""
        return MappingProxyType(self._model.weights)

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode: clears the recurrent state. A seed makes later sampling repeatable."""
        if seed is not None:
            check_whole("seed", seed, 0)
            self._rng = np.random.default_rng(seed)
        self._state, self._team_states = self._model.initial_state(1), {}

    def act(self, obs: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The action for one observation, a member of the action space. Advances the recurrent state.

        `mask` flags the legal actions. By default it is a Dict observation's `action_mask` entry, if there is one.
        In a team, each agent has its own recurrent state, which is cleared when a call leaves the agent out.
        """
        return (self._act_for_team if self._roster else self._act_for_one)(obs, mask, deterministic)

    def act_batch(
        self,
        batch: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        mask: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, np.ndarray | None]:
        """Actions and the next recurrent state, for a list of observations or a vector environment's batch.

        `state` is None at first, and always for a policy without memory. Rows flagged in `episode_start`
        begin from a cleared state. The state that `act` keeps is untouched. Dict and Tuple actions come as a vector
        environment takes them. For a team, each row is one agent's: with `agent_id`, a pair (agent, observation).
        """
        inputs, masks = self._encode(self._roster.identify(batch) if self._roster.identified else batch, mask)
        size = len(next(iter(inputs.values())))
        if masks is not None and len(masks) != size:
            raise SpaceError(f"There are {size} observations and {len(masks)} masks. Give one mask for each.")
        before = self._model.initial_state(size)
        if before is not None and state is not None:
            starts = np.zeros(size, bool) if episode_start is None else np.asarray(episode_start, bool)
            if np.shape(state) != before.shape or starts.shape != (size,):
                raise SpaceError(
                    f"For {size} observations, state must have shape {before.shape} and episode_start "
                    f"{(size,)}, but they have {np.shape(state)} and {starts.shape}. Pass state=None to start."
                )
            before[~starts] = np.asarray(state)[~starts]
        outputs, after = self._run(inputs, before)
        codec, codes = self._codec, self._choose(outputs, masks, deterministic)
        return codec.decode_batch(codes) if isinstance(codec, NestedActions) else codec.decode(codes), after

    def outputs(self, obs: Any, mask: Any = None) -> dict[Any, Any]:
        """What the network computes for one observation, without advancing the recurrent state.

        DQN gives `q`, and any `quantiles` or `atom_logits`. A3C and PPO give `probs`, or `mean` and `std`, and
        `value`. DDPG, TD3 and SAC give `action`; SAC also the `mean` and `log_std` before its tanh. Each part of a
        Dict or Tuple action has its own, as in `probs/tool`.
        """
        reports, _ = self._reports(obs, mask)
        return dict(zip(obs, reports)) if self._roster else reports[0]

    def top_k(self, obs: Any, k: int, mask: Any = None) -> Any:
        """Up to `k` legal actions, best first, each with its Q-value or probability."""
        if not isinstance(self._codec, DiscreteActions) or self._codec.shape:
            raise SpaceError("top_k needs a Discrete action space. Use outputs() for others.")
        check_whole("k", k, 1)
        (reports, legal), ranked = self._reports(obs, mask), []
        for row, outputs in enumerate(reports):
            scores = outputs["q"] if "q" in outputs else outputs["probs"]
            order = [code for code in np.argsort(-scores, kind="stable") if legal is None or legal[row, code]]
            ranked.append([(int(code + self._codec.starts[0]), float(scores[code])) for code in order[:k]])
        return dict(zip(obs, ranked)) if self._roster else ranked[0]

    def make_env(self, env: Any = None, render_mode: str | None = None) -> Any:
        """A new environment, wrapped as in evaluations: the one trained on, or the id or callable `env`."""
        if importlib.util.find_spec("gymnasium") is None:
            raise EnvError("Making an environment needs Gymnasium. Install it with `pip install gymnasium`.")
        from rlkit.envs.source import EnvSource

        return EnvSource.from_description(self._spec.env, env).make_env(render_mode)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `rlkit.load_policy` reads. A file that is there is replaced, whole or not at all."""
        if not isinstance(path, str | os.PathLike):
            raise SettingError(f"Expected the path of a file, but received {path!r:.80}.")
        file = user_path(path)
        if os.path.isdir(file) or not os.path.isdir(file.parent):
            raise FileError(f"Cannot write {file}. Name a file, such as policy.safetensors, in a folder that exists.")
        try:
            json.dumps(self.info)
        except (TypeError, ValueError) as error:
            raise SettingError(f"Cannot save the policy's info: {error}. Keep to Python's numbers and text.") from None
        write_policy(file, Saved(self._spec, self._model.weights, self._model.statistics, self.info))

    def __getstate__(self) -> dict[str, Any]:
        model = self._model
        kept = {"info": self.info, "_rng": self._rng, "_state": self._state, "_team_states": self._team_states}
        return {
            "made": (self._spec, model.bind_keras),
            "numbers": (model.parameters, model.statistics),
        } | kept

    def __setstate__(self, state: dict[str, Any]) -> None:
        Policy.__init__(self, *state.pop("made"))
        self._model.parameters[:], self._model.statistics = state.pop("numbers")
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"<Policy of {self._spec.agent} with {len(self._model.parameters):,} parameters>"

    def _act_for_one(self, obs: Any, mask: Any, deterministic: bool) -> Any:
        inputs, masks = self._encode([obs], None if mask is None else [mask])
        outputs, self._state = self._run(inputs, self._state)
        return self._codec.decode(self._choose(outputs, masks, deterministic))[0]

    def _act_for_team(self, obs: Any, mask: Any, deterministic: bool) -> dict[Any, Any]:
        rows, row_masks = self._roster.rows(obs, mask)
        if not rows:
            self._team_states = {}
            return {}
        inputs, masks = self._encode(rows, row_masks)
        outputs, after = self._run(inputs, self._states_of(obs))
        self._team_states = {} if after is None else dict(zip(obs, after))
        return dict(zip(obs, self._codec.decode(self._choose(outputs, masks, deterministic))))

    def _states_of(self, agents: Any) -> np.ndarray | None:
        state = self._model.initial_state(len(agents))
        for row, agent in zip(() if state is None else state, agents):
            row[:] = self._team_states.get(agent, 0)
        return state

    def _reports(self, obs: Any, mask: Any) -> tuple[list[Arrays], np.ndarray | None]:
        """The outputs for one observation, or for each of a team's; and the legal actions."""
        rows, row_masks = self._roster.rows(obs, mask) if self._roster else ([obs], None if mask is None else [mask])
        if not rows:
            return [], None
        inputs, masks = self._encode(rows, row_masks)
        outputs, _ = self._run_all(inputs, self._states_of(obs) if self._roster else self._state)
        report = self._head.report(self._codec, outputs, masks).items()
        return [{k: x[row, 0] if k == "value" else x[row] for k, x in report} for row in range(len(rows))], masks

    def _encode(self, observations: Any, masks: Any) -> tuple[Arrays, np.ndarray | None]:
        try:
            inputs = self._encoder(observations)
            if masks is None and self._mask_entry:
                masks = self._mask_entry.read_batch(observations)
            return inputs, self._codec.masks(masks)
        except SpaceError as error:
            team = " for each agent, in a dict" if self._roster else ""
            raise SpaceError(f"The {error}. Pass it as make_env() gives it{team}, and a batch to act_batch.") from None

    def _choose(self, outputs: Arrays, masks: np.ndarray | None, deterministic: bool) -> np.ndarray:
        if deterministic:
            return self._head.best(self._codec, outputs, masks)
        return self._head.sample(self._codec, outputs, masks, self._rng)
