"""This module checks an exported policy against the policy itself, on sampled observations.

Two runtimes round differently, and a network may amplify that. So the check first measures how far the policy's own
outputs move when its weights are rounded differently, and allows a multiple of that. A discrete action passes if the
policy scores it within that allowance of the best one, so a near-tie may go either way.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlkit.export.names import action_parts
from rlkit.export.samples import as_batch, sample_observations
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import BoxActions, DiscreteActions, choices_of
from rlkit.spaces.observations import Arrays

SAMPLES = 64
_STEPS = 4  # that a recurrent state has seen, at most
_LEAST_ALLOWANCE = 1e-4
_EPSILON = float(np.finfo(np.float32).eps)
_JITTER, _JITTERED_COPIES, _MARGIN = 8 * _EPSILON, 3, 10


class NoRuntime(Exception):
    """This machine cannot run the export. The message says why."""


class Mismatch(Exception):
    """The export does not act as the policy does. The message says where."""


class Exported(NamedTuple):
    """This is an exported policy that is ready to run.

    Args:
        run: A function from its inputs [N, ...] to its outputs [N, ...], by the names that `to_keras` gives them.
        state_columns: The columns of the policy's recurrent state that it keeps.
    """

    run: Callable[[Arrays], Arrays]
    state_columns: slice | list[int] = slice(None)


def check_export(model: ActingModel, exported: Exported, masked: bool) -> None:
    """Raises a Mismatch unless the export gives the policy's actions, and its next recurrent state.

    Args:
        model: The policy's model.
        exported: The export.
        masked: Whether to give both of them random masks.
    """
    rng = np.random.default_rng(0)
    given = sample_observations(model, SAMPLES, rng)
    choices = choices_of(model.action_encoder)
    masks = rng.random((SAMPLES, choices.width)) < 0.6 if choices and masked else None
    inputs, legal = model.encode(as_batch(model, given), masks)
    state = _varied_states(model, inputs)
    expected = _outputs(model, inputs, state)
    allowances = _allowances(model, inputs, state, expected, rng)

    if masks is not None:
        given["mask"] = masks
    if state is not None:
        given["state"] = state[:, exported.state_columns]
    found = exported.run(given)

    picked = None
    if choices:
        picked = _picked_options(model, found)
        scores = model.head.needs[0]
        _check_choices(choices, picked, expected[scores], legal, allowances[scores])
    # Continuous parts may depend on the choices, so the policy is held to those that the export made.
    encoded = model.head.best(model.action_encoder, expected, picked)
    allowance = sum(allowances.get(name, 0) for name in ("action", "mean", "shift"))
    for name, part in action_parts(model.action_encoder).items():
        if not part.is_discrete:
            _check_box(part.encoder, found[name], encoded[:, part.columns], allowance)
    if state is not None and given["state"].size:
        error = np.abs(found["next_state"] - expected["state"][:, exported.state_columns])
        _require(error <= allowances["state"], "its recurrent state differs from the policy's")


def _varied_states(model: ActingModel, inputs: Arrays) -> np.ndarray | None:
    """Returns recurrent states that follow other samples, and some from an episode's start."""
    state = model.initial_state(SAMPLES)
    for step in range(_STEPS):
        if state is not None:
            state = np.roll(_outputs(model, inputs, state)["state"], 1, axis=0)
            state[step::_STEPS] = 0
    return state


def _outputs(model: ActingModel, inputs: Arrays, state: np.ndarray | None) -> Arrays:
    outputs, after = model.run(inputs, state)
    return outputs if after is None else outputs | {"state": after}


def _allowances(
    model: ActingModel, inputs: Arrays, state: np.ndarray | None, expected: Arrays, rng: np.random.Generator
) -> Arrays:
    """Returns for each output how far rounding may move it in each sample [N, 1]."""
    moves = {name: _JITTER * np.abs(x) for name, x in expected.items()}
    jittered = copy.deepcopy(model)
    for _ in range(_JITTERED_COPIES):
        jittered.parameters[:] = model.parameters * rng.normal(1, _JITTER, len(model.parameters))
        for name, x in _outputs(jittered, inputs, state).items():
            moves[name] = np.maximum(moves[name], np.abs(x - expected[name]))
    return {name: _LEAST_ALLOWANCE + _MARGIN * move.max(1, keepdims=True) for name, move in moves.items()}


def _picked_options(model: ActingModel, found: Arrays) -> np.ndarray:
    """Returns a mask [N, width] that allows only the values that the export chose."""
    flags = []
    for name, part in action_parts(model.action_encoder).items():
        if part.is_discrete:
            codes = found[name].reshape(SAMPLES, -1) - part.encoder.starts
            flags += [codes[:, [choice]] == np.arange(size) for choice, size in enumerate(part.encoder.sizes)]
    return np.concatenate(flags, axis=1)


def _check_choices(
    choices: DiscreteActions, picked: np.ndarray, scores: np.ndarray, legal: np.ndarray | None, allowance: np.ndarray
) -> None:
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    of_picked = np.where(picked, scores, -np.inf)
    shortfalls = [scores[:, group].max(1) - of_picked[:, group].max(1) for group in choices.groups]
    _require(np.stack(shortfalls, axis=1) <= allowance, "it chooses another action than the policy")


def _check_box(encoder: BoxActions, found: np.ndarray, encoded: np.ndarray, allowance: np.ndarray | int) -> None:
    """Checks that the actions lie between those of `encoded` ± `allowance`, which also suits whole numbers."""
    least, most = (encoder.decode(encoded + sign * allowance).astype(float) for sign in (-1, 1))
    rounding = 2 * _EPSILON * np.abs(most)
    is_within = (least - rounding <= found) & (found <= most + rounding)
    _require(is_within.reshape(SAMPLES, -1), "its action differs from the policy's")


def _require(passes: np.ndarray, problem: str) -> None:
    if failures := int((~passes.all(1)).sum()):
        raise Mismatch(f"{problem} on {failures} of {SAMPLES} sampled observations")
