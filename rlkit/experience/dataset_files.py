"""Reads and writes datasets as they are stored: `.npz` files with D4RL's keys, and local Minari datasets.

Both become a table, which is a dict of arrays with a row for each step. A part of a Dict or Tuple has its path after
the key, as in `observations/goal`.
"""

from __future__ import annotations

import os
import shutil
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.envs import spaces
from rlkit.errors import FileError, SettingError, SpaceError, install_hint, suggest
from rlkit.experience.ram import available_bytes
from rlkit.spaces.observations import Arrays, Space
from rlkit.system.files import cannot_write, check_output, user_path
from rlkit.system.internals import import_minari_hdf5

MINARI = "minari:"
_KEYS = (
    "observations", "next_observations", "actions", "rewards", "terminals", "timeouts",
    "action_masks", "next_action_masks",
)  # fmt: skip


def key_of(name: str, path: tuple[Any, ...]) -> str:
    """The key of the part of `name` at `path`."""
    return "/".join(map(str, (name, *path)))


def locate(source: str | os.PathLike[str]) -> str:
    """The dataset's name, as it holds in any working directory."""
    if isinstance(source, str) and source.startswith(MINARI):
        return source
    path = user_path(source)
    if path.suffix.lower() != ".npz":
        raise SettingError(f"{path} names no dataset. Give FILE.npz, or minari:ID for a local Minari dataset.")
    return str(path.absolute())


def read_table(source: str, action_space: Space) -> Arrays:
    """The arrays of a dataset. Refuses one that declares another action space."""
    return _read_minari(source, action_space) if source.startswith(MINARI) else _read_npz(Path(source))


def check_new(source: str) -> None:
    """Refuses a name that is taken or cannot be written."""
    path = _minari_folder(source) if source.startswith(MINARI) else Path(source)
    if os.path.lexists(path):
        raise FileError(f"{source} already exists, and is never overwritten. Choose another name, or delete it.")
    if not source.startswith(MINARI):
        check_output(path, (".npz",))


def write_table(source: str, table: Arrays, observation_space: Any, action_space: Any) -> None:
    """Writes a new dataset. The table has every key but perhaps the masks, and its last row ends an episode."""
    check_new(source)
    if source.startswith(MINARI):
        _write_minari(source, table, observation_space, action_space)
    else:
        _write_npz(Path(source), table)


def _read_npz(path: Path) -> Arrays:
    if not os.path.isfile(path):
        raise FileError(f"There is no dataset {path}. Check the setting dataset, or write one with `rlkit record`.")
    key, table = None, {}
    try:
        with zipfile.ZipFile(path) as file:
            wanted = [x for x in file.infolist() if x.filename.removesuffix(".npy").split("/")[0] in _KEYS]
            if (size := sum(member.file_size for member in wanted)) > available_bytes():
                raise FileError(f"{path} unpacks to {size / 1e9:.2f} GB, which is more than is free. Use fewer rows.")
            for member in wanted:
                key = member.filename.removesuffix(".npy")
                with file.open(member) as opened:
                    table[key] = np.lib.format.read_array(opened, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which are never unpickled" if "allow_pickle" in str(error) else error
        raise FileError(
            f"Cannot read {f'{key} in ' if key else ''}{path}: {cause}. Save arrays of numbers with numpy.savez, "
            "and each entry of a Dict under a key of its own, such as observations/goal."
        ) from None
    return table


def _write_npz(path: Path, table: Mapping[str, Any]) -> None:
    try:
        with path.open("xb") as file:
            try:
                np.savez_compressed(file, **table)
            except BaseException:
                path.unlink()
                raise
    except OSError as error:
        raise cannot_write(path, error) from None


def _minari() -> Any:
    try:
        return import_minari_hdf5()
    except ImportError as error:
        hint = install_hint("minari[hdf5]" if error.name != "PIL" else "pillow", "minari")
        raise SettingError(f"Minari datasets need {error.name or 'h5py'}. {hint}") from None


def _minari_folder(source: str) -> Path:
    minari, name = _minari(), source.removeprefix(MINARI)
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):
        raise SettingError(f"{name!r} is no Minari id. Write it as NAME-v0 or NAMESPACE/NAME-v0.") from None
    try:
        return Path(minari.storage.get_dataset_path(name))
    except OSError as error:
        raise FileError(f"Cannot use Minari's folder: {error}. Set MINARI_DATASETS_PATH to another.") from None


