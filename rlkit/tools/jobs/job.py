"""A job, which is one training and its score; the process that does it; and what a pool of them offers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rlkit.training.logs import read_lines
from rlkit.training.setup import Setup

PROGRAM = ("-P", "-m", "rlkit.tools.jobs.program")


class Needs(NamedTuple):
    """A job's cores, and whether it takes one GPU if there is any. A job that names its devices does not."""

    cores: int
    gpu: bool

    @classmethod
    def of(cls, setup: Setup) -> Needs:
        any_card = setup.agent.device.lower() in ("auto", "gpu") and not setup.agent.devices
        return cls(max(setup.run.workers, setup.run.threads or 1), any_card)


@dataclass(frozen=True, eq=False)
class Job:
    """One seed of one agent on one environment, in the run folder `path`, scored on `episodes` fresh episodes."""

    name: str
    agent: str
    env: str
    settings: dict[str, Any]
    seed: int
    episodes: int
    path: Path
    needs: Needs

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")


class Evaluated(NamedTuple):
    """An evaluation during training."""

    step: int
    mean: float


Outcome = dict[str, Any]  # the content of `score.json`, or the `seed` and an `error`


class Pool(Protocol):
    """Where jobs run."""

    place: str  # in words

    def __len__(self) -> int:
        """The number of jobs under way."""

    def has_room(self, needs: Needs) -> bool: ...

    def start(self, job: Job) -> None: ...

    def poll(self) -> Iterator[tuple[Job, Evaluated | Outcome]]:
        """Waits a moment, and gives what has happened. A job's last event is its outcome."""

    def cancel(self, job: Job) -> None:
        """Asks a job to stop. Its outcome still comes."""

    def close(self) -> None:
        """Stops all jobs."""


class JobProcess:
    """A job's process. It saves a checkpoint and ends on SIGTERM, and when its parent is gone."""

    def __init__(self, job: Job, directory: Path, cores: int, variables: Mapping[str, str]) -> None:
        self._job, self._step = job, 0
        job.path.parent.mkdir(parents=True, exist_ok=True)
        given = {key: getattr(job, key) for key in ("agent", "env", "settings", "episodes")}
        environment = {**os.environ, **variables, "LOKY_MAX_CPU_COUNT": str(cores)}  # its `cores()`, pinned or not
        with job.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, *PROGRAM, json.dumps(given), str(job.seed), str(job.path)],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                cwd=directory, env=environment, start_new_session=True,
            )  # fmt: skip

    def events(self) -> Iterator[Evaluated | Outcome]:
        """The evaluations since the last call, and then the outcome if the process has ended."""
        job, code = self._job, self.process.poll()
        for line in read_lines(job.path / "evaluations.jsonl"):
            if line["step"] > self._step:  # a resumed run repeats those since its checkpoint
                self._step = line["step"]
                yield Evaluated(line["step"], line["mean"])
        if code == 0:
            yield dict(json.loads((job.path / "score.json").read_bytes()))
        elif code is not None:
            said = job.log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            yield {"seed": job.seed, "error": said[:500] if code > 0 else f"It was ended by signal {-code}."}


def in_words(job: Job, outcome: Outcome) -> str:
    if "error" in outcome:
        return f"{job.name}: failed. {outcome['error']} See {job.log}"
    scores = f"last {outcome['last']:.5g}, best {outcome['best']:.5g}"
    scores += f", success rate {outcome['success']:.0%}" if "success" in outcome else ""
    return f"{job.name}: {scores}, {outcome['steps']:,} steps in {outcome['seconds']:.0f} s"
