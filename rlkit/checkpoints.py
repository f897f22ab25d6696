"""Checkpoints: folders of arrays and JSON, each complete or absent.

A checkpoint is written under another name, flushed and then renamed. Its manifest holds a checksum of every
file. Full chunks of the replay buffer never change, so checkpoints share them as hard links.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rlkit.errors import FileError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.migrations.checkpoint import FORMAT, RunFacts, migrate_rows, migrate_state
from rlkit.spaces.observations import Arrays
from rlkit.system import limits
from rlkit.system.files import (
    atomic_path,
    cannot_write,
    check_format,
    check_size,
    read_json,
    write_atomically,
    write_flushed,
)

CHUNK_BYTES = 16 * 2**20
_ARRAY = "$array"
_FILES = ("weights.safetensors", "state.json", "state.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    """This is one checkpoint whose checksums have been verified."""

    path: Path
    checksums: dict[str, int]
    chunks: list[dict[str, Any]]  # of the replay: `file`, `start`, `stop`, and whether it is `full`
    format: int = FORMAT
    lost: list[dict[str, Any]] = field(default_factory=list)  # the damaged chunks, which `chunks` leaves out

    def state(self, facts: RunFacts) -> dict[str, Any]:
        """Returns what was saved, with the weights under `agent`. Only an older format needs the run's `facts`."""
        stored = _join(read_json(self.path / "state.json"), self._arrays("state.safetensors"))
        state = migrate_state(stored, self.format, facts)
        return state | {"agent": state["agent"] | {"weights": self.weights()}}

    def weights(self) -> Arrays:
        """Returns every variable of the agent, by path."""
        return self._arrays("weights.safetensors")

    def restore_rows(self, replay: ReplayBuffer) -> None:
        """Puts the saved transitions back into a buffer that has just taken its state."""
        for chunk in self.chunks:
            replay.restore_rows(chunk["start"], migrate_rows(self._arrays(chunk["file"]), self.format))
        if self.lost:
            live = np.arange(replay.live.start, replay.total)
            replay.drop(np.concatenate([live[(x["start"] <= live) & (live < x["stop"])] for x in self.lost]))

    def _arrays(self, name: str) -> Arrays:
        return {key: np.array(array) for key, array in safetensors.numpy.load_file(self.path / name).items()}


class _Damaged(Exception):
    pass


