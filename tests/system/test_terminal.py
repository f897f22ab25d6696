"""Nothing about the terminal costs a run, or hides why one ended."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rlkit
from rlkit.training.progress import Progress


def closed():
    (stream := io.StringIO()).close()
    return stream


class HungUp(io.StringIO):
    def isatty(self):
        return True

    def write(self, text):
        raise BrokenPipeError


@pytest.mark.parametrize("stream", [lambda: None, closed, HungUp], ids=["missing", "closed", "hung up"])
def test_progress_that_cannot_be_written_is_dropped(stream, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream())
        progress = Progress(10, True)
        progress.update(1, 1.0, None, None, False)
        progress.warn("a warning")
        progress.close()
    assert capsys.readouterr().out == ""


def test_text_that_the_encoding_lacks_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(data := io.BytesIO(), "ascii"))
    Progress(10, True).warn("runs/é")
    assert data.getvalue() == b"runs/\\xe9\n"


def shell(script, redirections, **options):
    command = ["sh", "-c", f'exec "$0" -c "$1" {redirections}', sys.executable, script]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


# The command's own `train` is replaced by one that prints as an environment or a C library might.
TRAIN = """
import os, sys, types, rlkit, rlkit.cli

def train(*arguments, **settings):
    with open("log", "w") as log:
        print("é" * 10**5, flush=True)
        print("é" * 10**5, file=sys.stderr)
        assert log.fileno() > 2
        log.write("finished")
    return types.SimpleNamespace(path="é")

rlkit.train, sys.argv[1:] = train, ["train", "dqn", "CartPole-v1"]
sys.exit(rlkit.cli.main())
"""
FULL = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.mark.parametrize("redirections", [">&- 2>&-", pytest.param(">/dev/full 2>&1", marks=FULL), ">/dev/null"])
def test_no_print_fails_in_the_command(redirections):
    done = shell(TRAIN, redirections, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, Path("log").read_text()) == (0, "finished")


@FULL
def test_a_hosts_exit_code_is_untouched_by_lost_progress():
    script = "from rlkit.training.progress import Progress; Progress(1, True).warn('lost')"
    assert shell(script, "2>/dev/full").returncode == 0


@FULL
def test_a_result_that_cannot_be_printed_is_a_failure():
    script = "import sys, rlkit.cli; sys.exit(rlkit.cli.main())"
    full = shell(script, ">/dev/full")
    assert full.returncode == 2 and "standard output: No space left" in full.stderr
    reader, writer = os.pipe()
    os.close(reader)
    piped = shell(script, "", stdout=writer)
    os.close(writer)
    assert (piped.returncode, piped.stderr) == (141, "")


def test_an_environments_broken_pipe_is_not_taken_for_the_terminals(cli, monkeypatch):
    def train(*arguments, **settings):
        raise BrokenPipeError("the simulator is gone")

    monkeypatch.setattr(rlkit, "train", train, raising=False)
    with pytest.raises(BrokenPipeError, match="simulator"):
        cli("train", "dqn", "CartPole-v1")
