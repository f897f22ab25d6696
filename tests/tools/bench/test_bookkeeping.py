"""What a suite does beside its runs. The pool is a stand-in whose jobs end at once."""

import json
import sys
from pathlib import Path

import pytest

import rlkit
from rlkit.tools import bootstrap, plot
from rlkit.tools.bench.results import Results
from rlkit.tools.bench.runner import CheckedCase, run_cases
from rlkit.tools.bench.suite import make_suite
from rlkit.tools.jobs.job import Needs

RESOLVED = {"agent": "dqn"}


def outcome(seed):
    machine = {"cpu": "", "cores": 1, "device": "cpu"}
    scores = {"seed": seed, "last": seed, "best": seed, "steps": 1, "seconds": 1}
    return scores | {"protocol": {}, "machine": machine, "versions": {}, "curve": {}}


class Instant(list):
    place = "a stand-in"
    start, close = list.append, list.clear

    def has_room(self, needs):
        return not self

    def poll(self):
        job = self.pop()
        return [(job, outcome(job.seed))]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(plot, "can_plot", lambda: False)
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 2)


def suite_of(envs=1, variants=1, seeds=1):
    row = {"agent": "dqn", "env": [f"Env-v{n}" for n in range(envs)], "grid": {"warmup": list(range(variants))}}
    return make_suite("suite", {"rows": {"a": row}, "seeds": list(range(seeds))})


def lines_run(suite, folder):
    """Counts the lines of rlkit that running a suite executes."""
    count, root = 0, str(Path(rlkit.__file__).parent)

    def trace(frame, event, _):
        nonlocal count
        count += 1
        return trace if frame.f_code.co_filename.startswith(root) else None

    checked, before = [CheckedCase(case, RESOLVED, Needs(1, False)) for case in suite.cases], sys.gettrace()
    sys.settrace(trace)
    try:
        entries = run_cases(suite, checked, Path(folder), Instant())
    finally:
        sys.settrace(before)
    assert all(len(entry["runs"]) == len(entry["seeds"]) for entry in entries)
    return count


@pytest.mark.parametrize("axis", ["envs", "variants", "seeds"])
def test_ten_times_the_runs_take_ten_times_the_work(axis):
    lines_run(suite_of(), "first")  # which imports what is needed
    assert lines_run(suite_of(**{axis: 300}), "large") < 10.5 * lines_run(suite_of(**{axis: 30}), "usual")


def test_no_score_is_lost_to_a_kill_a_torn_line_or_a_command_with_other_rows():
    suite, folder = suite_of(seeds=3), Path("suite")
    (case,) = suite.cases
    killed = Results(folder, suite)
    killed.reconcile({case.key: RESOLVED}, keep_stale=False)
    Results(folder, make_suite("suite", {"rows": {"b": {"agent": "ppo", "env": "Env-v0"}}}))
    killed.record(case, outcome(0))
    with (folder / "pending.jsonl").open("a") as pending:
        pending.write('{"case": {"ke')
    killed.record(case, outcome(2))
    assert Results(folder, suite).missing_seeds(case) == [1] and not (folder / "pending.jsonl").exists()
    assert json.loads((folder / "results.json").read_text())["cases"][0]["resolved"] == RESOLVED
