"""This module exports a policy: it writes the format that is asked for, checks the result, and then lets it appear."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlkit.config.fields import build, canonical, setting
from rlkit.errors import Error, FileError, SettingError, suggest
from rlkit.export.c.program import compile_policy
from rlkit.export.c.source import to_c
from rlkit.export.check import Mismatch, NoRuntime, check_export
from rlkit.policy.model import ActingModel
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import choices_of
from rlkit.spaces.sets import MOST_ROWS
from rlkit.system.files import atomic_path, cannot_write, user_path, write_flushed

FORMATS = ("c", "onnx", "litert-micro", "litert", "saved-model")
# The formats that a suffix allows. The first is its default.
_BY_SUFFIX = {
    ".c": ("c",),
    ".onnx": ("onnx",),
    ".tflite": ("litert-micro", "litert"),
    ".litert": ("litert", "litert-micro"),
}


@dataclasses.dataclass(frozen=True)
class _Sizes:
    max_rows: int | None = setting(None, "", low=1, high=MOST_ROWS)


def export_policy(
    policy: Policy,
    file: str | os.PathLike[str],
    format: str | None = None,
    mask: bool = False,
    max_rows: int | None = None,
) -> Path:
    """Writes the deterministic policy for another runtime, and returns the path.

    The file appears only once it has given the policy's actions on sampled observations. If this machine cannot run
    it, it is written all the same, with a warning.

    Args:
        policy: The policy, such as `rlkit.load_policy(RUN)`.
        file: The file to make, or for "saved-model" the folder. It must not exist yet. C also gets a header beside it.
        format: "c", "onnx", "litert-micro", "litert" or "saved-model". A file that ends in `.c`, `.onnx` or `.tflite`
            needs none, and the last of these means "litert-micro".
        mask: Whether the model also takes an action mask. In C, it always can.
        max_rows: The most rows of each set in C and LiteRT, and in any format the most that an action picks from. By
            default there are as many as in training, or 64 in a Sequence that no action picks from.
    """
    check_policy(policy)
    policy = _with_rows(policy, max_rows)
    model, path = policy.model, user_path(file)
    format = _format(path, format)
    if mask and not choices_of(model.action_encoder):
        raise SettingError("This policy has continuous actions, which take no mask. Leave mask out.")
    if not all(np.isfinite(array).all() for array in (model.parameters, *model.statistics.values())):
        raise SettingError("This policy has weights that are not finite. Export one from before its training diverged.")
    if format == "c":
        _export_c(model, path)
    else:
        _export_converted(policy, path, format, mask)
    return path


def check_policy(policy: object) -> None:
    """Refuses a `policy` that is not a `Policy`."""
    if not isinstance(policy, Policy):
        raise SettingError(
            f"Expected a policy, but received {policy!r:.80}. Pass rlkit.load_policy(RUN), run.policy or agent.policy."
        )


def _with_rows(policy: Policy, max_rows: int | None) -> Policy:
    """Returns the policy for tables of that size, in which each row is in the slot of the action that picks it."""
    model = policy.model
    if not model.encoder.sets:
        if max_rows is not None:
            raise SettingError("This policy reads no set. Leave max_rows out.")
        return policy
    rows = build(_Sizes, {"max_rows": max_rows}, "export").max_rows
    spec = dataclasses.replace(model.spec, reading=dataclasses.replace(model.spec.reading, pick_by="index"))
    if model.picking and rows:
        spec = spec.with_actions(rows + model.picking.extra, model.picking.extra)
    resized = Policy(spec, model.bind_keras)
    resized.model.parameters[:], resized.model.statistics = model.parameters, model.statistics
    resized.model.max_rows = rows
    return resized


def _format(path: Path, wanted: str | None) -> str:
    allowed = _BY_SUFFIX.get(path.suffix.lower())
    if wanted is None:
        if allowed is None:
            raise SettingError(
                f"The name {path} does not show a format. End it in .c, .onnx or .tflite, "
                f"or give the format: {', '.join(FORMATS)}."
            )
        return allowed[0]
    format = canonical(str(wanted)).replace("_", "-")
    if format not in FORMATS:
        raise SettingError(f"There is no format {wanted!r}. {suggest(format, FORMATS)}")
    if allowed is not None and format not in allowed:
        raise SettingError(f"The name {path} says {allowed[0]}, but the format is {format}. Change one of them.")
    return format


def _export_c(model: ActingModel, path: Path) -> None:
    if path.suffix.lower() == ".h" or not re.fullmatch(r"[\w .+-]+", path.name, re.ASCII):
        raise SettingError(
            f"The name {path.name!r} cannot be that of a C source file, whose header and functions are called after "
            "it. Use ASCII letters, digits, - and _, as in policy.c."
        )
    header = path.with_suffix(".h")
    _check_new(path, header)
    written = to_c(model, path.stem)
    with _checking(model, path, "c"), tempfile.TemporaryDirectory(prefix="rlkit-export-") as folder:
        exported = compile_policy(written, Path(folder))
        check_export(model, exported, masked=False)
        if written.interface.mask_size:
            check_export(model, exported, masked=True)
    with _new_file(path) as partial_source, _new_file(header) as partial_header:
        write_flushed(partial_source, written.source.encode("ascii"))
        write_flushed(partial_header, written.header.encode("ascii"))
        _check_new(path)


def _export_converted(policy: Policy, path: Path, format: str, mask: bool) -> None:
    from rlkit.export import converters, runtimes  # they need the full install, which C does not

    converters.check_installed(format)
    _check_new(path)
    with _new_file(path) as partial:
        converters.convert(policy, mask, format, partial)
        with _checking(policy.model, path, format):
            runtimes.check_file(policy.model, mask, format, partial)


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` when the block ends well."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None
    with atomic_path(path, path.with_name(f".export-{uuid.uuid4().hex}")) as partial:
        yield partial
        _check_new(path)  # exporting takes a while


def _check_new(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise FileError(f"{path} already exists, and is never overwritten. Remove it, or choose another name.")


@contextlib.contextmanager
def _checking(model: ActingModel, path: Path, format: str) -> Iterator[None]:
    """Turns the outcome of a check into what the user is told."""
    try:
        yield
    except NoRuntime as reason:
        warnings.warn(f"{path} could not be checked in its own runtime, since {reason}.", stacklevel=5)
    except Mismatch as problem:
        if format.startswith("litert") and model.spec.reading.obs_origin:
            remedy = "LiteRT takes only float32, which blurs observations far from 0. Export it as C or ONNX."
        elif format == "litert-micro":
            remedy = "If it is not for a microcontroller, give the format litert. Otherwise try C."
        else:
            remedy = "Choose another format, and please report this."
        raise Error(f"{path} was not written, since {problem}. {remedy}") from None
