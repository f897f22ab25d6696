"""What a host program keeps of its process."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from rlkit.system.blas import OneBlasThread
from rlkit.system.signals import StopSignals

ROOT = Path(__file__).parents[2]


@pytest.fixture
def handle():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_ignored_signal_stays_ignored(number, handle):
    handle(number, signal.SIG_IGN)
    with StopSignals() as signals:
        signal.raise_signal(number)
    assert signals.received is None


def test_a_hosts_handler_gets_the_signal_after_the_save(handle):
    events = []
    handle(signal.SIGTERM, lambda *_: events.append("handled"))
    with pytest.raises(SystemExit, match="143"), StopSignals():
        signal.raise_signal(signal.SIGTERM)
        events.append("saved")
    assert events == ["saved", "handled"]


def test_a_hosts_own_use_of_sighup_stops_nothing(handle):
    events = []
    handle(signal.SIGHUP, lambda *_: events.append("reloaded"))
    with StopSignals() as signals:
        signal.raise_signal(signal.SIGHUP)
    assert (events, signals.received) == (["reloaded"], None)


def test_a_closing_terminals_further_signals_do_not_cut_the_save_short(handle):
    handle(signal.SIGHUP, signal.SIG_DFL)
    saved = False
    with pytest.raises(SystemExit, match="129"), StopSignals():
        assert callable(signal.getsignal(signal.SIGHUP))  # or the next line would end the tests
        for number in (signal.SIGHUP, signal.SIGHUP, signal.SIGTERM):
            signal.raise_signal(number)
        saved = True
    assert saved


def test_a_second_sigterm_gives_143_whatever_the_interrupted_code_makes_of_it(handle):
    handle(signal.SIGTERM, signal.SIG_DFL)
    with pytest.raises(SystemExit, match="143"), StopSignals():
        try:
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise ConnectionError("the simulator was cut off")


def test_a_handler_that_is_set_during_a_run_stays(handle):
    with StopSignals():
        handle(signal.SIGTERM, print)
    assert signal.getsignal(signal.SIGTERM) is print


def test_blas_is_limited_only_from_the_main_thread_and_only_for_a_while():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def within():
        with OneBlasThread() as limit:
            with limit.lifted():
                lifted = threads()
            return threads(), lifted

    np.ones(2) @ np.ones(2)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as background:
        assert (within(), background.submit(within).result(), threads()) == (({1}, {2}), ({2}, {2}), {2})


HOST = """
import multiprocessing, os, sys, rlkit
from rlkit.system.backend import tf

def in_a_fork(function):
    (child := multiprocessing.get_context("fork").Process(target=function, daemon=True)).start()
    child.join(120)
    child.kill()
    print(child.exitcode)

def agent():
    from gymnasium import spaces
    rlkit.agents.DQN(spaces.Discrete(2), spaces.Discrete(2))

class Spy:
    def find_spec(self, name, *_):
        if name == "keras":
            os.write(2, f"importing at level {os.environ.get('TF_CPP_MIN_LOG_LEVEL')}".encode())

sys.meta_path.insert(0, Spy())
tf.float32
in_a_fork(lambda: tf.ones(2))
tf.ones(2)
in_a_fork(agent)
in_a_fork(lambda: rlkit.train("dqn", "CartPole-v1", out="run"))
in_a_fork(lambda: rlkit.resume("run"))
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    bare = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    folder = tmp_path_factory.mktemp("host")
    return subprocess.run(
        [sys.executable, "-c", HOST], capture_output=True, text=True, env=bare, cwd=folder, check=True
    )


def test_a_host_keeps_standard_error_and_tensorflows_warnings(host):
    assert "importing at level None" in host.stderr


def test_a_fork_is_refused_once_tensorflow_has_run(host):
    assert host.stdout.split() == ["0", "1", "1", "1"]
    assert len(re.findall(r"rlkit\.errors\.Error: .*forked.*spawn", host.stderr)) == 3


@pytest.mark.parametrize(
    ("effect", "module"),
    [
        (r"signal\.signal\(", "signals.py"),
        (r"os\.dup2|sys\.std(out|err) =", "streams.py"),
        (r"gc\.(dis|en)able|logging\.disable", "tensorflow_import.py"),
        (r"random\.seed", "process.py"),
        (r"subprocess\.Popen\(", "children.py"),
    ],
)
def test_one_module_makes_each_side_effect(effect, module):
    files = [file for name in ("rlkit", "envs", "agents") for file in (ROOT / name).rglob("*.py")]
    found = [file for file in files if re.search(effect, file.read_text("utf-8"))]
    assert found == [ROOT / "rlkit/system" / module]
