"""docs/architecture.md names the files that one step and one update run in, and those are few."""

import re
import sys
from pathlib import Path

import pytest

import rlkit
from rlkit.training import loop

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def files_run_by(function):
    found = set()

    def note(frame, event, _):
        path = Path(frame.f_code.co_filename).resolve()
        if event == "call" and path.is_relative_to(ROOT) and path.relative_to(ROOT).parts[0] in ("rlkit", "envs"):
            found.add(path.relative_to(ROOT).as_posix().removeprefix("rlkit/"))

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return found


@pytest.fixture
def files(monkeypatch):
    """The files that the last iteration of a run collects in, and those that it learns in."""
    found, collect = {}, loop._collect_here

    def watched(trainer, worker, overlap):
        if trainer.steps < 6:
            return collect(trainer, worker, overlap)
        found["One gradient update"] = files_run_by(lambda: (trainer.learn(), trainer.finish()))
        found["One environment step"] = files_run_by(lambda: collect(trainer, worker, False))
        return None

    monkeypatch.setattr(loop, "_collect_here", watched)
    settings = {"steps": 8, "num_envs": 1, "warmup": 0, "update_every": 2, "updates": 2, "eval_every": 0}
    rlkit.train("dqn", "CartPole-v1", recipe="none", hidden=[4], summaries="none", **settings)
    return found


def test_a_step_and_an_update_run_in_the_files_that_the_page_names(files):
    assert len(files) == 2
    for title, seen in files.items():
        section = PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]
        table = re.findall(r"^\| `(.+?)` \|", section, re.M)
        assert len(table) <= 12 and all((ROOT / "rlkit" / name).exists() for name in table)
        assert len(seen & set(table)) >= 6
        assert seen <= set(re.findall(r"`([\w/]+\.py)`", section))
