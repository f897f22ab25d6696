"""`rlkit.bench` runs those seeds of a suite that its folder does not hold yet."""

from __future__ import annotations

import fnmatch
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rlkit.config.fields import build, setting
from rlkit.errors import Error, SettingError, suggest
from rlkit.system.files import user_path
from rlkit.system.terminal import say
from rlkit.tools import plot
from rlkit.tools.bench.labels import Entry
from rlkit.tools.bench.report import summary_table
from rlkit.tools.bench.resolved import Resolved, resolved_settings
from rlkit.tools.bench.results import Results
from rlkit.tools.bench.suite import Case, Suite, check_runs, make_suite, read_suite, with_seeds, with_time
from rlkit.tools.jobs.job import Evaluated, Job, Needs, Outcome, Pool, in_words
from rlkit.tools.jobs.pools import drive, open_pool
from rlkit.training.folder import to_toml
from rlkit.training.resolving import resolve

_SECONDS_BETWEEN_REPORTS = 120  # at least
_TIME_FRACTION_FOR_REPORTS = 0.01  # at most, since a report takes longer the more runs it has
_CASE_KEYS = ("name", "label", "agent", "env")
_RUN_KEYS = ("seed", "last", "best", "success", "steps", "seconds", "error")


@dataclass(frozen=True)
class _Options:
    only: tuple[str, ...] = ()
    seeds: tuple[int, ...] = setting((), "", low=0)
    jobs: int | None = setting(None, "", low=1)
    ray: str | None = None
    keep_stale: bool = False


@dataclass(frozen=True)
class Benchmark:
    """This is the result of `bench`. It can stand for its folder wherever a path is expected, as in `plot`.

    Args:
        path: The suite's folder.
        runs: A record of each run, as `pandas.DataFrame` takes them: its `name`, `label`, `agent`, `env` and `seed`,
            with either an `error` or the scores `last` and `best`, `steps`, `seconds` and any `success` rate.
        table: The scores as a Markdown table, which a notebook shows.
    """

    path: Path
    runs: list[dict[str, Any]] = field(repr=False)
    table: str = field(repr=False)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _repr_markdown_(self) -> str:
        return self.table


class CheckedCase(NamedTuple):
    """This is a case that `train` would accept, with what it resolves to and the hardware that each run needs."""

    case: Case
    resolved: Resolved
    needs: Needs


def bench(
    suite: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    only: Sequence[str] = (),
    seeds: Sequence[int] = (),
    time: str | float | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    keep_stale: bool = False,
) -> Benchmark:
    """Trains each row of a suite on several seeds, and writes a report. The same call again resumes.

    A run that fails raises nothing and stops no other. Its record has an `error`.

    Args:
        suite: The name of a built-in suite, a TOML file, or a dict with such a file's content.
        out: The folder for the results, the report and the runs. The default is `runs/SUITE`.
        only: The names of the rows to run, in which `*` stands for any text. The default is all rows.
        seeds: The seeds to train, in place of the suite's.
        time: The wall time of each run, such as "2m", in place of the suite's budgets.
        jobs: The most runs at a time. The default is one for each core.
        ray: The address of a Ray cluster, on which each run is then a task: `local`, `auto` or `HOST:PORT`.
        keep_stale: Whether to keep scores from before a change of the recipe, of `auto`'s choice or of rlkit's
            version. Otherwise they are retired and measured again.

    Returns:
        The folder, a record of each run, and a table of the scores.
    """
    if isinstance(seeds, range):
        seeds = list(seeds)
    options = build(
        _Options, {"only": only, "seeds": seeds, "jobs": jobs, "ray": ray, "keep_stale": keep_stale}, "bench"
    )
    parsed = make_suite("suite", suite) if isinstance(suite, Mapping) else read_suite(suite)
    parsed = parsed if time is None else with_time(parsed, time)
    path = user_path(out) if out else Path("runs", parsed.name)
    cases = _select_cases(parsed, options.only)
    check_runs(len(cases) * len(options.seeds))
    directory, folder = Path.cwd(), path.absolute()  # checking makes environments, which may change directory
    checked = check_cases([with_seeds(case, options.seeds) for case in cases])
    with open_pool(options.jobs, options.ray, directory) as pool:
        entries = run_cases(parsed, checked, folder, pool, options.keep_stale)
    return Benchmark(path, _run_records(entries, options.seeds), summary_table(entries))


