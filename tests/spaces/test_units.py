"""Under normalize_obs, what a network reads is of about unit scale, whatever the observation's unit and offset."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.envs.probes import Counting
from rlkit.envs.spaces import describe
from rlkit.experience.collector import Recorder, moment
from rlkit.networks.description import Network
from rlkit.networks.keras_backend import prepare
from rlkit.networks.numpy_backend import NumpyNetwork
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, Reading, RewardSettings
from rlkit.training.resolving import resolve


def read(space, seen, then=None, layout="auto"):
    """What a network reads of `then`, after two rollouts of the observations `seen`."""
    encoder = Encoder(describe(space), Reading(image_layout=layout))
    observations = ObservationNormalizer(encoder, ObservationSettings(normalize_obs=True))
    normalizer = Normalizer(observations, RewardNormalizer(RewardSettings()))
    for half in np.split(seen, 2):
        recorder = Recorder(1, 0)
        for observation in half:
            recorder.add(moment(encoder([observation]), None, None), {"reward": np.zeros(1)})
        normalizer.merge(normalizer.measure(recorder.take(moment(encoder([half[0]]), None, None))))
    model = NumpyNetwork(Network(encoder.shapes, [], {name: name for name in encoder.inputs}), encoder.inputs, None)
    model.statistics, inputs = observations.statistics(), encoder(list(seen if then is None else then))
    (found,) = model.runner(encoder.inputs)(inputs, None)[0].values()
    np.testing.assert_allclose(*prepare(encoder.inputs, inputs, model.statistics).values(), found, atol=1e-5)
    return found


SHAPES = [((3,), "auto"), ((6, 5), "auto"), ((5, 7, 2), "auto"), ((3, 4), "stacked"), ((3, 6, 5), "stacked")]


@settings(max_examples=60)
@given(st.sampled_from(SHAPES), st.sampled_from(["f4", "f8"]), st.booleans(), st.integers(-20, 20), st.integers(0, 99))
def test_what_is_read_does_not_depend_on_unit_or_offset(shaped, dtype, bounded, power, seed):
    (shape, layout), rng = shaped, np.random.default_rng(seed)
    plain = rng.uniform(-1, 1, (40, *shape))
    plain[..., 0] = 0.5  # a column that never varies
    columns = () if bounded else shape[-1:]  # without bounds, each column has a unit of its own
    unit = 10.0 ** (power + rng.integers(-4, 5, columns))
    offset = unit * rng.uniform(-100, 100, columns)

    def space(unit, offset):
        low, high = (offset - unit, offset + unit) if bounded else (-np.inf, np.inf)
        return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)

    expected = read(space(1, 0), plain, layout=layout)
    np.testing.assert_allclose(read(space(unit, offset), plain * unit + offset, layout=layout), expected, atol=1e-3)
    assert 0.7 < expected.std() <= 1.001


@pytest.mark.parametrize(
    ("space", "most"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), 5),  # codes in a space that is declared as pixels
        (spaces.Box(0, 1, (8, 8, 2), bool), 1),
        (spaces.Box(0, 65535, (2, 8, 8), np.uint16), 4000),
        (spaces.Box(-128, 127, (6, 6, 1), np.int8), 2),
    ],
)
def test_codes_grids_and_pixels_arrive_at_unit_scale(space, most):
    found = read(space, np.random.default_rng(0).integers(most + 1, size=(200, *space.shape)).astype(space.dtype))
    assert found.ndim == 4 and found.std() == pytest.approx(1, abs=0.02) and abs(found.mean()) < 1e-3


def test_a_rare_change_is_not_magnified_beyond_the_range_and_an_outlier_is_clipped():
    frames = np.zeros((100, 1, 16, 16), np.uint8)
    frames[7, 0, 3, 3] = 200
    assert read(spaces.Box(0, 255, (1, 16, 16), np.uint8), frames).max() == pytest.approx(6, abs=0.1)
    table = np.random.default_rng(0).normal(size=(20, 2, 6, 6))
    assert read(spaces.Box(-np.inf, np.inf, (2, 6, 6)), table, table[:1] + 1e9).max() == 10


class Boards(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = spaces.Box(0, 1, shape)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, "f"), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


@pytest.mark.parametrize(
    ("shape", "frames", "expected"),
    [([8, 8], 8, {"image": (8, 8, 8)}), ([6, 7], 6, {"image": (6, 7, 6)}), ([16], 16, {"vector": (256,)}),
     ([4, 9], 9, {"vector": (324,)}), ([5, 5, 2], 3, {"image": (5, 5, 6)})],
)  # fmt: skip
def test_the_axis_that_rlkit_stacked_is_never_taken_for_a_side(shape, frames, expected):
    setup = resolve("dqn", Boards, {"env_kwargs": {"shape": shape}, "frame_stack": frames}, {})
    encoder = Encoder(describe(setup.spaces[0]), Reading(image_layout=setup.agent.image_layout))
    assert encoder.shapes == expected
    numbered = np.arange(frames).reshape(-1, *[1] * len(shape)) * np.ones(setup.spaces[0].shape)
    for image in [x[0] for x in encoder([numbered]).values() if x.ndim == 4]:
        assert image[:, 0, 0].tolist() == sorted(image[:, -1, -1]) and image[-1].min() == frames - 1


def test_a_truncation_is_valued_with_the_statistics_that_acted():
    batches, env = [], Counting()
    settings = {"lr": 0, "rollout_length": 3, "eager": True, "metrics": {"x": lambda b, _: batches.append(b) or 0.0}}
    agent = rlkit.agents.A3C(env.observation_space, env.action_space, **settings)
    acted = agent.policy
    for obs, after, truncated in [([5, 0], [5, 1], False), ([5, 1], [5, 2], False), ([5, 2], [5, 3], True)]:
        agent.observe(obs, 0, 1, after, False, truncated)
    agent.update()
    assert float(batches[0].final_value[2, 0]) == pytest.approx(acted.outputs([5, 3])["value"])
    assert agent.policy.outputs([5, 3])["value"] != pytest.approx(acted.outputs([5, 3])["value"])
