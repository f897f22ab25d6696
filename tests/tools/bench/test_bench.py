import contextlib
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rlkit.tools import figures
from rlkit.tools.bench import report, statistics
from rlkit.tools.bench.results import read_results
from rlkit.tools.bench.suite import built_in, read_suite
from rlkit.training.resolving import resolve

ENVS = """
import os, time, gymnasium as gym
from rlkit.envs.probes import Constant

class Paid(Constant):
    def __init__(self, pay=1):
        super().__init__()
        self.pay = pay

    def judge(self, choice):
        if self.pay == 0 and os.path.exists("broken"):
            raise RuntimeError("the <gearbox> | jammed")
        if os.path.exists("slow"):
            open("stepping", "w").close()
            time.sleep(0.05)
        return self.pay, self.time == 3, False

gym.register("Paid-v0", Paid)
"""
SUITE = """
seeds = [1]
episodes = 2
settings = { steps = 640, warmup = 10_000, hidden = [2], replay_size = 999, eval_every = 320, summaries = "none" }
scales = { "paid:Paid-v0" = [0, 12] }

[rows."a_b *c*"]
agent = "dqn"
env = "paid:Paid-v0"
target = 5
grid = { env_kwargs = [{ pay = 0 }, { pay = 2 }] }
"""


@pytest.fixture(autouse=True)
def _suite():
    Path("paid.py").write_text(ENVS)
    Path("mine.toml").write_text(SUITE)


def results():
    return json.loads(Path("runs/mine/results.json").read_text())


def test_a_failure_stops_nothing_else_and_the_same_command_does_what_is_left(cli):
    Path("broken").touch()
    outcome = cli("bench", "mine.toml")
    assert outcome.code == 1 and "1 of the runs failed" in outcome.err
    (failed,), (done,) = (case["runs"] for case in results()["cases"])
    assert failed == {"seed": 1, "error": "RuntimeError: the <gearbox> | jammed"}
    assert (done["best"], done["last"], done["steps"], done["protocol"]["episodes"]) == (6, 6, 640, 2)
    assert set(done["curve"]["values"]) == {6} and "tensorflow" in done["versions"] and done["agent"] == "dqn"
    text = Path("runs/mine/report.md").read_text()
    assert r"the \<gearbox\> \| jammed" in text and r"a_b \*c\*" in text and "| cpu:0 |" in text and "0 of 1" in text
    assert Path("runs/mine/curves.png").read_bytes().startswith(b"\x89PNG")

    Path("broken").unlink()
    Path("slow").touch()
    shutil.rmtree("runs/mine/runs")
    with subprocess.Popen([sys.executable, "-m", "rlkit", "bench", "mine.toml"], stderr=subprocess.PIPE) as process:
        while not Path("stepping").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert b"1 runs to do" in process.communicate()[1] and process.returncode == 130
    (checkpoint,) = Path("runs/mine/runs").glob("*/seed-1/checkpoints/*")
    assert checkpoint.name != "step-640"

    Path("slow").unlink()
    outcome = cli("bench", "mine.toml")
    assert outcome.code == 0 and "| 1 | 0 | 0 | 0 | 0 |" in outcome.out
    assert "Resuming" in checkpoint.parents[1].with_suffix(".log").read_text()
    assert [case["runs"][0]["best"] for case in results()["cases"]] == [0, 6] and results()["cases"][1]["runs"] == [
        done
    ]
    assert [group["best"]["iqm"] for group in results()["overall"]] == [0, 0.5]

    Path("mine.toml").write_text(SUITE.replace("{ pay = 0 }, ", ""))
    assert "0 runs to do" in cli("bench", "mine.toml", "--only", "A_B*").err
    assert len(results()["cases"]) == len(results()["retired"]) == 1


def test_a_run_saves_and_ends_once_the_command_is_killed():
    Path("slow").touch()
    with subprocess.Popen([sys.executable, "-m", "rlkit", "bench", "mine.toml", "--jobs", "1"]) as process:
        while not Path("stepping").exists() and process.poll() is None:
            time.sleep(0.02)
        (child,) = psutil.Process(process.pid).children()
        process.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.02)
    assert "Stopped and saved" in next(Path("runs/mine/runs").glob("*/seed-1.log")).read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("warmup", "warmupp", "Did you mean warmup"),
        ("target = 5", "targets = 5", "Did you mean target"),
        ('agent = "dqn"', 'agent = ["dqn", "ddpg"]', "DDPG cannot take"),
        ('agent = "dqn"', 'agent = ["dqn", "dqn"]', "twice"),
        ('env = "paid:Paid-v0"', "", "needs a value for env"),
        ("[{ pay = 0 }, { pay = 2 }]", "3", "must list at least one value"),
        ("steps = 640", "seed = 3", "under seeds"),
        ("[0, 12]", "[12, 0]", "the lower first"),
        ("seeds = [1]", "seeds = [-1]", "at least 0"),
        ("seeds = [1]", "seeds = ", "not valid TOML"),
    ],
)
def test_a_wrong_suite_is_refused_before_any_run(cli, old, new, message):
    Path("mine.toml").write_text(SUITE.replace(old, new))
    outcome = cli("bench", "mine.toml")
    assert outcome.code == 2 and message in outcome.err and not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["clasic"], "one of applied, atari, atari100k, atari57, classic"),
        (["mine.toml", "--only", "nothing"], "has no row"),
        (["mine.toml", "--time", "soon"], "time is 'soon'"),
        (["mine.toml", "--jobs", "0"], "at least 1"),
        (["mine.toml", "--out", "."], "holds something other"),
    ],
)
def test_wrong_arguments(cli, words, message):
    outcome = cli("bench", *words)
    assert outcome.code == 2 and message in outcome.err and not Path("results.json").exists()


def test_the_built_in_suites_are_sound():
    suites = {name: read_suite(name).cases for name in built_in()}
    assert (len(suites["atari57"]), len(suites["atari100k"])) == (57, 26)
    for name, cases in suites.items():
        assert name in ("discrete", "continuous") or all(case.scale for case in cases)
        for case in {case.row: case for case in cases}.values():  # one environment of each row
            if not case.env.startswith(("LunarLander", "Bipedal", "minigrid:", "shimmy:")):  # not installed for tests
                setup = resolve(case.agent, case.env, case.settings, {})
                assert setup.run.recipe != "none" or case.agent == "auto" or case.row == "a3c-cartpole"


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[3].glob("benchmarks/results/*/results.json")))
def test_each_kept_report_is_that_of_its_results(file, monkeypatch):
    monkeypatch.setattr(figures, "save", lambda *_: None)
    results = read_results(file)
    report.write(results | statistics.summarise(results["cases"]), Path.cwd())
    assert Path("report.md").read_text("utf-8") == file.with_name("report.md").read_text("utf-8")
