"""A job, which is one training and its score; the process that does it; and the interface of a pool of jobs."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rlkit.system import machine
from rlkit.system.children import ChildProcess, describe_exit
from rlkit.system.files import write_atomically
from rlkit.system.secrets import scrubbed, secrets_in
from rlkit.training.logs import read_lines
from rlkit.training.setup import Setup
from rlkit.training.trackers import NAME_VARIABLE

PROGRAM = ("-P", "-m", "rlkit.tools.jobs.program")
SECONDS_BETWEEN_POLLS = 0.1
# A job reports through these files in its run folder, so that its reports outlast a command that is killed.
EVALUATIONS_FILE = "evaluations.jsonl"
SCORE_FILE = "score.json"
CASE_VARIABLE = "RLKIT_JOB"  # holds its settings, since every user of the machine can read a command line


class Needs(NamedTuple):
    """The hardware that a job needs."""

    cores: int
    gpu: bool  # whether it takes any one GPU, if there is one. A job that names its devices does not

    @classmethod
    def of(cls, setup: Setup) -> Needs:
        """Returns the needs of a run.

        Args:
            setup: The run's resolved settings.
        """
        any_gpu = setup.agent.device.lower() in ("auto", "gpu") and not setup.agent.devices
        by_default = (
            machine.cores() if setup.run.time and setup.choice else 1
        )  # what `auto` chooses goes by all the cores
        return cls(max(setup.run.workers, setup.run.threads or by_default), any_gpu)


@dataclass(frozen=True, eq=False)
class Job:
    """A job trains one seed of one agent on one environment, and then scores it."""

    name: str  # for messages
    agent: str
    env: str
    settings: dict[str, Any]
    seed: int
    episodes: int  # the number of fresh episodes that it is scored on
    path: Path  # its run folder
    needs: Needs
    group: str = ""  # the name of its suite's or its study's folder

    @property
    def log(self) -> Path:
        """The file that holds the output of its process."""
        return self.path.with_suffix(".log")


class Evaluated(NamedTuple):
    """The mean return of an evaluation during training."""

    step: int
    mean: float
    seconds: float = 0.0  # that its run had taken


Outcome = dict[str, Any]  # the content of `score.json`, or the `seed` and an `error`


class Pool(Protocol):
    """A pool runs jobs side by side."""

    place: str  # where they run, in words

    def __len__(self) -> int:
        """Returns the number of jobs under way."""

    def has_room(self, needs: Needs) -> bool:
        """Returns whether a job with these needs can start now."""

    def start(self, job: Job) -> None:
        """Starts a job, without waiting for it."""

    def poll(self) -> Iterator[tuple[Job, Evaluated | Outcome]]:
        """Waits a moment, and yields what has happened since the last call. A job's last event is its outcome."""

    def cancel(self, job: Job) -> None:
        """Asks a job to stop. Its outcome still comes."""

    def close(self) -> None:
        """Stops all jobs."""


class JobProcess(ChildProcess):
    """The process that does a job. It saves a checkpoint and ends when it is asked to stop, or its parent is gone.

    Args:
        job: The job.
        directory: The working directory.
        variables: Environment variables, on top of this process's own.
        cores: The numbers of the cores to pin it to. By default it is not pinned.
    """

    def __init__(self, job: Job, directory: Path, variables: Mapping[str, str], cores: Sequence[int] = ()) -> None:
        self._job = job
        self._last_step = 0
        job.path.parent.mkdir(parents=True, exist_ok=True)
        case = {"agent": job.agent, "env": job.env, "settings": job.settings, "episodes": job.episodes}
        own = {CASE_VARIABLE: json.dumps(case), NAME_VARIABLE: f"{job.group}: {job.name}"}
        arguments, variables = [*PROGRAM, str(job.seed), str(job.path)], {**os.environ, **variables, **own}
        super().__init__(arguments, variables, cores=cores, directory=directory, log=job.log)

    def wait(self) -> int:
        """Waits until the process has ended, takes the secrets out of its log, and returns its exit code."""
        code = super().wait()
        if secrets_in(self._job.settings):
            with contextlib.suppress(FileNotFoundError):
                text = self._job.log.read_bytes().decode(errors="surrogateescape")
                write_atomically(self._job.log, scrubbed(text, self._job.settings).encode(errors="surrogateescape"))
        return code

    def events(self) -> Iterator[Evaluated | Outcome]:
        """Yields the evaluations since the last call, and then the outcome if the process has ended."""
        code = self.exit_code()  # first, so that no evaluation is written between the reading and the end
        for line in read_lines(self._job.path / EVALUATIONS_FILE):
            if line["step"] > self._last_step:  # a resumed run repeats those since its checkpoint
                self._last_step = line["step"]
                yield Evaluated(line["step"], line["mean"], line.get("seconds", 0.0))
        if code is not None:
            yield self._outcome(self.wait())

    def _outcome(self, code: int) -> Outcome:
        job = self._job
        if code == 0:
            return dict(json.loads((job.path / SCORE_FILE).read_bytes()))
        if code < 0:
            return {"seed": job.seed, "error": f"It {describe_exit(code)}."}
        last_line = job.log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return {"seed": job.seed, "error": last_line[:500]}


def in_words(job: Job, outcome: Outcome) -> str:
    """Returns a line for the terminal that says how a job ended.

    Args:
        job: The job.
        outcome: Its last event.
    """
    if "error" in outcome:
        return f"{job.name}: failed. {outcome['error']} See {job.log}"
    scores = f"last {outcome['last']:.5g}, best {outcome['best']:.5g}"
    if "success" in outcome:
        scores += f", success rate {outcome['success']:.0%}"
    return f"{job.name}: {scores}, {outcome['steps']:,} steps in {outcome['seconds']:.0f} s"
