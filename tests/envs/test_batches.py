"""What a step of a batch reports: its ends, infos and masks."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlkit.envs.infos import ArrayInfos
from rlkit.envs.probes import Counting
from rlkit.envs.source import EnvSource, Wrapping
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.observations import Encoder
from rlkit.spaces.settings import Reading

MODES = ["NextStep", "SameStep", "Disabled"]
ROWS = np.arange(3)


class Telling(gym.Env):
    """Its episodes last `length` steps, and terminate if that is even. Each info has the time and a mask."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Dict(
        time=spaces.Box(0, 9, (1,)), more=spaces.Tuple([spaces.Discrete(2), spaces.Text(3)])
    )
    action_space = spaces.Discrete(2)

    def __init__(self, length=2, render_mode=None):
        self.length, self.seeds = length, []

    def observe(self):
        return {"time": np.float32([self.time]), "more": (0, "abc")}

    def info(self):
        return {"time": self.time, "action_mask": np.int8([1, self.time % 2])}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.seeds.append(seed)
        return self.observe(), self.info()

    def step(self, action):
        self.time += 1
        last = self.time == self.length
        info = self.info() | ({"outcome": {"length": self.length}} if last else {})
        return self.observe(), 1.0, last and self.length % 2 == 0, last, info


def telling_batch(mode, as_list=False):
    """Three rows, with episodes of 2, 3 and 2 steps."""
    makers = [lambda length=length: Telling(length) for length in (2, 3, 2)]
    if mode == "plain":
        return EnvSource(lambda: makers.pop(0)()).make_batch(3, 0)
    envs = gym.vector.SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
    return EnvSource(gym.wrappers.vector.DictInfoToList(envs) if as_list else envs).make_batch(3, 0)


def read(step, key, rows=ROWS):
    found, values = step.infos.read(key, np.array(rows, int))
    return found.tolist(), list(values)


@pytest.mark.parametrize(
    ("mode", "as_list"), [("plain", True), *((mode, as_list) for mode in MODES for as_list in (False, True))]
)
def test_ends_and_infos_are_those_of_the_last_step(mode, as_list):
    batch = telling_batch(mode, as_list)
    encoder = Encoder(describe(batch.observation_space), Reading(obs_keys=["time"]))
    actions = action_encoder_for(describe(batch.action_space))
    assert batch.reset().ends is None
    step = batch.step([0, 0, 0])
    assert step.ends is None
    assert read(step, "time") == ([True] * 3, [1, 1, 1]) and read(step, "outcome") == ([False] * 3, [])

    step = batch.step([0, 0, 0])
    first = step.ends
    assert [flags.tolist() for flags in first[:3]] == [[True, False, True], [True, False, True], [True] * 3]
    assert read(step, "time") == ([True] * 3, [2, 2, 2])
    assert read(step, "outcome", [1, 2]) == ([False, True], [{"length": 2}])
    assert read(step, "time", []) == ([], [])
    assert encoder(step.observations)["vector"].ravel().tolist() == ([2, 2, 2] if mode == "NextStep" else [0, 2, 0])

    step = batch.step([0, 0, 0])
    resets = mode == "NextStep"
    assert step.ends.is_last.tolist() == [resets, True, resets]
    assert step.ends.is_terminal.tolist() == [resets, False, resets]
    assert step.ends.valid.tolist() == [not resets, True, not resets]
    assert read(step, "time", [1, 0]) == ([True, True], [3, 0 if resets else 1])
    assert encoder(step.ends.final_observations)["vector"].tolist() == [[3]]
    assert actions.masks(step.ends.final_masks).tolist() == [[True, True]]
    assert actions.masks(step.masks)[:, 1].tolist() == [not resets, resets, not resets]
    assert step.ends.team_episodes is None

    # Later steps have not written into the earlier ends.
    assert first.is_last.tolist() == [True, False, True]
    assert encoder(first.final_observations)["vector"].tolist() == [[2], [2]]
    assert actions.masks(first.final_masks).tolist() == [[True, False]] * 2


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_environments_arrays_are_not_split(mode):
    batch = telling_batch(mode)
    for step in [batch.reset(), *(batch.step([0, 0, 0]) for _ in range(4))]:
        assert step.observations["time"].shape == (3, 1) and step.masks.shape == (3, 2)
        assert isinstance(step.infos.read("time", ROWS)[1], np.ndarray)


