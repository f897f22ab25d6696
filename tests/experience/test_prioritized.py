import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rlkit.experience.collector import Recorder
from rlkit.experience.prioritized import PrioritizedBuffer, SumTree


@given(st.lists(st.integers(0, 4), min_size=1, max_size=600).filter(any))
def test_the_tree_finds_what_a_running_sum_does(priorities):
    tree = SumTree(len(priorities))
    tree.set(np.arange(len(priorities)), 9.0)
    tree.set(np.arange(len(priorities)), priorities)
    middles = (np.arange(sum(priorities)) + 0.5) / sum(priorities)
    assert tree.find(middles).tolist() == np.repeat(np.arange(len(priorities)), priorities).tolist()
    assert tree.find(np.array([0.0, 1.0])).tolist() == np.flatnonzero(priorities)[[0, -1]].tolist()


def filled(count, replay=None):
    replay = replay or PrioritizedBuffer(4, {}, 1, alpha=0.5)
    recorder, seen = Recorder(1, 0), {"obs/vector": np.zeros((1, 1), "f")}
    for _ in range(count):
        recorder.add(seen, {"action": np.zeros((1, 1)), "reward": np.zeros(1)})
    replay.add(recorder.take(seen))
    return replay


def shares(replay):
    numbers, counts = np.unique(replay.draw(np.random.default_rng(0), 40_000), return_counts=True)
    return dict(zip(numbers.tolist(), counts / 40_000))


def test_draws_and_weights_follow_the_errors_around_the_ring():
    replay = filled(6)
    assert shares(replay) == approx(dict.fromkeys([2, 3, 4, 5], 0.25), abs=0.01)
    replay.reprioritize(np.array([1, 2, 3, 4, 5]), np.array([1e6, 9, -16, 4, np.nan]))
    assert shares(replay) == approx({2: 0.3, 3: 0.4, 4: 0.2, 5: 0.1}, abs=0.01)
    weights = replay.weights(np.array([[3, 5], [3, 4]]), beta=0.5)
    assert weights == approx(np.array([[0.5, 1], [0.5**0.5, 1]]), abs=1e-5)
    filled(1, replay)  # the new one has the largest priority so far
    assert shares(replay) == approx({3: 4 / 11, 4: 2 / 11, 5: 1 / 11, 6: 4 / 11}, abs=0.01)


def test_a_transition_without_error_keeps_a_chance():
    replay = filled(1)
    replay.reprioritize(np.array([0]), np.array([0.0]))
    assert shares(replay) == {0: 1} and replay.weights(np.array([0]), 1).tolist() == [1]


def test_priorities_stay_with_their_transitions_when_others_are_dropped():
    replay = filled(6)
    replay.reprioritize(np.array([2, 3, 4, 5]), np.array([9, 16, 4, 1]))
    replay.drop(np.array([3]))
    assert shares(replay) == approx({0: 3 / 6, 1: 2 / 6, 2: 1 / 6}, abs=0.01)
    assert replay.chains(np.array([0, 1]), 1, 1).tolist() == [[-1, 0, -1], [-1, 1, 2]]
