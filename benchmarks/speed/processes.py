"""Runs one side of a comparison as a whole process, on two cores."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

PEERS = {"SB3": "stable_baselines3", "SBX": "sbx", "RLtools": "rltools"}


class Finished(NamedTuple):
    output: str
    began: float  # by the wall clock
    seconds: float
    megabytes: float  # peak resident memory
    private_megabytes: float  # the same without mapped files, such as libraries' code; sampled


def _sample_memory(pid: int, samples: list[float]) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        while True:
            memory = process.memory_info()
            samples.append((memory.rss - getattr(memory, "shared", 0)) / 2**20)
            time.sleep(0.5)


def pin(cores: int) -> None:
    """Keeps this process and its children to at most so many cores, where the system can."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def run(command: list[Any], folder: str) -> Finished:
    """A child's peak memory starts from its parent's, so this process must import nothing large."""
    pin(2)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.time()
        child = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors, cwd=folder)
        private = [0.0]
        threading.Thread(target=_sample_memory, args=(child.pid, private), daemon=True).start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.time() - began, os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if child.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-2000:]}")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Finished(out.read(), began, seconds, peak, max(private))


def train(words: list[Any], folder: str) -> tuple[Finished, list[dict[str, float]]]:
    """The ordinary `rlkit train`, into `folder`/run, and its lines of metrics."""
    finished = run([sys.executable, "-m", "rlkit", "train", *words, "--out", "run"], folder)
    return finished, [json.loads(line) for line in Path(folder, "run", "metrics.jsonl").read_text().splitlines()]


def peer(python: Path, script: str, name: str, words: list[Any], folder: str) -> tuple[Finished, dict[str, Any]]:
    finished = run([python.absolute(), Path(__file__).with_name(script).absolute(), PEERS[name], *words], folder)
    return finished, json.loads(finished.output.splitlines()[-1])
