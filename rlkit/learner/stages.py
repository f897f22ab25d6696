"""Divides a problem's objectives into stages that change no variable in common, and deals stages out to cores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rlkit.learner.learner import Problem, Share
from rlkit.learner.objective import Objective
from rlkit.learner.train_step import TrainStep
from rlkit.networks.keras_backend import BuiltNetwork

_MOST_GROUPS = 4  # of an ensemble, since each is traced and compiled on its own


def obstacle(objectives: Iterable[Objective], networks: Iterable[BuiltNetwork], devices: int) -> str | None:
    """Returns why these objectives cannot be trained side by side, or None if they can."""
    if devices > 1:
        return "devices splits each batch"
    if any(objective.halt for objective in objectives):
        return "an objective has an early stop"
    if any("keras" in network.kinds for network in networks):  # swapping its variables would drop its own losses
        return "the agent has a Keras model"
    return None


def member_groups(objective: Objective) -> list[tuple[int, ...]]:
    """Returns the numbers of an ensemble's members, in groups that can each learn alone.

    Returns an empty list if there is no ensemble, or if the objective also trains something that its members share.
    """
    count = len(objective.members)
    if count < 2 or set(objective.members) != set(objective.scopes):
        return []
    return [tuple(range(first, count, _MOST_GROUPS)) for first in range(min(count, _MOST_GROUPS))]


def split_objectives(problem: Problem) -> list[Share]:
    """Splits the objectives into as many shares as can have no variable in common, in the order of the Plan.

    A target network moves with the share that trains its online network, and otherwise with the first.
    """
    steps = [step for step in problem.steps if step.variables]
    groups: list[list[TrainStep]] = []
    left = steps
    while left:
        group, left = left[:1], left[1:]
        while joined := [step for step in left if _variables([step]).keys() & _variables(group).keys()]:
            group, left = group + joined, [step for step in left if step not in joined]
        groups.append([step for step in steps if step in group])
    targets: list[list[str]] = [[] for _ in groups]
    for scope, online in problem.targets.items():
        trains_it = [any(problem.networks[online] in step.networks for step in group) for group in groups]
        targets[trains_it.index(True) if any(trains_it) else 0].append(scope)
    return [Share(group, own) for group, own in zip(groups, targets)]


def changed_by(share: Share, problem: Problem) -> list[Any]:
    """Returns every variable that changes when a share's objectives are trained and its targets move."""
    return list(_variables(share.steps, [problem.networks[scope] for scope in share.targets]).values())


def core_of(stage: int, cores: int) -> int:
    """Returns which of so many cores runs the stage of this number.

    Stages come with the heaviest first: the critics, the actor, the TD targets. Dealing them out to and fro, as in
    0, 1, 1, 0, gives the cores about equal work.
    """
    turn, place = divmod(stage, cores)
    return cores - 1 - place if turn % 2 else place


def _variables(steps: Sequence[TrainStep], targets: Sequence[BuiltNetwork] = ()) -> dict[int, Any]:
    networks = [*(network for step in steps for network in step.networks), *targets]
    variables = [v for network in networks for v in (*network.variables.values(), *network.seed_states().values())]
    variables += [variable for step in steps for variable in step.variables.values()]
    return {id(variable): variable for variable in variables}
