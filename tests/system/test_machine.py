"""A container's CPU quota, which loky reads from the cgroup files."""

import os
import subprocess
from pathlib import Path

import loky.backend.context
import pytest

import rlkit
from rlkit.system import backend, machine, process
from rlkit.tools import plot
from rlkit.training import threads
from rlkit.training.resolving import resolve


@pytest.fixture(autouse=True)
def _two_of_many_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(machine, "affinity", lambda: list(range(64)))
    monkeypatch.setattr(loky.backend.context, "_cpu_count_cgroup", lambda count: 2)


def test_threads_keep_to_the_quota():
    setup = resolve("dqn", "CartPole-v1", {"hidden": [512]}, {})
    assert (machine.cores(), threads.learner_threads(setup), threads.worker_threads(setup)) == (2, 2, 2)


def test_a_suite_runs_as_many_trials_as_the_quota_allows_and_pins_none(cli, monkeypatch):
    running, seen = set(), []

    class Trial:
        pid, returncode = None, -9

        def __init__(self, words, env, **options):
            running.add(self)
            seen.append((len(running), env["LOKY_MAX_CPU_COUNT"]))

        def poll(self):
            running.discard(self)
            return self.returncode

        wait = poll

    Path("s.toml").write_text('seeds = [1, 2, 3]\n[rows.a]\nagent = "dqn"\nenv = "CartPole-v1"')
    monkeypatch.setattr(plot, "can_plot", lambda: False)
    monkeypatch.setattr(subprocess, "Popen", Trial)
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: pytest.fail("pinned"), raising=False)
    assert "3 runs to do on 2 cores" in cli("bench", "s.toml").err
    assert seen == [(1, "1"), (2, "1"), (1, "1")]


@pytest.mark.parametrize(
    ("device", "ours", "told", "visible"),
    [("auto", True, True, "0"), ("cpu", True, False, ""), ("cpu", False, False, "0")],
)
def test_an_unusable_card_is_reported_and_device_cpu_hides_it(device, ours, told, visible, monkeypatch, capsys):
    backend.find_device("auto")  # TensorFlow starts, and sees no card
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(process, "_ours_since", 0.0 if ours else None)
    rlkit.train("dqn", "CartPole-v1", steps=1, hidden=[2], eval_every=0, device=device, progress=False)
    assert (("and-cuda" in capsys.readouterr().err), os.environ["CUDA_VISIBLE_DEVICES"]) == (told, visible)
