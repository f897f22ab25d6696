"""The Elo rating of a policy among the snapshots of its own past."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from scipy import optimize

from rlkit.evaluation.evaluator import Evaluator
from rlkit.policy.opponents import Snapshot, SnapshotPool
from rlkit.policy.policy import Policy

_OPPONENTS = 3
_GAMES = 30  # against each
_SCALE = 400  # a lead of so many points wins ten games for each that it loses


def rate(evaluator: Evaluator, policy: Policy, pool: SnapshotPool, most_games: int, seed: int) -> float:
    """Returns the `policy`'s rating from games against the pool's newest snapshots, where the untrained policy has 0.

    A snapshot that has no rating yet first gets one in the same way, against those before it.
    """
    player, rival, games = copy.deepcopy(policy), copy.deepcopy(policy), min(most_games, _GAMES)

    def against(contender: Policy, snapshots: Sequence[Snapshot]) -> float:
        ratings, scores = [], []
        for snapshot in snapshots[-_OPPONENTS:]:
            snapshot.load_into(rival.model)
            shares = evaluator.match(contender, rival, games, seed).info
            ratings.append(pool.ratings[snapshot.step])
            scores.append(shares["win"] + shares["draw"] / 2)
        return performance_rating(ratings, scores, games) if ratings else 0.0

    for number, snapshot in enumerate(pool.snapshots):
        if snapshot.step not in pool.ratings:
            snapshot.load_into(player.model)
            pool.ratings[snapshot.step] = against(player, pool.snapshots[:number])
    return against(policy, pool.snapshots)


def performance_rating(ratings: Sequence[float], scores: Sequence[float], games: int) -> float:
    """Returns the rating that is expected to make these `scores`, from 0 to 1, in `games` against each of `ratings`.

    One drawn game against each is added, so that a perfect score has a finite rating.
    """
    made = sum((score * games + 0.5) / (games + 1) for score in scores)

    def surplus(rating: float) -> float:
        return sum(1 / (1 + 10 ** ((other - rating) / _SCALE)) for other in ratings) - made

    return float(optimize.brentq(surplus, min(ratings) - 10 * _SCALE, max(ratings) + 10 * _SCALE))
