"""A suite's folder. `results.json` alone says what is done, so it can be kept without the runs."""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import filelock

from rlkit.errors import FileError
from rlkit.system import limits
from rlkit.system.files import cannot_write, check_format, read_json, write_atomically
from rlkit.tools.bench import report, statistics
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
        self._known = {entry["key"]: entry for entry in self.record()}

    def has(self, case: Case, seed: int) -> bool:
        return any(run["seed"] == seed and "error" not in run for run in self._known[case.key]["runs"])

    def record(self, case: Case | None = None, run: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Adds a run, if given, and writes the report anew. Gives the entry of each of the suite's cases."""
        with filelock.FileLock(self._folder / ".lock"):
            stored = self._read()
            entries = []
            for each in self._suite.cases:
                runs = {old["seed"]: old for old in stored.pop(each.key, {"runs": []})["runs"]}
                if case and run and each.key == case.key:
                    runs[run["seed"]] = run
                entry = dataclasses.asdict(each) | {"key": each.key, "runs": [runs[seed] for seed in sorted(runs)]}
                entries.append(entry | statistics.of_case(entry))
            contents = {"format": FORMAT, "suite": self._suite.name, "overall": statistics.overall(entries)}
            contents |= {"cases": entries, "retired": [entry for entry in stored.values() if entry["runs"]]}
            text = json.dumps(contents, indent=1, default=str)
            write_atomically(self._file, (_NUMBERS.sub(lambda x: "".join(x[0].split()), text) + "\n").encode())
            report.write(contents, self._folder)
        return entries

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
