"""Sequence replay against a naive list of episodes."""

import runpy
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rlkit.experience.sequences import SequenceLayout

CAPACITY = 17
_naive = runpy.run_path(Path(__file__).with_name("test_uniform.py"))
GAMMA, Player, gather, make_replay = (_naive[name] for name in ("GAMMA", "Player", "gather", "make_replay"))


class Offsets:
    """Puts the drawn transition at one place in every sequence."""

    def integers(self, low, high, shape):
        return np.full(shape, self.place)


def filled(seed, turns):
    rng, naive, buffer = np.random.default_rng(seed), [], make_replay(4, CAPACITY)
    players = [Player(worker, 2, 4, rng, naive) for worker in range(2)]
    for worker, steps in turns:
        buffer.add(players[worker].play(steps))
    return buffer, naive


def episode_of(row, oldest):
    """What the buffer still holds of it."""
    while row["previous"].get("number", -1) >= oldest:
        row = row["previous"]
    rows = [row]
    while "next" in rows[-1]:
        rows.append(rows[-1]["next"])
    return rows


@given(
    seed=st.integers(0, 999),
    length=st.integers(1, 5),
    burn_in=st.integers(0, 3),
    n_step=st.integers(1, 3),
    turns=st.lists(st.tuples(st.integers(0, 1), st.integers(1, 5)), min_size=1, max_size=6),
)
def test_the_same_sequences_as_a_naive_list_and_every_step_counts_the_same(seed, length, burn_in, n_step, turns):
    buffer, naive = filled(seed, turns)
    layout, offsets = SequenceLayout(length, burn_in, n_step), Offsets()
    total = np.zeros(len(naive))
    for offsets.place in range(length):
        batch = gather(buffer, buffer.live, n_step, layout, offsets)
        np.add.at(total, batch["indices"], batch["weight"])
        for index, number in enumerate(buffer.live):
            episode = episode_of(naive[number], buffer.live.start)
            wanted = [row["number"] for row in episode].index(number) - offsets.place
            start = max(wanted, 0)
            counted = [row["number"] for row in episode[start : wanted + length]]
            rows = slice(index * length, (index + 1) * length)
            assert batch["indices"][rows].tolist() == counted + [-1] * (length - len(counted))
            assert batch["valid"][rows].tolist() == [True] * len(counted) + [False] * (length - len(counted))
            assert not batch["weight"][rows][len(counted) :].any()

            frames, positions = batch["history"]["image"][index, ..., 0, 0].tolist(), batch["positions"]
            lead = episode[max(start - burn_in, 0) : start]
            assert frames[burn_in - len(lead) : burn_in] == [row["before"] for row in lead]
            assert positions["state"][index] == [(lead or episode[start:])[0]["state"]]
            if burn_in:
                assert positions["padding"][index].tolist() == [True] * (burn_in - len(lead)) + [False] * len(lead)
            for step in range(length):  # rows of weight 0 are true transitions too
                place = min(start + step, len(episode) - 1)
                summed = episode[place : place + n_step]
                summed = summed[: next((k + 1 for k, row in enumerate(summed) if not row["goes_on"]), n_step)]
                at, next_at = positions["at"][index, step], positions["next_at"][index, step]
                assert (at, next_at) == (place - start, place - start + len(summed))
                assert frames[burn_in + at] == summed[0]["before"] and frames[burn_in + next_at] == summed[-1]["after"]
                assert {
                    k: np.ravel(batch[k][rows][step]).tolist() for k in ("action", "reward", "discount", "next_mask")
                } == {
                    "action": [summed[0]["action"]],
                    "reward": [sum(row["reward"] * GAMMA**k for k, row in enumerate(summed))],
                    "discount": [GAMMA ** len(summed) * summed[-1]["goes_on"]],
                    "next_mask": [summed[-1]["after"][-1] % n == 0 for n in (2, 3)],
                }
    assert total[buffer.live.start :] == approx(length**2) and not total[: buffer.live.start].any()
