import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

SUPPORT = Path(__file__).parent / "support"


@pytest.fixture(autouse=True)
def _support_is_importable(monkeypatch):
    monkeypatch.syspath_prepend(SUPPORT)


@pytest.fixture
def small():
    """Settings for a run of DQN or DDPG that takes a moment, since it compiles nothing and seldom learns."""
    return {
        "recipe": "none",
        "steps": 400,
        "num_envs": 1,
        "eval_every": 0,
        "summaries": ["scalars"],
        "eager": True,
        "hidden": [4],
        "replay_size": 1000,
        "warmup": 100,
        "batch_size": 4,
        "update_every": 100,
        "updates": 1,
    }


@pytest.fixture
def python():
    """Starts Python in a process group of its own, as a shell would."""
    started = []

    def start(*words):
        paths = filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, *map(str, words)]
        started.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, process_group=0))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture
def lines():
    return lambda path: [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def events():
    """The step and the value of each TensorBoard summary in a run, by tag."""
    from tensorboard.compat.proto.event_pb2 import Event

    def read(run):
        found = {}
        for file in sorted(Path(run).glob("events.out.*")):
            data = file.read_bytes()
            while data:
                size = int.from_bytes(data[:8], "little")
                event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
                for value in event.summary.value:
                    found.setdefault(value.tag, []).append((event.step, value))
        return found

    return read
