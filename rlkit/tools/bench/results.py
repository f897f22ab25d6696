"""A suite's folder. `results.json` alone says what is done, so it can be kept without the runs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from rlkit.errors import FileError
from rlkit.system import limits
from rlkit.system.files import cannot_write, check_format, read_json, write_atomically
from rlkit.tools.bench import report, statistics
from rlkit.tools.bench.resolved import Resolved
from rlkit.tools.bench.suite import Case, Suite

FORMAT = 1
_NUMBERS = re.compile(r"\[\n[-+.,\de\s]+\]")


class Results:
    """The results of a suite. Several commands may add to one folder at the same time."""

    def __init__(self, folder: Path, suite: Suite) -> None:
        self._folder, self._suite, self._file = folder, suite, folder / "results.json"
        try:
            if not self._file.exists() and folder.exists() and {x.name for x in folder.iterdir()} - {".lock"}:
                raise FileError(f"{folder} holds something other than a suite's results. Choose another with --out.")
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(folder, error) from None
        self._lock = filelock.FileLock(folder / ".lock")
        with self._edited():
            pass

    def has(self, case: Case, seed: int) -> bool:
        return any(run["seed"] == seed and "error" not in run for run in self._known[case.key]["runs"])

    def reconcile(self, resolved: Mapping[str, Resolved], keep_stale: bool) -> list[str]:
        """Retires the runs of each case that now resolves to something else, and gives notices about that.

        Scores that were stored without what their case resolved to are kept.
        """
        notices = []
        with self._edited() as stored:
            for key, now in resolved.items():
                entry = stored[key]
                if "resolved" not in entry:
                    if versions := sorted({run["versions"]["rlkit"] for run in entry["runs"] if "versions" in run}):
                        notices.append(
                            f"{entry['name']}: its scores, from rlkit {' and '.join(versions)}, do not record their "
                            "settings. They are kept; use another --out to measure them again."
                        )
                elif changes := now.changes(entry["resolved"]):
                    if keep_stale:
                        notices.append(f"{entry['name']}: {changes}. Its earlier scores are kept.")
                        continue
                    self._retire(stored, key)
                    notices.append(f"{entry['name']}: {changes}. It starts afresh, and its earlier runs are retired.")
                entry["resolved"] = now.values
        return notices

    def record(self, case: Case, run: dict[str, Any]) -> None:
        with self._edited() as stored:
            runs = {old["seed"]: old for old in stored[case.key]["runs"]} | {run["seed"]: run}
            stored[case.key]["runs"] = [runs[seed] for seed in sorted(runs)]

    def write_report(self) -> list[dict[str, Any]]:
        """Gives the entry of each of the suite's cases."""
        with self._lock:
            with self._edited():
                pass
            report.write(self._contents, self._folder)
        return list(self._contents["cases"])

    def _retire(self, stored: dict[str, dict[str, Any]], key: str) -> None:
        names = (f"{key}-{number}" for number in itertools.count(1))
        name = next(name for name in names if name not in stored and not (self._folder / "retired" / name).exists())
        stored[name], stored[key]["runs"] = stored[key] | {"key": name}, []
        if (runs := self._folder / "runs" / key).exists():
            try:
                (self._folder / "retired").mkdir(exist_ok=True)
                runs.rename(self._folder / "retired" / name)
            except OSError as error:
                raise cannot_write(self._folder / "retired", error) from None

    @contextlib.contextmanager
    def _edited(self) -> Iterator[dict[str, dict[str, Any]]]:
        """Gives the entries by key, with one for each of the suite's cases, and then writes them back."""
        with self._lock:
            stored = self._read()
            for case in self._suite.cases:
                stored[case.key] = stored.get(case.key, {}) | dataclasses.asdict(case) | {"key": case.key}
                stored[case.key].setdefault("runs", [])
            yield stored
            entries = [stored.pop(case.key) for case in self._suite.cases]
            self._known = {entry["key"]: entry for entry in entries}
            # A case without a score may yet have runs under way, which are stale if it resolves otherwise.
            retired = [x for x in stored.values() if x["runs"] or (self._folder / "runs" / x["key"]).exists()]
            self._contents = {"format": FORMAT, "suite": self._suite.name, **statistics.summarise(entries)}
            self._contents["retired"] = retired
            text = json.dumps(self._contents, indent=1, default=str)
            write_atomically(self._file, (_NUMBERS.sub(lambda x: "".join(x[0].split()), text) + "\n").encode())

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            contents = read_json(self._file, limits.MOST_RESULTS_BYTES)
            check_format(self._file, "results", contents["format"], FORMAT)
            if contents["suite"] != self._suite.name:
                raise FileError(f"{self._folder} holds the suite {contents['suite']}. Choose another with --out.")
            return {entry["key"]: {**entry, "runs": entry["runs"]} for entry in contents["cases"] + contents["retired"]}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise FileError(f"{self._file} is damaged ({error!r}). Restore it, or choose another --out.") from None
