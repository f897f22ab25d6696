"""Lanes: groups of objectives whose bursts run side by side, each on a core of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlkit.learner.train_step import Gradients, TrainStep
from rlkit.networks.keras_backend import BuiltNetwork
from rlkit.system.backend import Tensor, keras


class Lane:
    """Some train steps, the target networks that follow what they train, and every variable that those change.

    A lane reads the other lane's variables as they were at the start of the burst. That lag is fixed, so the result
    does not depend on which lane is the faster.
    """

    def __init__(self, steps: Sequence[TrainStep], targets: Mapping[str, BuiltNetwork]) -> None:
        self.steps, self.targets = steps, tuple(targets)
        self.variables = _changed_by(steps, list(targets.values()))


def against_copies(
    compute: Callable[..., Gradients], copies: Sequence[tuple[Any, Tensor]], *arguments: Any
) -> Gradients:
    """`compute(*arguments)`, with the `copies` in the place of the other lane's variables.

    What it assigns to any other variable is kept, such as BatchNorm's statistics or a loss's own running mean.
    """
    assigned: dict[int, Any] = {}

    class Scope(keras.StatelessScope):  # which holds every assignment back
        def add_update(self, update: tuple[Any, Tensor]) -> None:
            assigned[id(update[0])] = update[0]
            super().add_update(update)

    with Scope(copies, initialize_variables=False) as scope:
        found = compute(*arguments)
    theirs = {id(variable) for variable, _ in copies}
    for key, variable in assigned.items():
        if key not in theirs:
            variable.assign(scope.get_current_value(variable))
    return found


def split_into_lanes(
    steps: Sequence[TrainStep], networks: Mapping[str, BuiltNetwork], targets: Mapping[str, str]
) -> list[Lane]:
    """The first objective with all that change any of its networks, and the rest. Empty if they cannot be parted."""
    # A halt would have to stop both lanes, and the scope that swaps variables would drop a Keras model's own losses.
    if any(step.objective.halt or any("keras" in network.kinds for network in step.networks) for step in steps):
        return []
    first, rest = list(steps[:1]), list(steps[1:])
    while joined := [step for step in rest if set(map(id, _changed_by([step]))) & set(map(id, _changed_by(first)))]:
        first, rest = first + joined, [step for step in rest if step not in joined]
    theirs = {name for name, source in targets.items() if any(networks[source] in step.networks for step in rest)}
    return [
        Lane([step for step in steps if step in first], {k: networks[k] for k in targets if k not in theirs}),
        Lane(rest, {k: networks[k] for k in targets if k in theirs}),
    ] * bool(rest)


def _changed_by(steps: Sequence[TrainStep], targets: Sequence[BuiltNetwork] = ()) -> list[Any]:
    networks = [*(network for step in steps for network in step.networks), *targets]
    variables = [v for network in networks for v in (*network.variables.values(), *network.seed_states().values())]
    return list({id(v): v for v in (*variables, *(v for step in steps for v in step.variables.values()))}.values())