def _read_minari(source: str, action_space: Space) -> Arrays:
    minari, folder, name = _minari(), _minari_folder(source), source.removeprefix(MINARI)
    if not (folder / "data").is_dir():
        local = minari.list_local_datasets()
        raise FileError(
            f"There is no Minari dataset {name} in {minari.storage.get_dataset_path()}, and rlkit downloads none. "
            f"Fetch it with `minari download {name}`. {suggest(name, local) if local else ''}".strip()
        )
    try:
        declared = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder / "data")
        if not {"observation_space", "action_space"} <= declared.keys():  # Minari would run the code that it names
            raise ValueError("its metadata lacks the spaces")
        dataset = minari.load_dataset(name, download=False)
        episodes = list(dataset.iterate_episodes())
    except Exception as error:  # each of its storage formats has errors of its own
        raise FileError(f"Cannot read {source} ({type(error).__name__}: {error}). Fetch or record it again.") from None
    if not _is_alike(spaces.describe(dataset.action_space), action_space):
        raise SpaceError(
            f"In the dataset {source}, actions are in {dataset.action_space}, and the environment takes "
            f"{action_space}. Use the environment and the wrappers that it was recorded with."
        )
    tables = [_episode_table(source, episode) for episode in episodes]
    shared = [key for key in tables[0] if all(key in table for table in tables)] if tables else []
    try:
        return {key: np.concatenate([table[key] for table in tables]) for key in shared}
    except ValueError as error:
        raise SpaceError(f"The episodes of {source} have arrays of different shapes ({error}). Fix them.") from None


def _is_alike(one: Space, other: Space) -> bool:
    """Whether two described spaces differ in their dtypes at most."""
    if "spaces" in one and "spaces" in other:
        return one["keys"] == other["keys"] and all(map(_is_alike, one["spaces"], other["spaces"]))
    if any(one.get(key) != other.get(key) for key in ("kind", "shape", "sizes", "starts")):
        return False
    return all(np.allclose(np.array(one[k], float), np.array(other[k], float)) for k in ("low", "high") if k in one)


def _episode_table(source: str, episode: Any) -> Arrays:
    steps = len(episode.rewards)
    table = {"rewards": episode.rewards, "terminals": episode.terminations, "timeouts": np.array(episode.truncations)}
    table |= dict(_flattened("actions", episode.actions))
    seen = dict(_flattened("observations", episode.observations))
    masks = (episode.infos or {}).get("action_mask")
    seen |= {"action_masks": masks} if isinstance(masks, np.ndarray) else {}
    for key, array in (table | seen).items():
        if len(array) != (wanted := steps + 1 if key in seen else steps):
            raise SpaceError(
                f"In the dataset {source}, {key} of episode {episode.id} has {len(array):,} rows, and its {steps:,} "
                f"rewards call for {wanted:,}. Fix that episode."
            )
    table["timeouts"][-1:] = True  # an episode ends here whatever its flags say, and a termination wins
    return table | {key: x[:-1] for key, x in seen.items()} | {f"next_{key}": x[1:] for key, x in seen.items()}


def _flattened(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict | tuple):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(key_of(key, (name,)), part)
    else:
        yield key, np.asarray(value)


def _nested(space: Space, key: str, table: Arrays) -> Any:
    if "spaces" not in space:
        return table[key]
    parts = [_nested(part, key_of(key, (name,)), table) for name, part in zip(space["keys"], space["spaces"])]
    return dict(zip(space["keys"], parts)) if space["kind"] == "dict" else tuple(parts)


def _write_minari(source: str, table: Arrays, observation_space: Any, action_space: Any) -> None:
    minari, folder, episodes = _minari(), _minari_folder(source), []
    observed, acted = spaces.describe(observation_space), spaces.describe(action_space)
    stops = (np.flatnonzero(table["terminals"] | table["timeouts"]) + 1).tolist()
    for start, stop in zip([0, *stops], stops):
        own = {key: array[start:stop] for key, array in table.items()}
        own |= {key: np.concatenate([x, own[f"next_{key}"][-1:]]) for key, x in own.items() if f"next_{key}" in own}
        episode = minari.data_collector.EpisodeBuffer(
            observations=_nested(observed, "observations", own),
            actions=_nested(acted, "actions", own),
            rewards=own["rewards"],
            terminations=own["terminals"],
            truncations=own["timeouts"],
            infos={"action_mask": own["action_masks"].astype(np.int8)} if "action_masks" in own else {},
        )
        episodes.append(episode)
    given = {"observation_space": observation_space, "action_space": action_space, "algorithm_name": "rlkit"}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # they ask for an author and the like
            minari.create_dataset_from_buffers(source.removeprefix(MINARI), episodes, jpeg_encoding=False, **given)
    except BaseException as error:
        if "already exists" not in str(error):
            shutil.rmtree(folder, ignore_errors=True)
        if not isinstance(error, Exception):
            raise
        raise FileError(f"Minari cannot write {source} ({type(error).__name__}: {error}). Try an .npz file.") from None
