"""What rlkit asks of a GPU, with mocks in the place of TensorFlow and the driver."""

import os
from pathlib import Path
from unittest import mock

import pytest

from rlkit.agent import fitting
from rlkit.system import backend, machine, tensorflow_import
from rlkit.tools.jobs import local
from rlkit.tools.jobs.job import Job, Needs
from rlkit.training.resolving import resolve


def test_float32_is_exact_and_memory_grows():
    config = mock.Mock(list_physical_devices=lambda kind: ["card"])
    tensorflow_import.set_up_gpus(config)
    config.experimental.enable_tensor_float_32_execution.assert_called_with(False)
    config.experimental.set_memory_growth.assert_called_with("card", True)


def test_memory_still_grows_when_the_cpu_is_split(monkeypatch):
    seen, tf = [], mock.MagicMock()
    tf.config.get_logical_device_configuration.return_value = None
    tf.config.list_logical_devices = lambda: seen.append(os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"))
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.setattr(backend, "tf", tf)
    monkeypatch.setattr(backend, "find_device", str)
    backend.find_devices(["cpu:0", "cpu:1"])
    assert seen == ["true"] and "TF_FORCE_GPU_ALLOW_GROWTH" not in os.environ


@pytest.mark.parametrize(
    ("device", "cards", "cpu_has_it", "expected"),
    [
        ("auto", [(8, 6)], False, "bfloat16"),
        ("gpu", [(7, 5)], True, "float32"),
        ("cpu", [(8, 6)], False, "float32"),
        ("auto", [], True, "bfloat16"),
    ],
)
def test_automatic_precision_goes_by_the_learners_device(device, cards, cpu_has_it, expected, monkeypatch):
    tf = mock.Mock()
    tf.config.get_visible_devices.return_value = cards
    tf.config.experimental.get_device_details = lambda card: {"compute_capability": card}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(backend, "tf", tf)
    monkeypatch.setattr(fitting, "has_bfloat16", lambda: cpu_has_it)
    assert resolve("dqn", "CartPole-v1", {"precision": "auto", "device": device}, {}).agent.precision == expected


@pytest.mark.parametrize(("jobs", "expected"), [(None, "abaa"), (6, "ababab")])
def test_a_card_takes_as_many_jobs_as_its_memory_holds(jobs, expected, monkeypatch):
    answers = {("uuid",): "a\nb\n", ("memory.free", "--id=a"): "7000\n", ("memory.free", "--id=b"): "900\n"}
    given = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "_ask_nvidia", lambda *question: answers[question])
    monkeypatch.setattr(machine, "cores", lambda: 64)
    monkeypatch.setattr(machine, "affinity", lambda: list(range(64)))
    monkeypatch.setattr(local, "JobProcess", lambda job, folder, variables, cores: given.append(variables))
    pool, needs = local.LocalPool(jobs, Path()), Needs(1, True)
    while pool.has_room(needs):
        pool.start(Job("job", "dqn", "CartPole-v1", {}, 1, 1, Path("seed-1"), needs))
    assert "".join(variables["CUDA_VISIBLE_DEVICES"] for variables in given) == expected
    assert pool.has_room(Needs(1, False)) == (jobs is None)
