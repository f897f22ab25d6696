import errno
import itertools
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from rlkit import checkpoints
from rlkit.checkpoints import Checkpoints
from rlkit.errors import FileError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import ArraySpec
from rlkit.migrations.checkpoint import RunFacts
from rlkit.system.files import write_atomically

FOLDER = Path("checkpoints")
FACTS = RunFacts({}, {})


def state(mark):
    return {"agent": {"weights": {"w": np.full(3, mark, np.float32)}, "slots": [np.arange(2), 2**100]}}


def empty(capacity=100, width=2):
    spec = dict.fromkeys(("obs/vector", "next/obs/vector"), ArraySpec((width,), "float32"))
    return ReplayBuffer(capacity, spec | {"action": ArraySpec((1,), "int32"), "reward": ArraySpec((), "float32")})


def grow(replay, count):
    """Adds rows whose reward is their number."""
    rows = replay.rows(range(count))
    rows["reward"][:], rows["previous"][:] = range(replay.total, replay.total + count), -1
    replay.append(rows)
    return replay


def newest():
    warnings = []
    return Checkpoints(Path(), 3).newest(warnings.append), " ".join(warnings)


def flip(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 10 * empty().row_bytes)
    return Checkpoints(Path(), keep=2)


@pytest.mark.parametrize("links", [True, False])
def test_full_chunks_are_shared_and_restore_a_replay_that_wrapped(links, store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links here")

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    replay = empty()
    for step in (45, 90, 135):
        store.save(step, state(step), grow(replay, 45))
    name = "replay-80-90.safetensors"
    assert (FOLDER / "step-90" / name).samefile(FOLDER / "step-135" / name) == links
    assert not list(FOLDER.glob("step-135/replay-20-*"))
    shutil.rmtree(FOLDER / "step-90")
    restored, (checkpoint, _) = empty(), newest()
    restored.set_state(replay.get_state())
    checkpoint.restore_rows(restored)
    assert restored.rows(restored.live)["reward"].tolist() == list(range(35, 135))
    assert checkpoint.state(FACTS)["agent"]["slots"][1] == 2**100


def test_saving_and_restoring_hold_no_second_copy_of_the_replay(monkeypatch):
    monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 2**19)
    replay, restored = grow(empty(2000, 1000), 2000), empty(2000, 1000)
    restored.set_state(replay.get_state())
    tracemalloc.start()
    try:
        Checkpoints(Path(), 1).save(1, state(1), replay)
        newest()[0].restore_rows(restored)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2000 * replay.row_bytes / 5


@pytest.mark.parametrize("harm", [flip, Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("name", ["manifest.json", "state.json", "state.safetensors", "replay-10-20.safetensors"])
def test_damage_to_any_file_falls_back(name, harm, store):
    replay = empty()
    for step in (1, 2):
        store.save(step, state(step), grow(replay, 10))
    harm(FOLDER / "step-2" / name)
    checkpoint, warning = newest()
    assert checkpoint.state(FACTS)["agent"]["weights"]["w"][0] == 1
    assert name in warning and "Using step-1" in warning
    assert len(list(FOLDER.glob("damaged-step-2-*"))) == 1


def test_a_damaged_shared_chunk_costs_only_its_rows_and_the_next_checkpoint_is_whole(store):
    replay, warnings = empty(), []
    for step in (1, 2, 3):
        store.save(step, state(step), grow(replay, 45))
    flip(FOLDER / "step-2/replay-30-40.safetensors")  # of which half is still held
    (FOLDER / "step-3/replay-60-70.safetensors").unlink()
    for step in (3, 4):
        checkpoint, restored = store.newest(warnings.append), empty()
        restored.set_state(replay.get_state())
        checkpoint.restore_rows(replay := restored)
        assert checkpoint.path.name == f"step-{step}"
        assert replay.rows(replay.live)["reward"].tolist() == [*range(40, 60), *range(70, 135)]
        store.save(4, state(4), replay)
    assert len(warnings) == 1 and "without 2 of its 11 chunks" in warnings[0]


def test_the_number_of_arrays_does_not_grow_with_the_episodes():
    def arrays(episodes):
        replay = ReplayBuffer(episodes, {"obs/image": ArraySpec((1, 2, 2), "uint8", is_image=True)})
        images = np.zeros((episodes, 1, 2, 2), np.uint8)
        replay.append({"obs/image": images, "next/obs/image": images, "previous": np.full(episodes, -1)})
        Checkpoints(Path(), 1).save(episodes, state(1) | {"replay": replay.get_state()}, replay)
        return sum(len(safetensors.numpy.load_file(file)) for file in FOLDER.glob("*/*.safetensors"))

    assert arrays(3) == arrays(3000)


def test_a_run_never_starts_over_for_damage_or_a_newer_format(store):
    store.save(1, state(1), None)
    flip(FOLDER / "step-1/weights.safetensors")
    with pytest.raises(FileError, match=r"Every checkpoint.*weights\.safetensors"):
        newest()
    (FOLDER / "step-1/manifest.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(FileError, match=r"checkpoint format 4.*Upgrade"):
        newest()
    assert (FOLDER / "step-1").exists()


@pytest.mark.parametrize("step", [1, 2], ids=["the same step", "a later step"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_stops_at_any_point_leaves_a_whole_checkpoint(step, fault, monkeypatch):
    for point in itertools.count():
        shutil.rmtree(FOLDER, ignore_errors=True)
        store, replay, calls = Checkpoints(Path(), keep=1), grow(empty(), 10), itertools.count()
        store.save(1, state(1), replay)

        def failing(function, calls=calls, point=point):
            def call(*arguments):
                if next(calls) == point:
                    raise fault
                return function(*arguments)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing(lambda descriptor: None))
            patch.setattr(Path, "rename", failing(Path.rename))
            try:
                store.save(step, state(2), replay)
                break
            except (FileError, KeyboardInterrupt):
                pass
        checkpoint, warning = newest()
        assert checkpoint.chunks and not warning
        store.save(3, state(3), replay)
        assert os.listdir(FOLDER) == ["step-3"]
    assert point > 6
    assert (os.listdir(FOLDER), newest()[0].state(FACTS)["agent"]["weights"]["w"][0]) == ([f"step-{step}"], 2)


def test_a_file_that_cannot_be_written_keeps_its_old_content(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space left"):
        write_atomically(Path("file"), b"new")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"file": b"old"}
