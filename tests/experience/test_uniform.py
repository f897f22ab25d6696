import copy

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rlkit.errors import SettingError
from rlkit.experience import memory
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import Recorder
from rlkit.spaces.observations import Input

GAMMA = 0.5
ACTION = Input((1,), "int32")


def make_replay(stack, capacity=17):
    return ReplayBuffer(
        capacity, {"image": Input((stack, 1, 1), "int32"), "vector": Input((1,), "float32")}, ACTION, stack
    )


class Player:
    """Plays episodes of 1 to 6 numbered frames, and appends each transition to a naive list too."""

    def __init__(self, source, envs, stack, rng, naive):
        self.recorder, self.stack, self.rng, self.naive = Recorder(source), stack, rng, naive
        self.games = [self.start() for _ in range(envs)]

    def start(self):
        return {"frames": [self.frame()] * self.stack, "left": self.rng.integers(1, 7), "last": {}}

    def frame(self):
        return int(self.rng.integers(2**20))

    def seen(self, games):
        frames = np.array([game["frames"] for game in games])
        inputs = {"image": frames[..., None, None], "vector": frames[:, -1:].astype(np.float32)}
        return inputs, frames[:, -1:] % [2, 3] == 0

    def play(self, length):
        for _ in range(length):
            actions, rewards = self.rng.integers(9, size=(2, len(self.games)))
            self.recorder.add(*self.seen(self.games), actions[:, None], rewards, {})
            for env, game in enumerate(self.games):
                before, game["frames"] = game["frames"], [*game["frames"][1:], self.frame()]
                game["left"] -= 1
                kind = self.rng.choice([None, None, "life"] if game["left"] else ["terminated", "truncated"])
                row = {"before": before, "after": game["frames"], "action": actions[env], "reward": rewards[env]}
                row["goes_on"] = kind in (None, "truncated")
                game["last"]["next"] = game["last"] = row
                self.naive.append(row)
                if kind == "life":
                    self.recorder.end(env, kind)
                elif kind:
                    self.recorder.end(env, kind, *self.seen([game]))
                    self.games[env] = self.start()
        return self.recorder.take(*self.seen(self.games))


def assert_same(replay, naive, n_step):
    assert replay.live == range(max(len(naive) - 17, 0), len(naive))
    batch = replay.gather(np.array(replay.live), n_step, GAMMA)
    for index, first in enumerate(naive[-17:]):
        rows = [first]
        while len(rows) < n_step and rows[-1]["goes_on"] and "next" in rows[-1]:
            rows.append(rows[-1]["next"])
        after = rows[-1]["after"]
        assert {name: np.ravel(array[index]).tolist() for name, array in batch.items()} == {
            "image": first["before"],
            "vector": first["before"][-1:],
            "action": [first["action"]],
            "reward": [sum(row["reward"] * GAMMA**k for k, row in enumerate(rows))],
            "discount": [GAMMA ** len(rows) * rows[-1]["goes_on"]],
            "mask": [first["before"][-1] % 2 == 0, first["before"][-1] % 3 == 0],
            "next/image": after,
            "next/vector": after[-1:],
            "next/mask": [after[-1] % 2 == 0, after[-1] % 3 == 0],
        }


def restored(replay, stack):
    """A new replay from the state, and from the rows in two parts."""
    new, live = make_replay(stack), replay.live
    new.set_state(copy.deepcopy(replay.get_state()))
    for part in (live[:5], live[5:]):
        new.restore_rows(part.start, replay.rows(part))
    return new


@given(
    seed=st.integers(0, 999),
    envs=st.integers(1, 3),
    stack=st.sampled_from([4, 1]),
    n_step=st.integers(1, 4),
    turns=st.lists(st.tuples(st.integers(0, 2), st.integers(1, 8), st.booleans()), min_size=1, max_size=12),
)
@example(seed=0, envs=1, stack=4, n_step=1, turns=[(0, 1, False)] * 60)
def test_the_same_transitions_as_a_naive_list(seed, envs, stack, n_step, turns):
    rng, naive, replay = np.random.default_rng(seed), [], make_replay(stack)
    players = [Player(source, envs, stack, rng, naive) for source in range(3)]
    for source, length, restore in turns:
        rollout = players[source].play(length)
        replay.add(rollout, rollout.rewards)
        replay = restored(replay, stack) if restore else replay
        assert_same(replay, naive, n_step)


def test_samples_cover_what_is_held_and_nothing_else():
    rng, naive, replay = np.random.default_rng(0), [], make_replay(4)
    player = Player(0, 1, 4, rng, naive)
    for length in (5, 30):
        rollout = player.play(length)
        replay.add(rollout, rollout.rewards)
        drawn = replay.gather(replay.draw(rng, 1000), 1, GAMMA)["next/vector"]
        assert set(drawn.ravel().tolist()) == {row["after"][-1] for row in naive[-17:]}


def test_a_million_atari_steps_take_7_gb_and_are_refused_if_that_is_not_free(monkeypatch):
    row = ReplayBuffer(1, {"image": Input((4, 84, 84), "uint8")}, ACTION, 4).row_bytes
    monkeypatch.setattr(memory, "available_bytes", lambda: 8 * 10**9)
    assert "1,000,000 transitions takes 7.08 GB" in memory.check_fits(10**6, row)
    with pytest.raises(SettingError, match=r"14.17 GB, and 8.00 GB is free. Set replay_size to"):
        memory.check_fits(2 * 10**6, row)
