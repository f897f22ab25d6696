"""Migrates checkpoints: the state of a run, and the rows of its replay buffer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SettingError
from rlkit.migrations.policy import NO_LIMIT

FORMAT = 3
_FORMAT_1_PIXEL_GAIN = 255 / 32  # 32 grey levels counted as one unit
_FORMAT_1_EPSILON = 1e-8  # which was added to the variance of each element of a vector
_NOT_OBSERVATIONS = {"action", "reward", "previous", "state", "mask", "next/mask"}

State = dict[str, Any]
Arrays = dict[str, np.ndarray]


class RunFacts(NamedTuple):
    """These are the facts about a run that its older checkpoints leave out."""

    first_config: Mapping[str, Any]  # as `run.json` stores it
    learner_shapes: Mapping[str, tuple[int, ...]]  # of the learner's state, by name


def migrate_state(state: State, format: int, facts: RunFacts) -> State:
    """Returns the state in a checkpoint of this `format`, in today's format."""
    if format < 2:
        state = _from_format_1(state, facts)
    if format < 3:
        state = _from_format_2(state, facts)
    return state


def migrate_rows(rows: Arrays, format: int) -> Arrays:
    """Returns some rows of the replay buffer in a checkpoint of this `format`, in today's format."""
    if format >= 3:
        return rows
    migrated = {_record_key(key): array for key, array in rows.items() if key != "discount"}
    migrated["is_terminal"] = rows["discount"] == 0
    if "mask" in rows:
        migrated["mask"] = np.unpackbits(rows["mask"], 1, rows["next/mask"].shape[1]).view(bool)
    return migrated


def _record_key(column: str) -> str:
    if column in _NOT_OBSERVATIONS:
        return column
    if column.startswith("next/"):
        return "next/obs/" + column.removeprefix("next/")
    return "obs/" + column


def _from_format_1(state: State, facts: RunFacts) -> State:
    agent = dict(state["agent"])
    experience = {key: agent.pop(key) for key in ("rng", "credit", "waiting") if key in agent}
    if experience.get("waiting"):
        experience["waiting"] = _waiting_burst(experience["waiting"], facts.first_config["gamma"])
    agent["experience"], agent["last_copy"], agent["resets"] = experience, agent.pop("synced", 0), 0
    agent["learner"] = _named(agent["learner"], facts.learner_shapes)
    return state | {"agent": agent, "pool": state["crew"], "logger": state["journal"]}


def _named(arrays: list[np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Names the learner's state, which format 1 lists without names.

    First come the seeds of random layers. Then, for each objective, come its guard against non-finite gradients, its
    loss scale, and the variables of each optimizer in the order that Keras gives them, where Adam's two moments
    alternate. Critics that now learn side by side had one guard and one Adam, whose counters they all go on from.
    """
    owners = list(dict.fromkeys(["seeds", *(name.split("/")[0] for name in shapes)]))
    ranks = {"guard": 0, "loss_scale": 1, "0": 2, "1": 3}
    positions = {name: position for position, name in enumerate(shapes)}

    def place(name: str) -> tuple[int, int, int]:
        owner, part = name.split("/")[:2]
        rank = 0 if owner == "seeds" else ranks.get(part, len(ranks))
        return owners.index(owner), rank, positions[name.replace("/adam/velocity/", "/adam/momentum/")]

    names = sorted((name for name in shapes if not re.search(r"/(guard|adam/\w+)@member", name)), key=place)
    if [array.shape for array in arrays] != [shapes[name] for name in names]:
        raise SettingError(
            "This checkpoint has format 1, whose optimizer state fits only the networks, optimizer, freeze, trainable, "
            "precision and parallel_objectives that it was saved with. Put those back and resume for a few steps; "
            "then change them."
        )
    return dict(zip(names, arrays))


def _waiting_burst(arrays: Arrays, gamma: float) -> State:
    """Converts a rollout that was still to be learnt from. It has no `next_obs`, which no agent of that time read."""

    def under(prefix: str) -> Arrays:
        return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}

    plain = ("action", "reward", "reset", "final_value", "mask", "state", "weight")
    shared: State = {name: arrays[name] for name in plain if name in arrays}
    shared["discount"] = arrays["discount"] * np.float32(gamma)
    shared["obs"] = {name: arrays[name] for name in under("last/")}
    shared["last_obs"], shared["extras"] = under("last/"), under("kept/")
    statistics = {key: x for key, x in arrays.items() if key.endswith(("/shift", "/scale"))}
    return {"shared": shared, "statistics": statistics}


def _from_format_2(state: State, facts: RunFacts) -> State:
    agent: State = {"offline_updates": 0, "reset_period": 0, "cloner": None, "waiting": None, "time_limits": None}
    agent |= state["agent"]
    agent["normalizer"] = _normalizer(agent["normalizer"], facts.first_config.get("revision", 1) == 1)
    if waiting := agent["experience"].get("waiting"):
        agent["experience"] = agent["experience"] | {"waiting": _with_valid_and_limits(waiting)}
    if priorities := agent["experience"].get("priorities"):  # those of a dataset's buffer
        agent["experience"] = agent["experience"] | {"priorities": _buffer(priorities)}
    pool: State = {"snapshots": None} | state["pool"]
    if worker := pool["worker"]:
        actor = {"held": np.zeros(len(worker["scores"]), np.int64)} | worker["actor"]
        pool["worker"] = worker | {"actor": actor}
    return {"dataset": None, "owed_hooks": [], "timeline": None} | state | {
        "agent": agent,
        "pool": pool,
        "replay": state["replay"] and _buffer(state["replay"]),
        "logger": {"settled_info": []} | state["logger"],
    }  # fmt: skip


def _normalizer(state: State, began_in_format_1: bool) -> State:
    """Turns the rules by which format 1 normalised observations into numbers that give the same scales today."""
    moments, fixed = {}, {}
    for name, (samples, mean, squares, *extremes) in state["moments"].items():
        if squares is None:  # an image, whose variance was never measured
            squares, fixed[name] = np.zeros_like(mean), {"gain": _FORMAT_1_PIXEL_GAIN, "limit": float(NO_LIMIT)}
        elif began_in_format_1 and name != "return":
            squares = squares + _FORMAT_1_EPSILON * samples
        moments[name] = [samples, mean, squares, *(extremes or (np.array(np.inf), np.array(-np.inf)))]
    new = {"episodes": {}, "forgetting": None, "loaded": {"observations": None, "rewards": None}}
    return {"moments": moments, "fixed_scales": fixed, "returns": state["returns"]} | new


def _with_valid_and_limits(burst: State) -> State:
    shared, statistics = dict(burst["shared"]), dict(burst["statistics"] or {})
    if "weight" in shared:
        shared["valid"] = shared["weight"] > 0
    for key, shift in list(statistics.items()):
        name = key.removesuffix("/shift")
        if name != key and shift.ndim == 3 and statistics[f"{name}/scale"].shape == (1,):
            statistics[f"{name}/limit"] = np.array(NO_LIMIT)
    return {"shared": shared, "statistics": statistics}


def _buffer(state: State) -> State:
    """Joins the first observations of episodes, which had an array each."""
    heads = {
        f"obs/{name}": {"slots": np.array(list(map(int, by_slot)), np.int64), "stacks": np.array([*by_slot.values()])}
        for name, by_slot in state["heads"].items()
    }
    return state | {"heads": heads}
