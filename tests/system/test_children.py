"""The child processes that workers and jobs run in."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

from rlkit.system import machine
from rlkit.system.channel import Channel
from rlkit.system.children import ChildProcess, describe_exit


def test_a_child_gets_its_variables_and_folder_and_appends_to_its_log():
    Path("there").mkdir()
    Path("log").write_text("before\n")
    script = "import os, sys; print(os.environ['WORD'], os.path.basename(os.getcwd()), flush=True); sys.exit('failed')"
    variables = os.environ | {"WORD": "hello"}
    child = ChildProcess(["-c", script], variables, directory=Path("there"), log=Path("log"))
    assert child.wait() == child.exit_code() == 1
    assert Path("log").read_text() == "before\nhello there\nfailed\n"


def test_a_large_message_does_not_wait_for_a_child_that_never_reads():
    child = ChildProcess(["-c", "import time; time.sleep(600)"], os.environ, with_channel=True)
    child.channel.send(np.zeros(10**7, np.uint8))
    assert child.exit_code() is None
    assert child.kill() == -signal.SIGKILL


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux pins processes")
def test_a_child_is_pinned_to_its_cores(monkeypatch):
    monkeypatch.setattr(machine, "has_cpu_quota", lambda: False)
    script = "import os; from rlkit.system.children import channel_to_parent as connect; "
    script += "channel = connect(); channel.receive(); channel.send(os.sched_getaffinity(0))"
    core = machine.affinity()[-1]
    child = ChildProcess(["-c", script], os.environ, cores=[core], with_channel=True)
    child.channel.send(None)
    assert child.channel.receive() == {core}
    child.kill()


def test_a_channel_carries_messages_of_any_size_in_turn_until_it_is_closed():
    ours, descriptors = Channel.pair()
    theirs = Channel(*descriptors)
    for size in (10**6, 0, 3, 10**4):
        ours.send(np.arange(size))
        theirs.send(theirs.receive() + 1)
        np.testing.assert_array_equal(ours.receive(), np.arange(size) + 1, strict=True)
    ours.close()
    with pytest.raises(EOFError):
        theirs.receive()
    theirs.close()


def test_an_exit_is_described_by_its_code_or_its_signal():
    phrases = ["exited with code 3", "was ended by SIGTERM", "was ended by signal 200"]
    assert [describe_exit(code) for code in (3, -signal.SIGTERM, -200)] == phrases
