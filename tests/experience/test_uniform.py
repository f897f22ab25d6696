import copy
import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rlkit.errors import SettingError
from rlkit.experience import ram
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.collector import Recorder, moment
from rlkit.experience.rollout import ArraySpec
from rlkit.experience.sampling import NStep, TransitionLayout, Windows

GAMMA = 0.5
STEP = {"action": ArraySpec((1,), "int32"), "reward": ArraySpec((), "float32"), "is_terminal": ArraySpec((), "bool")}


def make_replay(stack, capacity=17):
    image, vector = ArraySpec((stack, 1, 1), "int32", is_image=True, stackable=True), ArraySpec((1,), "float32")
    spec = {"obs/image": image, "next/obs/image": image, "obs/vector": vector, "next/obs/vector": vector}
    return ReplayBuffer(capacity, spec | STEP, stack)


def gather(replay, numbers, n_step, layout=None, rng=None):
    layout = layout or TransitionLayout()
    return layout(Windows(replay, np.array(numbers), *layout.extent(n_step)), NStep(n_step, GAMMA, lambda x: x), rng)


class Player:
    """Plays episodes of 1 to 6 numbered frames, and appends each transition to a naive list too.

    Its recurrent state is the sum of its episode's frames, modulo a prime.
    """

    def __init__(self, worker, envs, stack, rng, naive):
        self.recorder, self.stack, self.rng, self.naive = Recorder(envs, worker), stack, rng, naive
        self.games = [self.start() for _ in range(envs)]

    def start(self):
        return {"frames": [self.frame()] * self.stack, "left": self.rng.integers(1, 7), "last": {}, "state": 0}

    def frame(self):
        return int(self.rng.integers(2**20))

    def seen(self, games):
        frames = np.array([game["frames"] for game in games])
        inputs = {"image": frames[..., None, None], "vector": frames[:, -1:].astype(np.float32)}
        return moment(inputs, frames[:, -1:] % [2, 3] == 0, np.float32([[game["state"]] for game in games]))

    def play(self, length):
        for _ in range(length):
            actions, rewards = self.rng.integers(9, size=(2, len(self.games)))
            self.recorder.add(self.seen(self.games), {"action": actions[:, None], "reward": rewards})
            (is_last, is_terminal), ended = np.zeros((2, len(self.games)), bool), []
            for env, game in enumerate(self.games):
                before, game["frames"] = game["frames"], [*game["frames"][1:], self.frame()]
                game["left"] -= 1
                kind = self.rng.choice([None, None, "life"] if game["left"] else ["terminated", "truncated"])
                row = {"before": before, "after": game["frames"], "action": actions[env], "reward": rewards[env]}
                row["goes_on"] = kind in (None, "truncated")
                row |= {"number": len(self.naive), "previous": game["last"], "state": game["state"]}
                game["last"]["next"] = game["last"] = row
                game["state"] = (game["state"] + before[-1]) % 101
                self.naive.append(row)
                is_last[env], is_terminal[env] = not game["left"], not row["goes_on"]
                if is_last[env]:
                    ended.append(game)
                    self.games[env] = self.start()
            if (is_last | is_terminal).any():
                self.recorder.end(is_last, is_terminal, np.ones_like(is_last), self.seen(ended) if ended else {})
        return self.recorder.take(self.seen(self.games))


def assert_same(replay, naive, n_step):
    assert replay.live == range(max(len(naive) - 17, 0), len(naive))
    batch = gather(replay, replay.live, n_step)
    batch |= batch.pop("obs") | {f"next_{name}": array for name, array in batch.pop("next_obs").items()}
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
            "state": [first["state"]],
            "next_image": after,
            "next_vector": after[-1:],
            "next_mask": [after[-1] % 2 == 0, after[-1] % 3 == 0],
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
    players = [Player(worker, envs, stack, rng, naive) for worker in range(3)]
    for worker, length, restore in turns:
        replay.add(players[worker].play(length))
        replay = restored(replay, stack) if restore else replay
        assert_same(replay, naive, n_step)


@given(
    seed=st.integers(0, 999),
    stack=st.sampled_from([1, 2, 4]),
    turns=st.integers(1, 9),
    lost=st.sets(st.integers(0, 5), min_size=1),
)
def test_lost_rows_cost_only_themselves_and_the_observations_that_show_their_frames(seed, stack, turns, lost):
    rng, naive, replay = np.random.default_rng(seed), [], make_replay(stack)
    players = [Player(worker, 2, stack, rng, naive) for worker in range(2)]
    for turn in range(turns):
        replay.add(players[turn % 2].play(2))
    new, live = make_replay(stack), replay.live
    new.set_state(copy.deepcopy(replay.get_state()))
    gone = [number for number in live if (number - live.start) // 3 in lost]
    for number in sorted(set(live) - set(gone)):
        new.restore_rows(number, replay.rows(range(number, number + 1)))
    new.drop(np.array(gone, int))

    def is_whole(row):
        chain = itertools.accumulate(range(stack), lambda row, _: row.get("previous", {}), initial=row)
        return not any(row.get("number") in gone for row in chain)

    naive[:] = [row for row in naive[live.start :] if is_whole(row)]
    for row in naive:
        if "next" in row and not is_whole(row["next"]):
            del row["next"]
    for turn in range(6):  # until all of them have been overwritten
        if naive:
            assert_same(new, naive, 3)
        new.add(players[turn % 2].play(2))


def test_samples_cover_what_is_held_and_nothing_else():
    rng, naive, replay = np.random.default_rng(0), [], make_replay(4)
    player = Player(0, 1, 4, rng, naive)
    for length in (5, 30):
        replay.add(player.play(length))
        drawn = gather(replay, replay.draw(rng, 1000), 1)["next_obs"]["vector"]
        assert set(drawn.ravel().tolist()) == {row["after"][-1] for row in naive[-17:]}


def test_a_million_atari_steps_take_7_gb_and_are_refused_if_that_is_not_free(monkeypatch):
    image = ArraySpec((4, 84, 84), "uint8", is_image=True, stackable=True)
    row = ReplayBuffer(1, {"obs/image": image, "next/obs/image": image} | STEP, 4).row_bytes
    monkeypatch.setattr(ram, "available_bytes", lambda: 8 * 10**9)
    assert "1,000,000 transitions takes 7.08 GB" in ram.check_fits(10**6, row)
    with pytest.raises(SettingError, match=r"14.16 GB, and 8.00 GB is free. Set replay_size to"):
        ram.check_fits(2 * 10**6, row)
