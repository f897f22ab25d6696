"""Reads a dataset's table from wherever it is kept, and writes new ones."""

from __future__ import annotations

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.envs.source import EnvSource
from rlkit.errors import FileError, SettingError, SpaceError
from rlkit.experience.datasets import minari_files, screens
from rlkit.experience.datasets.minari_files import MINARI
from rlkit.experience.datasets.origin import Origin
from rlkit.experience.datasets.table import Table, flattened, make_table, standard_keys
from rlkit.experience.ram import available_bytes
from rlkit.spaces.observations import Space
from rlkit.system.files import atomic_path, check_output, parse_json, user_path

IN_PYTHON = "<dict>"  # the name of a dataset that is given as arrays
_HDF5 = (".hdf5", ".h5")
_READ_ERRORS = (OSError, ValueError, TypeError, KeyError, EOFError, MemoryError, RuntimeError)
_SIGNATURE = b"rlkit "  # begins the zip comment of a recording, which `numpy.load` passes over


def locate(name: str | os.PathLike[str]) -> str:
    """Returns a dataset's name as it holds in any working directory."""
    if isinstance(name, str) and name.startswith(MINARI):
        return name
    if name == IN_PYTHON:
        raise SettingError("These settings are from a run whose dataset was a dict of arrays. Give dataset again.")
    path = user_path(name)
    if path.suffix.lower() not in (".npz", *_HDF5):
        raise SettingError(
            f"{path} names no dataset. Give FILE.npz, FILE.hdf5, or minari:ID for a local Minari dataset."
        )
    return str(path.absolute())


def read_table(dataset: str | Mapping[str, Any], action_space: Space, screen_size: int | None = None) -> Table:
    """Returns the table of a dataset.

    Args:
        dataset: What `locate` returned, or a dict of arrays, which stays as it is.
        action_space: The environment's. A dataset that declares another is refused.
        screen_size: For an Atari game, the side to which single screens are shrunk.
    """
    if isinstance(dataset, str) and dataset.startswith(MINARI):
        return minari_files.read(dataset, action_space, screen_size)
    table = _read_arrays(dataset)
    if screen_size:
        for key in {"observations", "next_observations"} & table.arrays.keys():
            table.arrays[key] = screens.shrink(table.arrays[key], screen_size)
    return table


def has_rewards(dataset: str | Mapping[str, Any]) -> bool:
    """Returns whether any of a dataset's rewards is other than 0. It reads no more than it must."""
    if isinstance(dataset, str) and dataset.startswith(MINARI):
        return minari_files.has_rewards(dataset)
    return _read_arrays(dataset, only="rewards").has_rewards


def check_new(name: str) -> None:
    """Refuses the name of a new dataset if it is taken or cannot be written."""
    path = minari_files.folder_of(name) if name.startswith(MINARI) else Path(name)
    if os.path.lexists(path):
        raise FileError(f"{name} already exists, and is never overwritten. Choose another name, or delete it.")
    if name.startswith(MINARI):
        minari_files.check_writable(path)
    else:
        check_output(path, (".npz",))


def write_table(name: str, arrays: dict[str, Any], source: EnvSource, spaces: tuple[Any, Any]) -> None:
    """Writes a new dataset, which is whole or absent at every moment.

    Args:
        name: What `locate` returned.
        arrays: D4RL's keys, with next observations and perhaps masks. The last row ends an episode.
        source: The environment that they were recorded on.
        spaces: Its observation space and its action space.
    """
    check_new(name)
    if name.startswith(MINARI):
        minari_files.write(name, arrays, source, spaces)
        return
    origin = Origin.of_source(source)
    comment = _SIGNATURE + json.dumps(origin and dataclasses.asdict(origin)).encode()
    with atomic_path(Path(name)) as partial:
        with partial.open("xb") as file:
            np.savez_compressed(file, **arrays)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.comment = comment if len(comment) < 2**16 else _SIGNATURE + b"null"
        check_new(name)


def _read_arrays(dataset: str | Mapping[str, Any], only: str | None = None) -> Table:
    if isinstance(dataset, Mapping):
        return _read_dict(dataset, only)
    if not os.path.isfile(dataset):
        raise FileError(f"There is no dataset {dataset}. Check the setting dataset, or write one with `rlkit record`.")
    return _read_hdf5(dataset, only) if dataset.lower().endswith(_HDF5) else _read_npz(dataset, only)


def _read_dict(given: Mapping[str, Any], only: str | None) -> Table:
    stored = dict(pair for key, value in given.items() for pair in flattened(str(key), value))
    arrays = {}
    for key in standard_keys(stored, only):
        try:
            arrays[key] = np.asarray(stored[key]).view()
        except (TypeError, ValueError) as error:
            raise SpaceError(f"In the dataset {IN_PYTHON}, {key} is no array ({error}). Make it one.") from None
        arrays[key].flags.writeable = False
    return make_table(IN_PYTHON, stored, arrays)


def _read_npz(path: str, only: str | None) -> Table:
    place, arrays = path, {}
    try:
        with zipfile.ZipFile(path) as file:
            by_rlkit = file.comment.startswith(_SIGNATURE)
            described = parse_json(file.comment.removeprefix(_SIGNATURE)) if by_rlkit else None
            origin = Origin(**described) if described else None
            stored = {member.filename.removesuffix(".npy"): member for member in file.infolist()}
            _check_fits(path, (stored[key].file_size for key in standard_keys(stored, only)))
            for key in standard_keys(stored, only):
                place = f"{key} in {path}"
                with file.open(stored[key]) as opened:
                    arrays[key] = np.lib.format.read_array(opened, allow_pickle=False)
    except (*_READ_ERRORS, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which are never unpickled" if "allow_pickle" in str(error) else error
        raise FileError(
            f"Cannot read {place}: {cause}. Save arrays of numbers with numpy.savez, "
            "and each entry of a Dict under a key of its own, such as observations/goal."
        ) from None
    return dataclasses.replace(make_table(path, stored, arrays), origin=origin, by_rlkit=by_rlkit)


def _read_hdf5(path: str, only: str | None) -> Table:
    import h5py  # only this format needs it

    try:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)  # which follows no link to another file
            stored = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
            _check_fits(path, (stored[key].nbytes for key in standard_keys(stored, only)))
            arrays = {key: np.asarray(stored[key]) for key in standard_keys(stored, only)}
    except _READ_ERRORS as error:
        raise FileError(f"Cannot read {path}: {error}. Fetch or save it again.") from None
    return make_table(path, stored, arrays)


def _check_fits(path: str, sizes: Iterable[int]) -> None:
    if (size := sum(sizes)) > available_bytes():
        raise FileError(f"{path} unpacks to {size / 1e9:.2f} GB, which is more than is free. Use fewer rows.")