def check_cases(cases: Sequence[Case]) -> list[CheckedCase]:
    """Resolves the settings of all the `cases`, so that any that `train` would refuse is refused before any run."""
    checked = []
    for case in cases:
        try:
            setup = resolve(case.agent, case.env, case.settings, {})
            to_toml(setup.config())
        except Error as error:
            raise type(error)(f"In the row {case.row!r}: {error}") from None
        checked.append(CheckedCase(case, resolved_settings(setup), Needs.of(setup)))
    return checked


def run_cases(
    suite: Suite, checked: Sequence[CheckedCase], folder: Path, pool: Pool, keep_stale: bool = False
) -> list[Entry]:
    """Runs the seeds that have no score yet, and writes the results and the report.

    Args:
        suite: The whole suite.
        checked: Those of its cases that are to be run.
        folder: The suite's folder.
        pool: Where the runs take place.
        keep_stale: Whether to keep the scores of cases that resolved to other settings before.

    Returns:
        The entries in `results.json` of the cases in `checked`.
    """
    results = Results(folder, suite)
    for notice in results.reconcile({case.key: resolved for case, resolved, _ in checked}, keep_stale):
        say(notice)
    cases: dict[Job, Case] = {}
    waiting: dict[Needs, deque[Job]] = {}
    for case, _, needs in checked:
        for seed in results.missing_seeds(case):
            name, path = f"{case.name}, seed {seed}", folder / "runs" / case.key / f"seed-{seed}"
            job = Job(name, case.agent, case.env, case.settings, seed, case.episodes, path, needs, folder.name)
            cases[job] = case
            waiting.setdefault(needs, deque()).append(job)
    report_due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
    say(f"{len(cases)} runs to do on {pool.place}, in {folder}")
    if not plot.can_plot():
        say(f"The report will have no picture. {plot.MISSING}")

    def start_jobs() -> None:
        for needs, jobs in waiting.items():
            while jobs and pool.has_room(needs):
                pool.start(jobs.popleft())

    def handle_event(job: Job, event: Evaluated | Outcome) -> None:
        nonlocal report_due
        if isinstance(event, Evaluated):
            return
        results.record(cases[job], event)
        say(in_words(job, event))
        if (began := time.monotonic()) >= report_due:
            results.write_report()
            now = time.monotonic()
            report_due = now + max((now - began) / _TIME_FRACTION_FOR_REPORTS, _SECONDS_BETWEEN_REPORTS)

    try:
        drive(pool, start_jobs, handle_event)
    finally:
        entries = results.write_report()
    keys = {case.key for case, _, _ in checked}
    return [entry for entry in entries if entry["key"] in keys]


def _run_records(entries: Sequence[Entry], seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Returns a flat record of each run. If `seeds` were asked for, earlier failures on other seeds are left out."""
    records = []
    for entry in entries:
        for run in entry["runs"]:
            if "error" in run and seeds and run["seed"] not in seeds:
                continue
            records.append({key: entry[key] for key in _CASE_KEYS} | {key: run[key] for key in _RUN_KEYS if key in run})
    return records


def _select_cases(suite: Suite, patterns: Sequence[str]) -> list[Case]:
    """Returns the cases that match any of the patterns, or all if there are none. Each pattern must match a case."""
    if not patterns:
        return suite.cases

    def matches(case: Case, pattern: str) -> bool:
        return pattern in (case.row, case.name) or fnmatch.fnmatchcase(case.name.lower(), pattern.lower())

    for pattern in patterns:
        if not any(matches(case, pattern) for case in suite.cases):
            rows = dict.fromkeys(case.row for case in suite.cases)
            raise SettingError(f"The suite {suite.name} has no row {pattern!r}. {suggest(pattern, rows)}")
    return [case for case in suite.cases if any(matches(case, pattern) for pattern in patterns)]
