"""The one collection loop, which training, evaluation, `play` and `record` all use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.batch import Ends, EnvBatch, Infos, Step
from rlkit.envs.goals import GoalTap
from rlkit.errors import EnvError, SpaceError
from rlkit.experience.episodes import EpisodeCounter, Episodes, to_numbers
from rlkit.experience.hindsight.steps import to_record
from rlkit.experience.rollout import EXTRAS, NEXT, OBS, Record, Rollout, absent_value, by_key
from rlkit.policy.exploration import Actor, Exploration
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import NestedActions
from rlkit.spaces.left_out import ConstantTexts
from rlkit.spaces.observations import Arrays
from rlkit.spaces.sets import MOST_ROWS, same_rows


class Collector:
    """A collector steps a batch of environments with a policy, and records what happens.

    Args:
        envs: The N environments. They start their next episodes by themselves.
        model: The policy's model. Its weights may change between calls of `collect`.
        exploration: How actions are chosen.
        seed: The seed of the exploration.
        worker: The number that its rollouts carry.
        step_info: The entries of each step's `info` that go into the record, as `extras/info/KEY`.
        episode_info: The numbers to keep from the info of each episode's last step, besides `is_success`.
        tapped_info: If given, a `GoalTap` notes each step with these entries of its `info`, as `goals/NAME`.
        for_training: Whether the rollouts are learnt from, so that a text which the policy does not read must not vary.
    """

    def __init__(
        self,
        envs: EnvBatch,
        model: ActingModel,
        exploration: Exploration,
        seed: int,
        *,
        worker: int = 0,
        step_info: Sequence[str] = (),
        episode_info: Sequence[str] = (),
        tapped_info: Sequence[str] | None = None,
        for_training: bool = False,
    ) -> None:
        self.envs, self.action_encoder = envs, model.action_encoder
        self._exploration, self._step_info, self._encoder = exploration, step_info, model.encoder
        if envs.gives_global_state or (for_training and model.spec.reading.critic_keys):
            self._encoder = model.spec.encoder(for_critic=True)
        self._picking, self._limited_sets = model.picking, model.encoder.sets if for_training else []
        self._decode = self.action_encoder.decode
        if isinstance(self.action_encoder, NestedActions) and envs.takes_nested_arrays:
            self._decode = self.action_encoder.decode_batch
        self._texts = ConstantTexts(model.encoder) if for_training and model.encoder.left_out else None
        self._actor = Actor(model, envs.num_envs, seed)
        self._recorder = Recorder(envs.num_envs, worker)
        self._counter = EpisodeCounter(envs.num_envs, episode_info)
        self._taps = [] if tapped_info is None else [GoalTap(env, tapped_info) for env in envs.envs]
        self.is_mid_rollout = False  # it stays true if an environment raises, and the state is then not worth saving
        self._inputs: Arrays = {}  # what the policy acts on next
        self._seen: Record = {}  # the same, as a part of the record

    def collect(self, length: int, step: int) -> tuple[Rollout, Episodes]:
        """Returns a rollout, and the episodes that ended in it.

        Args:
            length: The number of steps to take in each environment.
            step: The run's global step before the first of them.
        """
        self.is_mid_rollout = True
        if not self._seen:
            self._start(self.envs.reset())
        actor, counter, ended = self._actor, self._counter, []
        for _ in range(length):
            action = self._exploration.choose(actor, self._inputs, self._seen.get("mask"), step)
            result = self.envs.step(self._decode(action))
            ends = result.ends
            step += self.envs.num_envs if ends is None else int(np.count_nonzero(ends.valid))
            try:
                outcome = self.outcome(action, result)
                self._recorder.add(self._seen, outcome)
                counter.returns += outcome["reward"]
                counter.lengths += 1
                if ends is not None:
                    self._record_ends(ends)
                    ended.append(counter.end(ends, result.infos, step))
                    actor.reset(ends.is_last)
                self._inputs, self._seen = self.observe(result.observations, result.masks, actor.state)
            except SpaceError as error:
                raise self._broken("step", step, error) from None
        self.is_mid_rollout = False
        rollout = self._recorder.take(self._seen)
        rollout.skips_steps = self.envs.skips_steps
        return rollout, Episodes.join(ended)

    def observe(
        self, observations: Any, masks: Any, state: np.ndarray | None, must_act: bool = True
    ) -> tuple[Arrays, Record]:
        """Returns the policy's inputs, and the keys of the record that describe the moment before or after a step.

        Only an episode's final observation, on which nobody `must_act`, may have no legal action.
        """
        inputs = self._encoder(observations)
        if self._texts:
            self._texts.check(observations)
        for name in self._limited_sets:
            if (rows := inputs[name].shape[1]) > MOST_ROWS:
                raise SpaceError(
                    f"observation has a set of {rows:,} rows. Show only the {MOST_ROWS:,} that matter most"
                )
        legal = self.action_encoder.masks(masks, must_act)
        if self._picking:
            inputs, legal = self._picking(inputs, legal, must_act)
        return inputs, moment(inputs, legal, state)

    def outcome(self, action: np.ndarray, result: Step) -> Record:
        """Returns the keys of the record that describe a step itself, given its encoded `action`."""
        outcome = {"action": action, "reward": to_rewards(result.rewards)}
        if self._exploration.recorded:
            outcome |= {EXTRAS + name: array for name, array in self._actor.outputs.items()}
        if self._step_info:
            valid = np.ones(len(action), bool) if result.ends is None else result.ends.valid
            outcome |= read_info(result.infos, self._step_info, valid)
        if self._taps:
            outcome |= to_record([note for tap in self._taps for note in tap.notes])
        return outcome

    def get_state(self) -> dict[str, Any]:
        return {
            "envs": self.envs.get_state(),
            "actor": self._actor.get_state(),
            "inputs": self._inputs,
            "scores": self._counter.returns,
            "lengths": self._counter.lengths,
        }

    def set_state(self, state: dict[str, Any]) -> bool:
        """Rebuilds the episodes that were under way. If that fails, it returns False, and the collector is unusable."""
        result = self.envs.rebuild(state["envs"])
        if result is None:
            return False
        self._actor.set_state(state["actor"])
        self._start(result)
        self._counter.returns, self._counter.lengths = state["scores"], np.array(state["lengths"])
        self._recorder.starting = self._counter.lengths == 0
        return all(np.array_equal(array, state["inputs"][name]) for name, array in self._inputs.items())

    def _start(self, result: Step) -> None:
        try:
            self._inputs, self._seen = self.observe(result.observations, result.masks, self._actor.state)
        except SpaceError as error:
            raise self._broken("reset", 0, error) from None

    def _record_ends(self, ends: Ends) -> None:
        final: Record = {}
        (rows,) = (ends.is_last & ends.valid).nonzero()
        if len(rows):
            state = None if self._actor.state is None else self._actor.state[rows]
            _, final = self.observe(ends.final_observations, ends.final_masks, state, must_act=False)
        self._recorder.end(ends.is_last, ends.is_terminal, ends.valid, final)

    def _broken(self, method: str, step: int, error: SpaceError) -> EnvError:
        return EnvError(f"{self.envs.name}: in {method}() at step {step}, the {error}. Fix the environment.")


class Recorder:
    """A recorder gathers single steps of N environments into rollouts. A user's own loop has one too.

    Attributes:
        starting: Whether each environment [N] starts an episode with the first step of the rollout under way.
    """

    def __init__(self, num_envs: int, worker: int) -> None:
        self.starting = np.ones(num_envs, bool)
        self._worker = worker
        self._moments: list[Record] = []
        self._outcomes: list[Record] = []
        self._ends: list[tuple[int, np.ndarray, np.ndarray, np.ndarray, Record]] = []

    def __len__(self) -> int:
        return len(self._outcomes)

    def add(self, before: Record, outcome: Record) -> None:
        """Adds a step. Each key of `before` gets a twin under `next/`, from the following step or from `end`."""
        self._moments.append(before)
        self._outcomes.append(outcome)

    def end(self, is_last: np.ndarray, is_terminal: np.ndarray, valid: np.ndarray, final: Record) -> None:
        """Sets the flags [N] of the last step. `final` has the last moment of each row that is last and valid."""
        self._ends.append((len(self) - 1, is_last, is_terminal, valid, final))

    def take(self, following: Record) -> Rollout:
        """Returns the steps so far as a rollout. `following` is the moment after the last of them."""
        record = {key: np.array(arrays) for key, arrays in by_key(self._outcomes).items()}
        record["reward"] = record["reward"].astype(np.float32)
        moments = {key: np.array(arrays) for key, arrays in by_key([*self._moments, following]).items()}
        finals = {}
        if parts := [final for *_, final in self._ends if final]:
            for key, array in moments.items():
                finals[key], moments[key] = same_rows([_joined(parts, key, array.shape[2:]), array])
        for key, array in moments.items():
            record[key], record[NEXT + key] = array[:-1], array[1:].copy() if self._ends else array[1:]
        shape = record["reward"].shape
        is_last, is_terminal, valid = np.zeros(shape, bool), np.zeros(shape, bool), np.ones(shape, bool)
        for time, *flags, _ in self._ends:
            is_last[time], is_terminal[time], valid[time] = flags
        ended = (is_last & valid).nonzero() if finals else ()
        for key, array in finals.items():
            record[NEXT + key][ended] = array
        is_first = np.concatenate([self.starting[None], is_last[:-1]])
        record |= {"is_first": is_first, "is_last": is_last, "is_terminal": is_terminal, "valid": valid}
        self.starting, self._moments, self._outcomes, self._ends = is_last[-1].copy(), [], [], []
        return Rollout(record, {key: array[-1] for key, array in moments.items()}, self._worker)


def _joined(finals: Sequence[Record], key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Returns one key's rows of several records, each of which has rows of its own number, and may lack that key."""

    def absent(final: Record) -> np.ndarray:
        return np.full((len(next(iter(final.values()))), *shape), absent_value(key))

    return np.concatenate(same_rows([final[key] if key in final else absent(final) for final in finals]))


