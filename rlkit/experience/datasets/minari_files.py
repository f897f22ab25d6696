"""Reads and writes local Minari datasets."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlkit.envs import spaces
from rlkit.envs.masks import leaves_of
from rlkit.envs.source import EnvSource
from rlkit.errors import Error, FileError, SettingError, SpaceError, install_hint, suggest
from rlkit.experience.datasets import screens
from rlkit.experience.datasets.origin import Origin, spec_of
from rlkit.experience.datasets.table import Table, flattened, key_of
from rlkit.experience.ram import available_bytes
from rlkit.spaces.observations import Arrays, Space
from rlkit.system.files import atomic_path, cannot_write
from rlkit.system.internals import import_minari_hdf5
from rlkit.system.secrets import secrets_in, without_secrets

MINARI = "minari:"
_RECORDED_ON = "rlkit_origin"  # in the metadata of rlkit's own recordings
_LEAST_JPEG_SIDE = 32  # of the arrays that Minari takes for pictures
_DARKEST_PICTURE = 64  # an array whose values all stay below this holds codes


def folder_of(name: str) -> Path:
    """Returns the absolute path of the dataset `minari:ID`, which need not exist."""
    minari, dataset_id = _minari(), name.removeprefix(MINARI)
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise SettingError(f"{dataset_id!r} is no Minari id. Write it as NAME-v0 or NAMESPACE/NAME-v0.") from None
    try:
        return Path(minari.storage.get_dataset_path(dataset_id)).absolute()
    except OSError as error:
        raise FileError(f"Cannot use Minari's folder: {error}. Set MINARI_DATASETS_PATH to another.") from None


def check_writable(folder: Path) -> None:
    """Refuses a new dataset's folder that cannot be made."""
    nearest = next(parent for parent in folder.parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise FileError(f"Cannot write in {nearest}. Set MINARI_DATASETS_PATH to a folder that you may write to.")


def read(name: str, action_space: Space, screen_size: int | None) -> Table:
    """Returns the table of `minari:ID`, which holds each observation once. The arguments are those of `read_table`."""
    with _opened(name) as dataset:
        if not _is_alike(spaces.describe(dataset.action_space), action_space):
            raise SpaceError(
                f"In the dataset {name}, actions are in {dataset.action_space}, and the environment takes "
                f"{action_space}. Use the environment and the wrappers that it was recorded with."
            )
        declared = dataset.storage.metadata
        if by_rlkit := _RECORDED_ON in declared:
            origin = declared[_RECORDED_ON] and Origin(**declared[_RECORDED_ON])
        else:
            origin = dataset.env_spec and Origin.of_spec(dataset.env_spec)
        arrays, finals = _gather(name, dataset, screen_size)
        table = Table(name, arrays, finals=finals, origin=origin, by_rlkit=by_rlkit)
        if declared.get("jpeg_encoding", True) and arrays and not screen_size:
            _refuse_blurred_codes(table, spaces.describe(dataset.observation_space))
    return table


def has_rewards(name: str) -> bool:
    """Returns whether any reward in `minari:ID` is other than 0."""
    with _opened(name) as dataset:
        return any(np.any(episode.rewards) for episode in dataset.iterate_episodes())


def write(name: str, arrays: Arrays, source: EnvSource, of_env: tuple[Any, Any]) -> None:
    """Writes `minari:ID`. The arguments are those of `write_table`."""
    minari, folder, dataset_id = _minari(), folder_of(name), name.removeprefix(MINARI)
    observation_space, action_space = map(_without_slashes, of_env)
    origin = Origin.of_source(source)
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": "rlkit"}
    metadata[_RECORDED_ON] = origin and dataclasses.asdict(origin)
    try:
        namespace = dataset_id.rpartition("/")[0]
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        with atomic_path(folder) as partial:
            partial.mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                partial / "data", observation_space, action_space, _recoverable_spec(source), jpeg_encoding=False
            )
            storage.update_metadata(metadata)
            storage.update_episodes(
                _episodes(arrays, spaces.describe(observation_space), spaces.describe(action_space))
            )
            for path in storage.data_path.iterdir():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
    except OSError as error:
        raise cannot_write(folder, error) from None
    except (ValueError, TypeError, NotImplementedError) as error:
        raise FileError(f"Minari cannot write {name} ({type(error).__name__}: {error}). Try an .npz file.") from None


