import copy

import numpy as np
import pytest
from gymnasium import spaces

from rlkit.envs.spaces import describe
from rlkit.experience.collector import Recorder
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, RewardSettings


def observing(encoder, span=None):
    settings = ObservationSettings(normalize_obs=True, obs_span=span)
    return Normalizer(ObservationNormalizer(encoder, settings), RewardNormalizer(RewardSettings()))


def feed(normalizer, recorder, name, rows, reward=0, end=None):
    """Measures and merges a rollout of rows [T + 1, N, ...]. Its `end` is "truncated", or a step spent on a "reset"."""
    for row in rows[:-1]:
        recorder.add({f"obs/{name}": row}, {"action": np.zeros((len(row), 1)), "reward": np.full(len(row), reward)})
    if end:
        recorder.end(np.array([True]), np.array([end == "reset"]), np.array([end != "reset"]), {})
    normalizer.merge(normalizer.measure(recorder.take({f"obs/{name}": rows[-1]})))


def test_vectors_get_numpys_mean_and_deviation_and_one_hot_codes_stay():
    encoder = Encoder(describe(spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)])))
    rows = np.random.default_rng(0).normal([1000, 0, 1, 1], [0.1, 50, 1, 1], (41, 3, 4)).astype(np.float32)
    normalizer, recorder = observing(encoder), Recorder(3, 0)
    for start, stop in [(0, 1), (1, 8), (8, 40)]:
        state, normalizer = copy.deepcopy(normalizer.get_state()), observing(encoder)
        normalizer.set_state(state)
        feed(normalizer, recorder, "vector", rows[start : stop + 1])
    seen, statistics = rows[:40, :, :2].reshape(-1, 2).astype(np.float64), normalizer.observations.statistics()
    np.testing.assert_allclose(statistics["vector/shift"], [*seen.mean(0), 0, 0], rtol=1e-6)
    np.testing.assert_allclose(statistics["vector/scale"], [*(1 / seen.std(0)), 1, 1], rtol=1e-5)


def test_each_pixel_is_centred():
    normalizer = observing(Encoder(describe(spaces.Box(0, 255, (2, 6, 6), np.uint8))))
    rows = np.random.default_rng(0).integers(256, size=(5, 3, 2, 6, 6), dtype=np.uint8)
    for start in range(4):
        feed(normalizer, Recorder(3, 0), "image", rows[start : start + 2])
    np.testing.assert_allclose(
        normalizer.observations.statistics()["image/shift"], rows[:4].mean((0, 1)).transpose(1, 2, 0), 1e-5
    )


def test_rewards_are_divided_by_the_deviation_of_the_discounted_return():
    observations = ObservationNormalizer(Encoder(describe(spaces.Box(0, 1))), ObservationSettings())
    normalizer = Normalizer(observations, RewardNormalizer(RewardSettings(gamma=0.5, normalize_reward=True)))
    recorder = Recorder(1, 0)
    feed(normalizer, recorder, "vector", np.zeros((3, 1, 1)), 8)
    feed(normalizer, recorder, "vector", np.zeros((2, 1, 1)), 8, "truncated")
    feed(normalizer, recorder, "vector", np.zeros((2, 1, 1)), 0, "reset")
    feed(normalizer, recorder, "vector", np.zeros((3, 1, 1)), 8)
    assert normalizer.scale(np.array([1.0, 1e6])) == pytest.approx([1 / np.std([8, 12, 14, 8, 12]), 10])


def test_the_default_span_keeps_a_sparse_input_from_being_magnified_in_any_unit():
    encoder, rows = Encoder(describe(spaces.Box(-np.inf, np.inf, (3,)))), np.zeros((101, 1, 3), "f")
    rows[::2, 0, 0], rows[7, 0, 1:] = 2, [3, 3e-6]
    feed(normalizer := observing(encoder, ObservationSettings.obs_span), Recorder(1, 0), "vector", rows)
    assert normalizer.observations.statistics()["vector/scale"] == pytest.approx([1, 2, 2e6])


def test_an_invalid_step_enters_no_statistics():
    normalizer, recorder = observing(Encoder(describe(spaces.Box(-np.inf, np.inf, (1,))))), Recorder(1, 0)
    feed(normalizer, recorder, "vector", np.full((2, 1, 1), 99.0), end="reset")
    feed(normalizer, recorder, "vector", np.reshape([1.0, 3, 99, 99], (4, 1, 1)), end="reset")
    assert normalizer.observations.statistics() == {"vector/shift": 2, "vector/scale": 1}
