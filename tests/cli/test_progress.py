import os
import re
import sys

import numpy as np
import pytest

from rlkit.evaluation.results import Evaluation
from rlkit.experience.episodes import Episodes
from rlkit.training.progress import Progress


def show(shown=True, total=1_000_000):
    progress = Progress(total, shown)
    recent = Episodes(
        returns=np.array([-1233.0, -1235.0]),
        lengths=np.array([20, 20]),
        step=np.array([1, 2]),
        env=np.array([0, 0]),
        info={"is_success": np.array([1.0, 0.0])},
    )
    scores = recent, Evaluation([-987.0, -987.0], [20, 20])
    progress.update(250_000, 12_500, *scores, False)
    progress.notice("a [red]notice\x1b[2J")
    progress.update(500_000, 12_500, *scores, False)
    progress.update(1_000_000, 12_500, *scores, True)
    progress.close()


def in_terminal(monkeypatch, term, columns=80):
    pty = pytest.importorskip("pty")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", term)
    monkeypatch.setenv("COLUMNS", str(columns))
    master, slave = pty.openpty()
    with open(slave, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        show()
        print("END", file=terminal, flush=True)
        data = b""
        while b"END" not in data:
            data += os.read(master, 4096)
    os.close(master)
    return data.decode()


def test_a_log_gets_a_few_plain_lines(capsys):
    show()
    lines = capsys.readouterr().err.splitlines()
    scores = "return -1,234 ± 13  length 20 ± 0  success 50%  eval -987 ± 0"
    assert lines[0] == f"step 250,000/1,000,000  {scores}  12,500 steps/s  0:01:00 left"
    assert lines[1] == "a [red]notice\\x1b[2J" and lines[-1].startswith("step 1,000,000/")


def test_progress_can_be_turned_off(capsys):
    show(shown=False, total=10**18)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_terminal_gets_a_live_bar(monkeypatch, columns):
    raw = in_terminal(monkeypatch, "xterm", columns)
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", raw)
    assert re.search("━.*return -1,234 ± 13.* 0:00:40 left", text), text
    assert "a [red]notice" in text and "\x1b[2J" not in raw
    assert raw.rindex("\x1b[?25h") > raw.rindex("\x1b[?25l")  # the cursor is back


def test_a_dumb_terminal_gets_plain_lines(monkeypatch):
    raw = in_terminal(monkeypatch, "dumb")
    assert "step 250,000/" in raw and "\x1b" not in raw