def make_recorded_env(description: dict[str, Any], render_mode: str | None = None) -> gym.Env[Any, Any]:
    """Makes an environment as rlkit wrapped it. Stored datasets name this function, for `recover_environment`."""
    return EnvSource.from_description(description).make_env(render_mode)


def _minari() -> Any:
    try:
        return import_minari_hdf5()
    except ImportError as error:
        hint = install_hint("minari[hdf5]" if error.name != "PIL" else "pillow", "minari")
        raise SettingError(f"Minari datasets need {error.name or 'h5py'}. {hint}") from None


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Any]:
    """Yields Minari's own dataset, and turns the errors of reading it into a FileError."""
    minari, folder, dataset_id = _minari(), folder_of(name), name.removeprefix(MINARI)
    if not (folder / "data").is_dir():
        local = minari.list_local_datasets()
        raise FileError(
            f"There is no Minari dataset {dataset_id} in {minari.storage.get_dataset_path()}, and rlkit downloads "
            f"none. Fetch it with `pip install 'minari[hf]'` and `minari download {dataset_id}`. "
            f"{suggest(dataset_id, local) if local else ''}".strip()
        )
    try:
        declared = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder / "data")
        if not {"observation_space", "action_space"} <= declared.keys():  # Minari would run the code that it names
            raise ValueError("its metadata lacks the spaces")
        yield minari.MinariDataset(folder / "data")
    except Error:
        raise
    except Exception as error:  # each of its storage formats has errors of its own
        raise FileError(f"Cannot read {name} ({type(error).__name__}: {error}). Fetch or record it again.") from None


def _is_alike(one: Space, other: Space) -> bool:
    """Returns whether two described spaces differ in their dtypes at most."""
    first, second = ({key_of("", path): part for path, part in leaves_of(space)} for space in (one, other))
    return first.keys() == second.keys() and all(_is_alike_part(first[key], second[key]) for key in first)


def _is_alike_part(one: Space, other: Space) -> bool:
    if any(one.get(key) != other.get(key) for key in ("kind", "shape", "sizes", "starts")):
        return False
    return all(np.allclose(np.array(one[k], float), np.array(other[k], float)) for k in ("low", "high") if k in one)


def _gather(name: str, dataset: Any, screen_size: int | None) -> tuple[Arrays, Arrays]:
    """Returns the steps and the finals under the keys that all episodes have. It holds one episode at a time."""
    arrays: Arrays = {}
    finals: list[Arrays] = []
    row = 0
    for episode in filter(len, dataset.iterate_episodes()):
        steps, final = _split(name, episode, screen_size)
        if not finals:
            if (size := dataset.total_steps * sum(x[0].nbytes for x in steps.values())) > available_bytes():
                raise FileError(f"{name} unpacks to {size / 1e9:.2f} GB, which is more than is free. Use fewer rows.")
            arrays = {key: np.empty((dataset.total_steps, *x.shape[1:]), x.dtype) for key, x in steps.items()}
        arrays = {key: x.astype(np.result_type(x, steps[key]), copy=False) for key, x in arrays.items() if key in steps}
        for key, array in arrays.items():
            if (shape := steps[key].shape[1:]) != array.shape[1:]:
                raise SpaceError(f"In the dataset {name}, {key} changes to the shape {shape} in row {row}. Fix it.")
            array[row : row + len(episode)] = steps[key]
        finals.append(final)
        row += len(episode)
    joined = {f"final_{key}": np.concatenate([x[key] for x in finals]) for key in arrays if key in finals[0]}
    return {key: array[:row] for key, array in arrays.items()}, joined


