"""Runs a suite's trials side by side, each in a process with cores of its own."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlkit.config.fields import setting
from rlkit.errors import Error, SettingError, suggest
from rlkit.system import machine
from rlkit.system.process import StopSignals
from rlkit.system.terminal import say
from rlkit.tools import plot
from rlkit.tools.bench.report import summary_table
from rlkit.tools.bench.results import Results
from rlkit.tools.bench.suite import Case, Suite, check_runs, with_seeds
from rlkit.training.folder import to_toml
from rlkit.training.setup import resolve


@dataclass(frozen=True)
class Options:
    only: tuple[str, ...] = ()
    seeds: tuple[int, ...] = setting((), "", low=0)
    jobs: int | None = setting(None, "", low=1)


@dataclass
class _Trial:
    case: Case
    seed: int
    path: Path
    wanted: int  # cores
    cores: list[int] = field(default_factory=list)

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")

    def start(self, directory: Path) -> subprocess.Popen[bytes]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        given = {key: getattr(self.case, key) for key in ("agent", "env", "settings", "episodes")}
        words = ["-P", "-m", "rlkit.tools.bench.trial", json.dumps(given), str(self.seed), str(self.path)]
        environment = os.environ | {"LOKY_MAX_CPU_COUNT": str(len(self.cores))}  # its `cores()`, pinned or not
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, *words], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                cwd=directory, env=environment, start_new_session=True,
            )  # fmt: skip
        if hasattr(os, "sched_setaffinity") and not machine.has_cpu_quota():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(process.pid, self.cores)
        return process

    def outcome(self, code: int) -> dict[str, Any]:
        if code == 0:
            return dict(json.loads((self.path / "score.json").read_bytes()))
        said = self.log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return {"seed": self.seed, "error": said[:500] if code > 0 else f"It was ended by signal {-code}."}


def run_suite(suite: Suite, out: Path, options: Options) -> tuple[str, int]:
    """Runs what `out` does not hold yet. Gives a table of the chosen cases, and the number of runs that failed."""
    cases = _chosen(suite, options.only)
    check_runs(len(cases) * len(options.seeds))
    cases = [with_seeds(case, options.seeds) for case in cases]
    directory, folder = Path.cwd(), out.absolute()  # `_check` makes environments, which may change directory
    available = machine.affinity()[: machine.cores()]
    each = max(len(available) // (options.jobs or len(available)), 1)
    wanted = {case.name: min(max(_check(case), each), len(available)) for case in cases}
    results = Results(folder, suite)
    waiting = [
        _Trial(case, seed, folder / "runs" / case.key / f"seed-{seed}", wanted[case.name])
        for case in cases
        for seed in case.seeds
        if not results.has(case, seed)
    ]
    say(f"{len(waiting)} runs to do on {len(available)} cores, in {out}")
    if not plot.can_plot():
        say(f"The report will have no picture. {plot.MISSING}")
    failed = _run_all(waiting, available, options.jobs or len(available), results, directory)
    return summary_table([entry for entry in results.record() if entry["name"] in wanted]), failed


def _run_all(waiting: list[_Trial], free: list[int], jobs: int, results: Results, directory: Path) -> int:
    running: dict[subprocess.Popen[bytes], _Trial] = {}
    failed = 0
    with StopSignals() as signals:
        try:
            while (waiting or running) and signals.received is None:
                for trial in list(waiting) if free and len(running) < jobs else ():
                    if trial.wanted <= len(free) and len(running) < jobs:
                        waiting.remove(trial)
                        trial.cores, free = free[: trial.wanted], free[trial.wanted :]
                        running[trial.start(directory)] = trial
                time.sleep(0.1)
                for process in [process for process in running if process.poll() is not None]:
                    trial = running.pop(process)
                    free += trial.cores
                    run = trial.outcome(process.returncode)
                    results.record(trial.case, run)
                    failed += "error" in run
                    say(f"{trial.case.name}, seed {trial.seed}: {_in_words(run, trial.log)}")
        finally:
            for process in running:
                process.terminate()  # each saves a checkpoint
            for process in running:
                process.wait()
        if signals.received is not None:
            say("Stopped and saved. The same command continues.")
    return failed


def _chosen(suite: Suite, patterns: tuple[str, ...]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        return pattern in (case.row, case.name) or fnmatch.fnmatchcase(case.name.lower(), pattern.lower())

    for pattern in patterns:
        if not any(matches(case, pattern) for case in suite.cases):
            rows = dict.fromkeys(case.row for case in suite.cases)
            raise SettingError(f"The suite {suite.name} has no row {pattern!r}. {suggest(pattern, rows)}")
    return [case for case in suite.cases if not patterns or any(matches(case, pattern) for pattern in patterns)]


def _check(case: Case) -> int:
    """Refuses what `train` would, and gives the cores that the case needs."""
    try:
        setup = resolve(case.agent, case.env, case.settings, {})
        to_toml(setup.config())
    except Error as error:
        raise type(error)(f"In the row {case.row!r}: {error}") from None
    return max(setup.run.workers, setup.run.threads or 1)


def _in_words(run: dict[str, Any], log: Path) -> str:
    if "error" in run:
        return f"failed. {run['error']} See {log}"
    return f"best {run['best']:.5g}, last {run['last']:.5g}, {run['steps']:,} steps in {run['seconds']:.0f} s"
