"""This module names the arrays that an exported policy takes and gives."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Container
from typing import Any

from rlkit.envs.masks import KEY as MASK_KEY
from rlkit.envs.team_inputs import AGENT_ID, own_path
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import ActionEncoder, DiscreteActions, NestedActions, Part
from rlkit.spaces.leaves import Leaf
from rlkit.spaces.observations import Encoder
from rlkit.spaces.settings import Reading

_USUAL_ROWS = 64


def observation_leaves(model: ActingModel) -> dict[str, Leaf]:
    """Returns each array of an observation that the policy reads, by a name such as `observation_camera`.

    Those that the network reads come first. A Dict's mask follows them where `obs_keys` keeps it from the network. A
    set has the shape of the table that an export with a fixed size takes.
    """
    leaves = [_as_table(leaf, model) if leaf.rows else leaf for leaf in model.encoder.leaves]
    if model.mask_entry:
        read = {leaf.path for leaf in leaves}
        mask_leaves = Encoder(model.spec.observation_space, Reading(obs_keys=(MASK_KEY,), image_layout="flat")).leaves
        leaves += [leaf for leaf in mask_leaves if leaf.path not in read]
    named: dict[str, Leaf] = {}
    for leaf in leaves:
        words = ["agent_id"] if leaf.path == (AGENT_ID,) else ["observation", *own_path(leaf.path)]
        named[_name(words, named)] = leaf
    return named


def action_parts(encoder: ActionEncoder) -> dict[str, Part]:
    """Returns each part of a Dict or Tuple action by a name such as `action_tool`, and any other as `action`."""
    if not isinstance(encoder, NestedActions):
        columns = len(encoder.sizes) if isinstance(encoder, DiscreteActions) else encoder.width
        return {"action": Part((), encoder, slice(0, columns), slice(0, encoder.width))}
    named: dict[str, Part] = {}
    for part in encoder.parts:
        named[_name(["action", *part.path], named)] = part
    return named


def _as_table(leaf: Leaf, model: ActingModel) -> Leaf:
    assert leaf.rows is not None
    rows = model.max_rows or leaf.rows.table_rows or _USUAL_ROWS
    if model.picking and model.picking.leaf.path == leaf.path:
        rows = model.picking.slots
    return dataclasses.replace(leaf, shape=(rows, leaf.rows.columns))


def _name(words: list[Any], taken: Container[str]) -> str:
    """Joins the words into a name that every format accepts, and that is not yet taken."""
    name = re.sub(r"\W", "_", "_".join(map(str, words)), flags=re.ASCII).lower()
    while name in taken:
        name += "_"
    return name