def moment(inputs: Arrays, masks: np.ndarray | None, state: np.ndarray | None) -> Record:
    """Returns the keys of the record for what the policy sees before or after a step."""
    record = {OBS + name: array for name, array in inputs.items()}
    if masks is not None:
        record["mask"] = masks
    if state is not None:
        record["state"] = state
    return record


def to_rewards(rewards: Any) -> np.ndarray:
    """Returns one finite float64 for each of N rewards, which are numbers or arrays of length 1."""
    try:
        array = to_numbers(rewards)
    except SpaceError as error:
        raise SpaceError(f"reward {error}") from None
    # A sum of squares is the quickest test, and only its overflow needs a second look.
    if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
        raise SpaceError(f"reward must be finite, but is {rewards[int(np.argmin(np.isfinite(array)))]}")
    return array


def read_info(infos: Infos, keys: Sequence[str], valid: np.ndarray) -> Record:
    """Returns `extras/info/KEY` [N, ...] for each key. A `valid` row must have them, and any other gets 0."""
    rows, record = np.flatnonzero(valid), {}
    for key in keys if len(rows) else ():
        present, values = infos.read(key, rows)
        if not present.all():
            raise SpaceError(f"info must have the key {key!r}, which the agent learns from, but lacks it")
        try:
            given = np.array(values if isinstance(values, np.ndarray) and values.dtype != object else [*values])
            numbers = given.astype(np.float32)
        except (TypeError, ValueError):
            given = numbers = np.array(np.nan)
        if not np.isfinite(numbers).all():
            raise SpaceError(f"info[{key!r}] must be finite numbers of one shape, but is {values[0]!r:.80}")
        if given.dtype.kind in "iu" and (rounded := given[numbers != given]).size:
            raise SpaceError(
                f"info[{key!r}] is recorded as float32, which would round {rounded[0]}. "
                "Give a smaller integer, or a float if rounding does no harm"
            )
        record[f"{EXTRAS}info/{key}"] = column = np.zeros((len(valid), *numbers.shape[1:]), np.float32)
        column[rows] = numbers
    return record
