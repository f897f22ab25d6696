import json
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import filelock
import pytest

from rlkit.tools.jobs import program
from rlkit.tools.jobs.pools import drive
from rlkit.training.logs import read_lines


def test_a_job_waits_for_the_process_that_did_it_before(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "1", "trial"])
    monkeypatch.setenv(program.CASE_VARIABLE, "{}")
    for name in ("when_orphaned", "process"):
        monkeypatch.setattr(program, name, mock.Mock())
    monkeypatch.setattr(program, "score", lambda *_: {"by": "the second"})
    Path("trial").mkdir()
    second = threading.Thread(target=program.main)
    with filelock.FileLock("trial.lock"):
        second.start()
        second.join(0.2)
        assert second.is_alive()
        Path("trial/score.json").write_text('{"by": "the first"}')
    second.join()
    assert json.loads(Path("trial/score.json").read_text()) == {"by": "the first"}


def test_a_resumed_job_reports_after_a_torn_line(monkeypatch):
    Path("run.json").touch()
    Path("evaluations.jsonl").write_text('{"step": 1, "mean": 2}\n{"st')
    metrics = {"step": 2, "eval/return": 3, "seconds": 1}
    monkeypatch.setattr(program, "resume", lambda path, callback: callback(metrics))
    program._train({}, 1, Path())
    assert [line["mean"] for line in read_lines(Path("evaluations.jsonl"))] == [2, 3]


def test_a_job_that_ends_by_the_signal_that_stops_the_command_has_not_failed():
    def poll():
        signal.raise_signal(signal.SIGTERM)
        return [("stopped", {"error": "Stopped and saved"}), ("done", {"last": 1})]

    pool, handled = mock.MagicMock(poll=poll), []
    pool.__len__.return_value = 2
    with pytest.raises(SystemExit):
        drive(pool, lambda: None, lambda job, event: handled.append(job))
    assert handled == ["done"]
