"""`rlkit.bench`: runs what a suite's folder does not hold yet."""

from __future__ import annotations

import fnmatch
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlkit.config.fields import build, setting
from rlkit.errors import Error, SettingError, suggest
from rlkit.system.files import user_path
from rlkit.system.terminal import say
from rlkit.tools import plot
from rlkit.tools.bench.report import summary_table
from rlkit.tools.bench.resolved import Resolved
from rlkit.tools.bench.results import Results
from rlkit.tools.bench.suite import Case, Suite, check_runs, make_suite, read_suite, with_seeds
from rlkit.tools.jobs.job import Evaluated, Job, Needs, Outcome, Pool, in_words
from rlkit.tools.jobs.pools import drive, open_pool
from rlkit.training.folder import to_toml
from rlkit.training.setup import resolve

_SECONDS_BETWEEN_REPORTS = 120  # drawing 57 games takes a while
_OF_A_RUN = ("seed", "last", "best", "success", "steps", "seconds", "error")


@dataclass(frozen=True)
class _Options:
    only: tuple[str, ...] = ()
    seeds: tuple[int, ...] = setting((), "", low=0)
    jobs: int | None = setting(None, "", low=1)
    ray: str | None = None
    keep_stale: bool = False


@dataclass(frozen=True)
class Benchmark:
    """The result of `bench`: the suite's folder, a record of each run that pandas takes, and a Markdown table."""

    path: Path
    runs: list[dict[str, Any]] = field(repr=False)
    table: str = field(repr=False)

    def _repr_markdown_(self) -> str:
        return self.table


def bench(
    suite: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    only: Sequence[str] = (),
    seeds: Sequence[int] = (),
    jobs: int | None = None,
    ray: str | None = None,
    keep_stale: bool = False,
) -> Benchmark:
    """Trains each row of a suite on several seeds, and writes a report into `out`. The same call again resumes.

    `suite` is a built-in name, a TOML file, or a dict with that file's content. `only` chooses rows, `jobs` limits
    the runs at a time, and `ray` is a cluster's address. A run that fails raises nothing: its record has an `error`.
    `keep_stale` keeps scores from before a change of the recipe, of `auto`'s choice or of rlkit's version.
    """
    given = {"only": only, "seeds": list(seeds) if isinstance(seeds, range) else seeds, "jobs": jobs, "ray": ray}
    options = build(_Options, given | {"keep_stale": keep_stale}, "bench")
    read = make_suite("suite", suite) if isinstance(suite, Mapping) else read_suite(suite)
    shown = user_path(out) if out else Path("runs", read.name)
    cases = _chosen(read, options.only)
    check_runs(len(cases) * len(options.seeds))
    directory, folder = Path.cwd(), shown.absolute()  # `check` makes environments, which may change directory
    checked = check([with_seeds(case, options.seeds) for case in cases])
    with open_pool(options.jobs, options.ray, directory) as pool:
        entries = run_cases(read, checked, folder, pool, options.keep_stale)
    runs = [
        {key: entry[key] for key in ("name", "label", "agent", "env")} | {k: run[k] for k in _OF_A_RUN if k in run}
        for entry in entries
        for run in entry["runs"]
        if "error" not in run or not options.seeds or run["seed"] in options.seeds
    ]
    return Benchmark(shown, runs, summary_table(entries))


def check(cases: Sequence[Case]) -> list[tuple[Case, Resolved, Needs]]:
    """Refuses what `train` would, and gives what each case resolves to and needs."""
    checked = []
    for case in cases:
        try:
            setup = resolve(case.agent, case.env, case.settings, {})
            to_toml(setup.config())
        except Error as error:
            raise type(error)(f"In the row {case.row!r}: {error}") from None
        checked.append((case, Resolved.of(setup), Needs.of(setup)))
    return checked


def run_cases(
    suite: Suite, checked: Sequence[tuple[Case, Resolved, Needs]], folder: Path, pool: Pool, keep_stale: bool = False
) -> list[dict[str, Any]]:
    """Runs the seeds of these cases that `folder` lacks, and gives the cases' entries in `results.json`."""
    results = Results(folder, suite)
    for notice in results.reconcile({case.key: resolved for case, resolved, _ in checked}, keep_stale):
        say(notice)
    cases = {
        Job(
            f"{case.name}, seed {seed}", case.agent, case.env, case.settings, seed, case.episodes,
            folder / "runs" / case.key / f"seed-{seed}", needs,
        ): case
        for case, _, needs in checked
        for seed in case.seeds
        if not results.has(case, seed)
    }  # fmt: skip
    waiting, report_due = list(cases), time.monotonic() + _SECONDS_BETWEEN_REPORTS
    say(f"{len(waiting)} runs to do on {pool.place}, in {folder}")
    if not plot.can_plot():
        say(f"The report will have no picture. {plot.MISSING}")

    def fill() -> None:
        for job in list(waiting) if pool.has_room(Needs(1, False)) else ():
            if pool.has_room(job.needs):
                waiting.remove(job)
                pool.start(job)

    def handle(job: Job, event: Evaluated | Outcome) -> None:
        nonlocal report_due
        if not isinstance(event, Evaluated):
            results.record(cases[job], event)
            say(in_words(job, event))
            if time.monotonic() >= report_due:
                results.write_report()
                report_due = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    try:
        drive(pool, fill, handle)
    finally:
        entries = results.write_report()
    keys = {case.key for case, _, _ in checked}
    return [entry for entry in entries if entry["key"] in keys]


def _chosen(suite: Suite, patterns: tuple[str, ...]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        return pattern in (case.row, case.name) or fnmatch.fnmatchcase(case.name.lower(), pattern.lower())

    for pattern in patterns:
        if not any(matches(case, pattern) for case in suite.cases):
            rows = dict.fromkeys(case.row for case in suite.cases)
            raise SettingError(f"The suite {suite.name} has no row {pattern!r}. {suggest(pattern, rows)}")
    return [case for case in suite.cases if not patterns or any(matches(case, pattern) for pattern in patterns)]