def test_a_row_without_a_mask_leaves_every_bit_free():
    class Bits(Telling):
        action_space = spaces.MultiBinary(2)

        def info(self):
            return {"action_mask": np.int8([0, 1])} if self.length == 2 else {}

    batch = EnvSource(gym.vector.SyncVectorEnv([Bits, lambda: Bits(3)])).make_batch(2, 0)
    legal = action_encoder_for(describe(batch.action_space)).masks(batch.reset().masks)
    assert legal.tolist() == [[True, False, False, True], [True] * 4]


def test_restarted_rows_are_never_read_from_the_reset():
    infos = ArrayInfos({"cost": np.array([1.0, 2.0, 3.0])}, restarted=np.array([False, True, False]))
    found, values = infos.read("cost", ROWS)
    assert (found.tolist(), values.tolist()) == ([True, False, True], [1, 3])


def test_a_teams_rows_have_their_agents_infos_and_ends():
    pytest.importorskip("pettingzoo")
    batch = EnvSource("rlkit.envs.team_probes:Shifts").make_batch(2, 0)
    steps = [batch.reset()]
    for _ in range(6):
        steps.append(batch.step([np.argmax(mask) for mask in steps[-1].masks]))
    assert read(steps[1], "time", range(6)) == ([True, True, False] * 2, [1] * 4)
    assert [flags.tolist() for flags in steps[1].ends[:3]] == [[0, 0, 1] * 2, [0, 0, 1] * 2, [1, 1, 0] * 2]
    assert steps[1].ends.final_observations == steps[1].ends.team_episodes == []
    last = steps[6]
    assert read(last, "time", range(6)) == ([True, True, False] * 2, [6] * 4)
    assert [flags.tolist() for flags in last.ends[:3]] == [[1, 1, 1] * 2, [1, 0, 1] * 2, [1, 1, 0] * 2]
    assert [observation[1:].tolist() for observation in last.ends.final_observations] == [[0, 6], [1, 6]] * 2
    assert [episode[:3] for episode in last.ends.team_episodes] == [(0, 25 / 3, 6), (1, 25 / 3, 6)]


def test_atari_games_show_their_previous_action_until_they_end():
    pytest.importorskip("ale_py")
    source = EnvSource("ALE/Pong-v5", Wrapping(previous_action_reward=True, max_episode_steps=2))
    with closing(source.make_batch(2, 0)) as batch:
        assert not batch.reset().observations["previous_action"].any()
        step = batch.step([1, 4])
        assert step.observations["previous_action"].argmax(1).tolist() == [1, 4]
        assert read(step, "lives", [0, 1]) == ([False, False], [])
        step = batch.step([2, 3])
    assert not step.observations["previous_action"].any()
    final = step.ends.final_observations
    assert final["previous_action"].argmax(1).tolist() == [2, 3]
    assert final["observation"].shape == (2, 4, 42, 42) and final["previous_reward"].shape == (2, 1)


def test_a_shown_batch_reports_every_frame_and_counts_its_seeds_up():
    frames = []
    source = EnvSource(Telling, Wrapping(kwargs={"length": 9}, seeding="never")).capped(2)
    batch = source.make_shown_batch("rgb_array", 7, lambda env: frames.append(env.unwrapped.time))
    batch.reset()
    assert [batch.step([0]).ends is not None for _ in range(4)] == [False, True] * 2
    assert frames == [0, 1, 2, 0, 1, 2, 0] and batch.envs[0].unwrapped.seeds == [7, 8, 9]


@pytest.mark.parametrize(
    ("needs", "env", "shape"),
    [("pettingzoo", "rlkit.envs.team_probes:Shifts", (48, 48, 3)), ("ale_py", "ALE/Pong-v5", (210, 160, 3))],
)
def test_teams_and_atari_games_can_be_shown(needs, env, shape):
    pytest.importorskip(needs)
    frames = []
    with closing(
        EnvSource(env).capped(1).make_shown_batch("rgb_array", 0, lambda e: frames.append(e.render()))
    ) as batch:
        batch.reset()
        assert batch.step([2] * batch.num_envs).ends.is_last.all()
    assert [frame.shape for frame in frames] == [shape] * 3


def test_a_missing_render_mode_is_refused():
    with pytest.raises(EnvError, match=r"Counting cannot be shown\. Give it the render mode human"):
        EnvSource(lambda render_mode: Counting()).make_shown_batch("human", 0, print)