class Checkpoints:
    """These are the checkpoints in the folder of a `run`, of which the newest `keep` are kept."""

    def __init__(self, run: Path, keep: int) -> None:
        self._folder, self._keep = run / "checkpoints", keep
        self._last: Checkpoint | None = None

    def save(self, step: int, state: dict[str, Any], replay: ReplayBuffer | None, spare: int = 0) -> None:
        """Writes the checkpoint of a `step`, with the rows of `replay` beside the `state`.

        It then deletes old ones, and keeps `spare` more of them than usual.
        """
        final, partial = self._folder / f"step-{step}", self._folder / ".partial"
        checksums: dict[str, int] = {}

        def write(name: str, data: bytes) -> None:
            write_flushed(partial / name, data)
            checksums[name] = zlib.crc32(data)

        with atomic_path(final, partial):
            partial.mkdir(parents=True)
            agent = dict(state["agent"])
            arrays: Arrays = {}
            write("weights.safetensors", _serialise(agent.pop("weights")))
            write("state.json", json.dumps(_split(state | {"agent": agent}, arrays)).encode())
            write("state.safetensors", _serialise(arrays))
            chunks = [] if replay is None else self._save_rows(replay, partial, checksums, write)
            body = {"checksums": checksums, "chunks": chunks}
            manifest = {"format": FORMAT, **body, "checksum": zlib.crc32(json.dumps(body).encode())}
            write_flushed(partial / "manifest.json", json.dumps(manifest, indent=1).encode())
            if final.exists():  # as when a signal cut short the last evaluation, and a resume made up for it
                shutil.rmtree(final.with_suffix(".old"), ignore_errors=True)
                final.rename(final.with_suffix(".old"))
        self._last = Checkpoint(final, checksums, chunks)
        try:
            kept = [path for path in _all(self._folder) if not path.suffix][: self._keep + spare]
            for old in set(_all(self._folder)) - set(kept):
                shutil.rmtree(old.rename(partial))  # renamed first, so that half of it is never seen
        except OSError as error:
            raise cannot_write(final, error) from None

    def newest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """Returns the newest intact checkpoint. Failing that, the newest in which only replay chunks are damaged."""
        paths, faults = _all(self._folder), {}
        for may_lose_chunks in (False, True):
            for position, path in enumerate(paths):
                try:
                    checkpoint = _with_chunks_verified(_open(path), may_lose_chunks)
                except _Damaged as fault:
                    faults[path] = str(fault)
                    continue
                for damaged in paths[:position]:
                    warn(f"The checkpoint {damaged} is damaged ({faults[damaged]}). Using {path.name} instead.")
                    damaged.rename(self._folder / f"damaged-{damaged.name}-{os.urandom(2).hex()}")
                if lost := checkpoint.lost:
                    warn(
                        f"The replay buffer in {path} is damaged ({faults[path]}). Going on without {len(lost)} of "
                        f"its {len(lost) + len(checkpoint.chunks)} chunks."
                    )
                self._last = None if lost else checkpoint  # a loss renumbers the rows, so no chunk can be shared
                return checkpoint
        if paths:
            raise FileError(
                f"Every checkpoint in {self._folder} is damaged (in the newest, {faults[paths[0]]}). "
                "Restore one from a copy, or start a new run from this one's policy with init_from."
            )
        return None

    def _save_rows(
        self, replay: ReplayBuffer, partial: Path, checksums: dict[str, int], write: Callable[[str, bytes], None]
    ) -> list[dict[str, Any]]:
        chunks, start = [], replay.live.start
        last = self._last if self._last and self._last.format == FORMAT else None  # older rows are written anew
        for chunk in last.chunks if last else ():
            name = chunk["file"]
            if last and chunk["full"] and chunk["start"] <= start < chunk["stop"] and (last.path / name).exists():
                try:
                    os.link(last.path / name, partial / name)
                except OSError:  # a file system without hard links
                    write_flushed(partial / name, (last.path / name).read_bytes())
                checksums[name], start = last.checksums[name], chunk["stop"]
                chunks.append(chunk)
        size = max(CHUNK_BYTES // replay.row_bytes, 1)
        for first in range(start, replay.total, size):
            stop = min(first + size, replay.total)
            name = f"replay-{first}-{stop}.safetensors"
            write(name, _serialise(replay.rows(range(first, stop))))
            chunks.append({"file": name, "start": first, "stop": stop, "full": stop - first == size})
        return chunks


def newest_weights(run: Path) -> Arrays | None:
    """Returns the variables in the newest intact checkpoint of a `run`, or None. It changes nothing in that run."""
    for path in _all(run / "checkpoints"):
        with contextlib.suppress(_Damaged):
            return _open(path).weights()
    return None


def write_state(path: Path, state: dict[str, Any]) -> None:
    """Writes a `state` of plain data and arrays as one file, which ends in a checksum."""
    arrays: Arrays = {}
    text = json.dumps(_split(state, arrays)).encode()
    data = _serialise(arrays | {"json": np.frombuffer(text, np.uint8)})
    write_atomically(path, data + zlib.crc32(data).to_bytes(4))


def read_state(path: Path) -> dict[str, Any]:
    """Returns what `write_state` wrote."""
    try:
        with _reading(path):
            content = path.read_bytes()
            data, checksum = content[:-4], int.from_bytes(content[-4:])
            if zlib.crc32(data) != checksum:
                raise ValueError
            arrays = {key: np.array(array) for key, array in safetensors.numpy.load(data).items()}
            return dict(_join(json.loads(arrays["json"].tobytes()), arrays))
    except (_Damaged, safetensors.SafetensorError) as fault:
        raise FileError(f"{path} is damaged ({fault}). Restore it from a copy, or delete it.") from None


def _all(folder: Path) -> list[Path]:
    """Returns the checkpoints' folders, the newest first."""
    paths = [path for path in folder.glob("step-*") if re.fullmatch(r"step-\d+(\.old)?", path.name)]
    return sorted(paths, key=lambda path: (-int(path.stem[5:]), path.suffix))


def _open(path: Path) -> Checkpoint:
    """Returns a checkpoint whose files have been verified, except for the replay buffer's chunks."""
    with _reading(path / "manifest.json") as file:
        manifest = read_json(file)
        check_format(path, "checkpoint", manifest["format"], FORMAT)
        body = {"checksums": manifest["checksums"], "chunks": manifest["chunks"]}
        if zlib.crc32(json.dumps(body).encode()) != manifest["checksum"]:
            raise ValueError
        _check_names(body["checksums"], body["chunks"])
    for name in _FILES:
        _verify(path / name, body["checksums"][name])
    return Checkpoint(path, body["checksums"], body["chunks"], manifest["format"])


def _with_chunks_verified(checkpoint: Checkpoint, may_lose_chunks: bool) -> Checkpoint:
    intact, lost = [], []
    for chunk in checkpoint.chunks:
        try:
            _verify(checkpoint.path / chunk["file"], checkpoint.checksums[chunk["file"]])
            intact.append(chunk)
        except _Damaged:
            if not may_lose_chunks:
                raise
            lost.append(chunk)
    return replace(checkpoint, chunks=intact, lost=lost)


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[Path]:
    """Reports whatever goes wrong in reading a file as damage to it."""
    try:
        _check_size(file)
        yield file
    except FileNotFoundError:
        raise _Damaged(f"{file.name} is missing") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise _Damaged(f"{file.name} is cut short or altered") from None


def _check_names(checksums: dict[str, int], chunks: list[dict[str, Any]]) -> None:
    """Refuses a manifest that names anything but a checkpoint's own files, since a save links to those names."""
    replay = {f"replay-{chunk['start']:d}-{chunk['stop']:d}.safetensors": chunk["file"] for chunk in chunks}
    if len(replay) < len(chunks) or set(checksums) != {*_FILES, *replay} or list(replay) != list(replay.values()):
        raise ValueError


def _check_size(file: Path) -> None:
    try:
        check_size(file, limits.MOST_JSON_BYTES if file.suffix == ".json" else limits.MOST_CHECKPOINT_FILE_BYTES)
    except FileError as error:
        raise _Damaged(str(error).replace(str(file), file.name).partition(". ")[0]) from None


def _verify(path: Path, expected: int) -> None:
    with _reading(path), path.open("rb") as file:
        checksum = 0
        while block := file.read(CHUNK_BYTES):
            checksum = zlib.crc32(block, checksum)
        if checksum != expected:
            raise ValueError


def _serialise(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def _split(tree: Any, arrays: Arrays) -> Any:
    """Returns the tree as JSON, with its arrays moved to `arrays`."""
    if isinstance(tree, np.ndarray | np.generic):
        arrays[name := str(len(arrays))] = np.asarray(tree)
        return {_ARRAY: name}
    if isinstance(tree, dict):
        return {key: _split(value, arrays) for key, value in tree.items()}
    return [_split(item, arrays) for item in tree] if isinstance(tree, list | tuple) else tree


def _join(tree: Any, arrays: Arrays) -> Any:
    if isinstance(tree, dict):
        return arrays[tree[_ARRAY]] if _ARRAY in tree else {k: _join(v, arrays) for k, v in tree.items()}
    return [_join(item, arrays) for item in tree] if isinstance(tree, list) else tree
