import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from rlkit.errors import EnvError, SettingError
from rlkit.workers.runtimes.base import Lost
from rlkit.workers.runtimes.processes import Processes
from rlkit.workers.runtimes.ray_actors import RayActors

RAY = pytest.param("ray", marks=pytest.mark.ray)
PATIENCE = 120


def job(name="job"):
    """A job that counts its requests, and evaluates those that are text."""
    folder = Path.cwd()

    class Job:
        count = 0

        def __call__(self, request):
            self.count += 1
            names = {"os": os, "sys": sys, "time": time, "subprocess": subprocess, "fail": self.fail}
            return name, self.count, eval(request, names) if isinstance(request, str) else request

        def fail(self, own=False):
            raise (EnvError if own else RuntimeError)("the gearbox jammed")

        def close(self):
            (folder / f"{name}-closed").touch()

    return Job


def ask(runtime, request, index=0):
    runtime.send(index, request)
    answering, reply = runtime.receive(PATIENCE)
    assert answering == index
    return reply


def ends(pid):
    deadline = time.monotonic() + PATIENCE
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True


@pytest.fixture(params=["processes", RAY])
def runtime(request):
    makers = {"processes": lambda: Processes(threads=1)}
    makers["ray"] = lambda: RayActors(request.getfixturevalue("cluster").address, 2)
    with contextlib.closing(makers[request.param]()) as made:
        made.connect()
        yield made


@pytest.fixture
def processes():
    with contextlib.closing(Processes(threads=3)) as made:
        yield made


def test_each_worker_keeps_its_own_job_until_it_is_closed(runtime):
    for index, name in enumerate("ab"):
        runtime.start(index, job(name))
    assert runtime.receive(0) is None
    assert not runtime.answered(0)
    assert ask(runtime, 5) == ("a", 1, 5)
    runtime.send(0, 6)
    runtime.send(1, 7)
    assert dict(runtime.receive(PATIENCE) for _ in range(2)) == {0: ("a", 2, 6), 1: ("b", 1, 7)}
    runtime.close()
    assert sorted(path.name for path in Path().glob("*-closed")) == ["a-closed", "b-closed"]


def test_a_new_job_replaces_the_old_and_its_request(runtime):
    runtime.start(0, job("old"))
    runtime.send(0, 1)
    runtime.start(0, job("new"))
    assert ask(runtime, 2) == ("new", 1, 2)
    assert runtime.receive(0) is None


def test_arrays_arrive_whole_and_outlast_later_messages(runtime):
    runtime.start(0, job())
    large = np.random.default_rng(0).integers(0, 256, (300, 84, 84), np.uint8)
    arrays = [large, large[:3, ::2].T, np.zeros((0, 3)), np.array(1.5), np.array([True, False])]
    *_, returned = ask(runtime, arrays)
    ask(runtime, np.zeros_like(large))
    for ours, theirs in zip(arrays, returned, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert theirs.flags.writeable


def test_a_published_value_reaches_every_worker(runtime):
    published = runtime.publish(np.arange(50_000.0))
    for index in range(2):
        runtime.start(
            index, lambda: type("Job", (), {"__call__": lambda _, get: get().sum(), "close": lambda _: None})()
        )
        assert ask(runtime, published, index) == 49_999 * 25_000


def test_a_remote_worker_that_raises_dies_or_hangs_can_be_replaced(runtime):
    runtime.start(0, job())
    assert "in fail" in ask(runtime, "fail()").traceback
    assert isinstance(ask(runtime, "fail(own=True)").error, EnvError)
    assert ask(runtime, "os.kill(os.getpid(), 9)").killed
    runtime.start(0, job())
    *_, (pid, devices) = ask(runtime, "os.getpid(), os.environ['CUDA_VISIBLE_DEVICES']")
    runtime.send(0, "time.sleep(600)")
    assert runtime.receive(0.05) is None and not runtime.answered(0)
    runtime.start(0, job("new"))
    assert ask(runtime, 1) == ("new", 1, 1)
    assert ends(pid) and devices == ""


def test_a_lost_process_is_reported_with_the_cause(processes):
    def lose(code):
        processes.start(0, job())
        reply = ask(processes, code)
        assert isinstance(reply, Lost)
        return reply

    raised = lose("fail()")
    assert (raised.cause, raised.error) == ("raised RuntimeError: the gearbox jammed", None)
    assert "in fail" in raised.traceback
    assert isinstance(lose("fail(own=True)").error, EnvError)
    assert lose("os._exit(3)") == Lost("exited with code 3")
    assert lose("os.kill(os.getpid(), 9)") == Lost("was ended by SIGKILL", killed=True)


def test_a_process_that_died_while_idle_is_reported_at_its_next_request(processes):
    processes.start(0, job())
    *_, pid = ask(processes, "os.getpid()")
    os.kill(pid, signal.SIGKILL)
    assert ends(pid)
    assert ask(processes, 1).killed


def test_prepared_processes_preload_and_have_their_threads_capped(processes):
    before = set(psutil.Process().children())
    processes.prepare(2, ["wave", "no_such_module", "faulthandler:enable"])
    prepared = {child.pid for child in set(psutil.Process().children()) - before}
    processes.start(0, job())
    question = "'wave' in sys.modules, sys.modules['faulthandler'].is_enabled(), os.environ['OMP_NUM_THREADS']"
    assert ask(processes, question)[2] == (True, True, "3")
    assert ask(processes, "os.getpid()")[2] in prepared
    processes.close()
    assert not any(map(psutil.pid_exists, prepared))


def test_closing_ends_a_hung_process_and_what_it_started(processes):
    descriptors = psutil.Process().num_fds()
    processes.start(0, job())
    *_, pids = ask(processes, "os.getpid(), subprocess.Popen(['sleep', '600']).pid")
    processes.send(0, "time.sleep(600)")
    assert processes.receive(0.05) is None
    processes.close()
    assert all(map(ends, pids))
    assert psutil.Process().num_fds() <= descriptors


def test_a_hung_process_and_what_it_started_end_with_a_killed_parent():
    script = """
import os, subprocess, time
from rlkit.workers.runtimes.processes import Processes

def hang(request):
    print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
    time.sleep(600)

runtime = Processes(1)
runtime.start(0, lambda: hang)
runtime.send(0, None)
runtime.receive(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pids = [int(word) for word in parent.stdout.readline().split()]
        parent.kill()
    assert [ends(pid) for pid in pids] == [True, True]


def test_a_job_that_cannot_be_sent_is_refused(processes):
    lock = threading.Lock()
    with pytest.raises(SettingError, match=r"Cannot send.*lock.*workers=1"):
        processes.start(0, lambda: lock)