def _split(name: str, episode: Any, screen_size: int | None) -> tuple[Arrays, Arrays]:
    """Returns an episode's steps, and what was seen after each that ends it."""
    steps = {"rewards": episode.rewards, "terminals": episode.terminations, "timeouts": np.array(episode.truncations)}
    steps |= {key: np.asarray(x) for key, x in flattened("actions", episode.actions, dict | tuple)}
    seen = {key: np.asarray(x) for key, x in flattened("observations", episode.observations, dict | tuple)}
    if screen_size:
        seen = {key: screens.shrink(x, screen_size) for key, x in seen.items()}
    if isinstance(masks := (episode.infos or {}).get("action_mask"), np.ndarray):
        seen["action_masks"] = masks
    for key, array in (steps | seen).items():
        if len(array) != (wanted := len(episode) + (key in seen)):
            raise SpaceError(
                f"In the dataset {name}, {key} of episode {episode.id} has {len(array):,} rows, and its "
                f"{len(episode):,} rewards call for {wanted:,}. Fix that episode."
            )
    if not steps["terminals"][-1]:
        steps["timeouts"][-1] = True  # an episode ends here, whatever its flags say
    ends = np.flatnonzero(np.logical_or(steps["terminals"], steps["timeouts"]))
    return steps | {key: x[:-1] for key, x in seen.items()}, {key: x[ends + 1] for key, x in seen.items()}


def _refuse_blurred_codes(table: Table, observation_space: Space) -> None:
    """Refuses a grid of codes that Minari has taken for a picture, and stored as JPEG."""
    for path, part in leaves_of(observation_space):
        key, shape = key_of("observations", path), part.get("shape", ())
        is_bytes = [part.get(name) for name in ("dtype", "low", "high")] == ["uint8", [0], [255]]
        is_picture = len(shape) >= 2 and min(shape[:2]) >= _LEAST_JPEG_SIDE and shape[2:] in ([], [3])
        if is_bytes and is_picture and 0 < (most := table.arrays[key].max()) < _DARKEST_PICTURE:
            fault = f"holds codes of at most {most}, which JPEG has blurred from row 0 on"
            table.refuse(key, fault, "Record it again with jpeg_encoding=False.")


def _recoverable_spec(source: EnvSource) -> EnvSpec | None:
    """Returns the spec from which Minari makes the environment again. A callable and a team have none."""
    if source.id is None or source.agents:
        return None
    spec, wrapping = spec_of(source), source.wrapping
    is_wrapped = wrapping.wrappers or wrapping.action_repeat > 1 or wrapping.previous_action_reward or source.frames > 1
    if spec and isinstance(spec.entry_point, str) and not (is_wrapped or source.atari or secrets_in(spec.kwargs)):
        return dataclasses.replace(spec, vector_entry_point=None)
    entry_point = f"{__name__}:{make_recorded_env.__name__}"
    description = without_secrets(source.describe())
    return EnvSpec(spec.id if spec else "Recorded-v0", entry_point, kwargs={"description": description})


def _without_slashes(space: gym.Space[Any]) -> gym.Space[Any]:
    """Returns a space in which a key such as `rlkit/agent_id` is a Dict within a Dict, as HDF5 would store it."""
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_without_slashes, space))
    if not isinstance(space, gym.spaces.Dict):
        return space
    parts: dict[str, Any] = {}
    for key, part in space.items():
        outer, slash, inner = str(key).partition("/")
        parts[outer] = gym.spaces.Dict({**parts.get(outer, {}), inner: part}) if slash else part
    return gym.spaces.Dict({key: _without_slashes(part) for key, part in parts.items()})


def _episodes(arrays: Arrays, observation_space: Space, action_space: Space) -> Iterator[Any]:
    stops = (np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1).tolist()
    for start, stop in zip([0, *stops], stops):
        own = {key: array[start:stop] for key, array in arrays.items()}
        own |= {key: np.concatenate([x, own[f"next_{key}"][-1:]]) for key, x in own.items() if f"next_{key}" in own}
        yield _minari().data_collector.EpisodeBuffer(
            observations=_nested(observation_space, "observations", own),
            actions=_nested(action_space, "actions", own),
            rewards=own["rewards"],
            terminations=own["terminals"],
            truncations=own["timeouts"],
            infos={"action_mask": own["action_masks"].astype(np.int8)} if "action_masks" in own else {},
        )


def _nested(space: Space, key: str, arrays: Arrays) -> Any:
    if "spaces" not in space:
        return arrays[key]
    parts = [_nested(part, key_of(key, (name,)), arrays) for name, part in zip(space["keys"], space["spaces"])]
    return dict(zip(space["keys"], parts)) if space["kind"] == "dict" else tuple(parts)
