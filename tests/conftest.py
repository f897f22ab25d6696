import gc
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

# The networks here are tiny, and tests run side by side.
for name in ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(name, "1")
# Compiling them takes far longer than running them, so XLA optimises nothing and writes LLVM's input without MLIR.
# The test of the installed wheel trains without these flags.
QUICK_TO_COMPILE = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
    "--xla_cpu_parallel_codegen_split_count=1",
)
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_TO_COMPILE))
# Some tests import TensorFlow before rlkit can choose this, and must still round as their subprocesses do.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Every run is signed in the user's config folder, which must not be the real one, in subprocesses either.
CONFIG_HOME = tempfile.TemporaryDirectory(prefix="rlkit-tests-")
os.environ["XDG_CONFIG_HOME"] = CONFIG_HOME.name
# A shell script's background job ignores SIGINT, and nohup SIGHUP. rlkit would leave them ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# What a Ray cluster spends CPU on unasked.
RAY_CHORES = (
    "RAY_enable_worker_prestart",
    "RAY_prestart_worker_first_driver",
    "RAY_enable_metrics_collection",
    "RAY_memory_monitor_refresh_ms",
    "RAY_task_events_report_interval_ms",
)

settings.register_profile(
    "rlkit", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("rlkit")


def pytest_collection_finish():
    """Makes tracing cheaper, which is much of what the tests do."""
    gc.freeze()  # what the imports made is no garbage
    gc.set_threshold(20_000)
    # Each operation of a graph records its Python stack for error messages, and under pytest that stack is deep.
    if stacks := sys.modules.get("tensorflow.python.util.tf_stack"):
        stack = stacks.extract_stack()
        stacks.extract_stack = lambda *_, **__: stack


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _ray_cluster():
    start = runpy.run_path(Path(__file__).parents[1] / "benchmarks/loopback_ray.py")["cluster"]
    with mock.patch.dict(os.environ, dict.fromkeys(RAY_CHORES, "0")), start(2) as made:
        yield made


@pytest.fixture
def cluster(_ray_cluster):
    """A head and two nodes of two CPUs each, for tests that are marked `ray`."""
    while len(_ray_cluster.worker_nodes) < 2:
        _ray_cluster.add_node(num_cpus=2)
    return _ray_cluster


@pytest.fixture
def cli(capsys):
    """Runs `rlkit WORD...` in this process."""
    from rlkit.cli import main

    def run(*words):
        capsys.readouterr()
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    return run
