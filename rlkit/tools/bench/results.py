"""Keeps a suite's results. `results.json` alone says what is done, so it can be kept without the runs.

A run that ends is only appended to `pending.jsonl`, which costs the same in a suite of any size. Whatever writes
`results.json` next takes those in.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlkit.errors import FileError
from rlkit.migrations.results import FORMAT, UNKNOWN, migrate
from rlkit.system import limits
from rlkit.system.files import cannot_write, check_format, claim_folder, lock_folder, read_json, write_atomically
from rlkit.system.secrets import without_secrets
from rlkit.tools.bench import report, statistics
from rlkit.tools.bench.labels import Entry
from rlkit.tools.bench.resolved import Resolved, describe_changes
from rlkit.tools.bench.suite import Case, Suite
from rlkit.tools.jobs.job import Outcome
from rlkit.training.logs import drop_torn_line, read_lines

_LIST_OF_NUMBERS = re.compile(r"\[\n[-+.,\de\s]+\]")


def read_results(file: Path) -> dict[str, Any]:
    """Returns the contents of the `results.json` at `file`, migrated to the current format."""
    try:
        contents = read_json(file, limits.MOST_RESULTS_BYTES)
        check_format(file, "results", contents["format"], FORMAT)
        contents = migrate(contents)
        _require(contents, "suite")
        for entry in contents["cases"] + contents["retired"]:
            _require(entry, "key", "runs")
            if not entry.get("resolved"):  # a score without its settings must never be given today's
                entry["resolved"] = UNKNOWN if statistics.scored_runs(entry) else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FileError(f"{file} is damaged ({error!r}). Restore it, or choose another --out.") from None
    return contents


class Results:
    """This class reads and updates a suite's folder. Several commands may add to one folder at the same time.

    Args:
        folder: The folder. It is made if necessary, and refused if it holds anything but this suite's results.
        suite: The suite. Stored cases that it no longer has are kept under `retired`.
    """

    def __init__(self, folder: Path, suite: Suite) -> None:
        self._folder = folder
        self._suite = suite
        self._file, self._pending = folder / "results.json", folder / "pending.jsonl"
        claim_folder(folder, self._file.name, "a suite's results")
        with lock_folder(folder):
            self._entries = self._load()
            self._save()

    def missing_seeds(self, case: Case) -> list[int]:
        """Returns the seeds of `case` that had no score when the file was last read."""
        done = {run["seed"] for run in statistics.scored_runs(self._entries[case.key])}
        return [seed for seed in case.seeds if seed not in done]

    def reconcile(self, resolved: Mapping[str, Resolved], keep_stale: bool) -> list[str]:
        """Stores what each case resolves to, and retires the runs of those that resolved to something else before.

        Scores whose settings are unknown are kept, and stay marked as unknown.

        Args:
            resolved: What the cases that are about to run resolve to now, by key.
            keep_stale: Whether to keep the runs of a case that has changed, with the settings that they had.

        Returns:
            A notice for each case that has changed or whose settings are unknown.
        """
        notices = []
        with lock_folder(self._folder):
            self._entries = self._load()
            for key, now in resolved.items():
                entry = self._entries[key]
                name, before = entry["name"], entry["resolved"]
                if before is None:
                    entry["resolved"] = now
                elif before == UNKNOWN:
                    notices.append(_unknown_notice(entry))
                elif changes := describe_changes(before, now):
                    if keep_stale:
                        notices.append(f"{name}: {changes}. Its earlier scores are kept.")
                    else:
                        self._retire(entry)
                        entry["resolved"] = now
                        notices.append(f"{name}: {changes}. It starts afresh, and its earlier runs are retired.")
            self._save()
        return notices

    def record(self, case: Case, run: Outcome) -> None:
        """Stores the score or the error of a `run` of `case`, in place of any earlier one with the same seed."""
        line = json.dumps({"case": self._entries[case.key] | {"runs": [], "seeds": []}, "run": run}, default=str)
        with lock_folder(self._folder):
            drop_torn_line(self._pending)
            try:
                with self._pending.open("a", encoding="utf-8") as file:
                    print(line, file=file, flush=True)
                    os.fsync(file.fileno())
            except OSError as error:
                raise cannot_write(self._pending, error) from None

    def write_report(self) -> list[Entry]:
        """Writes the report, and returns the entry of each of the suite's cases, with its statistics."""
        with lock_folder(self._folder):
            self._entries = self._load()
            contents = self._save()
            report.write(contents, self._folder)
        return contents["cases"]

    def _load(self) -> dict[str, Entry]:
        """Returns the stored entries by key, with one for each of the suite's cases."""
        entries = {}
        if self._file.exists():
            contents = read_results(self._file)
            if contents["suite"] != self._suite.name:
                raise FileError(f"{self._folder} holds the suite {contents['suite']}. Choose another with --out.")
            entries = {entry["key"]: entry for entry in contents["cases"] + contents["retired"]}
        for case in self._suite.cases:
            stored = dataclasses.asdict(case) | {"settings": without_secrets(case.settings)}
            if case.key in entries:
                entries[case.key] |= stored
            else:
                entries[case.key] = stored | {"key": case.key, "runs": [], "resolved": None}
        self._add_pending(entries)
        return entries

    def _add_pending(self, entries: dict[str, Entry]) -> None:
        by_seed: dict[str, dict[int, Outcome]] = {}  # the runs of each case that has new ones
        for line in read_lines(self._pending):
            key = line["case"]["key"]
            if key not in by_seed:
                entry = entries.setdefault(key, line["case"])  # a command with other rows may have dropped it
                entry["resolved"] = entry["resolved"] or line["case"]["resolved"]
                by_seed[key] = {run["seed"]: run for run in entry["runs"]}
            by_seed[key][line["run"]["seed"]] = line["run"]
        for key, runs in by_seed.items():
            entries[key]["runs"] = [runs[seed] for seed in sorted(runs)]

    def _save(self) -> dict[str, Any]:
        """Writes the entries with their statistics, and returns what was written."""
        others = dict(self._entries)
        current = [others.pop(case.key) for case in self._suite.cases]
        # A case without a score may have unfinished runs, and its entry says which settings those began with.
        retired = [entry for key, entry in others.items() if entry["runs"] or (self._folder / "runs" / key).exists()]
        contents = {"format": FORMAT, "suite": self._suite.name, **statistics.summarise(current), "retired": retired}
        text = json.dumps(contents, indent=1, default=str)
        text = _LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text)  # each on one line
        write_atomically(self._file, f"{text}\n".encode())
        self._pending.unlink(missing_ok=True)
        return contents

    def _retire(self, entry: Entry) -> None:
        """Moves a case's scores to a new entry, and its runs' folders to `retired/`."""
        retired = self._folder / "retired"
        keys = (f"{entry['key']}-{number}" for number in itertools.count(1))
        new_key = next(key for key in keys if key not in self._entries and not (retired / key).exists())
        self._entries[new_key] = entry | {"key": new_key}
        entry["runs"] = []
        runs = self._folder / "runs" / entry["key"]
        if runs.exists():
            try:
                retired.mkdir(exist_ok=True)
                runs.rename(retired / new_key)
            except OSError as error:
                raise cannot_write(retired, error) from None


def _require(table: Mapping[str, object], *keys: str) -> None:
    for key in keys:
        if key not in table:
            raise KeyError(key)


def _unknown_notice(entry: Entry) -> str:
    versions = sorted({run["versions"]["rlkit"] for run in statistics.scored_runs(entry)})
    return (
        f"{entry['name']}: its scores, from rlkit {' and '.join(versions)}, do not record their settings. "
        "They are kept; use another --out to measure them again."
    )
