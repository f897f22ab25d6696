import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import rlkit
from rlkit.workers.runtimes.ray_actors import RayActors

pytestmark = pytest.mark.ray

CUE = "rlkit.envs.probes:Probe/Cue-v0"
QUICK = {"recipe": "none", "eval_every": 0, "summaries": "none", "hidden": [8], "xla": False, "lr": 0.01}
DQN = QUICK | {"warmup": 50, "update_every": 16, "updates": 2, "replay_size": 1000, "epsilon": 0.1}


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_lost_node_is_replaced_and_the_run_resumes_elsewhere(cluster, cli):
    removed = []

    def remove_a_node(line):
        if not removed and line["updates"]:
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            removed.append(line["step"])
        return line["train/worker_restarts"] >= 2 and line["step"] > removed[0] + 1000

    run = rlkit.train("dqn", CUE, ray=cluster.address, workers=4, steps=10**9, callback=remove_a_node, **DQN)
    assert [run.policy.act([cue]) for cue in (-1, 1)] == [0, 1]
    steps = run.agent.steps
    assert cli("resume", run.path, "--ray", "none", "--workers", 1, "--steps", steps + 160).code == 0
    agent = rlkit.resume(run.path, ray=cluster.address, workers=2, steps=steps + 320).agent
    bursts = (steps + 320 - DQN["warmup"]) // 16 - 1  # with overlap, the last rollout's burst is still due
    assert (agent.steps, agent.updates) == (steps + 320, 2 * bursts)
    assert cli("resume", run.path, "--ray", "127.0.0.1:1").code == 0  # it is finished, and needs no cluster


def test_weights_are_stored_once_for_each_version(cluster, monkeypatch):
    stored, asked, publish, send = [], [], RayActors.publish, RayActors.send
    monkeypatch.setattr(RayActors, "publish", lambda self, x: stored.append(x.tobytes()) or publish(self, x))
    monkeypatch.setattr(RayActors, "send", lambda self, *x: asked.append(x[1].parameters) or send(self, *x))
    rlkit.train("dqn", CUE, ray=cluster.address, workers=3, steps=400, **DQN)
    assert len(set(stored)) == len(stored) > 3
    assert asked[0] is asked[1] is asked[2] is not None


SCRIPT = """
import os, site, sys, gymnasium as gym, rlkit
from rlkit.envs.probes import Constant

sys.path.insert(0, "hidden")  # Ray passes on the script's own folder, but no node knows this one
import beside

USER_SITE = site.getusersitepackages()  # where `pip install --user` puts packages

class Mine(Constant):
    def judge(self, choice):
        at_home = (os.environ["HOME"], site.getusersitepackages()) == ({home!r}, USER_SITE)
        return beside.reward() + at_home, True, False

for number, env in enumerate([Mine, "beside:Beside-v0"][:{runs}]):
    rlkit.train("dqn", env, ray={address!r}, max_restarts=0, steps=32, out=f"run{{number}}", **{settings!r})
"""
BESIDE = """
import gymnasium as gym
from rlkit.envs.probes import Constant

def reward():
    return 3.0 if "hidden" in __file__ else 7.0

class Beside(Constant):
    def judge(self, choice):
        return reward(), True, False

gym.register("Beside-v0", "beside:Beside")
"""


def run_script(address, runs):
    Path("hidden").mkdir()
    Path("hidden/beside.py").write_text(BESIDE)
    Path("script.py").write_text(SCRIPT.format(address=address, settings=DQN, home=os.environ["HOME"], runs=runs))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [lines(f"run{number}/episodes.jsonl")[-1]["return"] for number in range(runs)]


def test_a_class_in_the_script_and_a_module_that_no_node_has_reach_the_workers(cluster):
    assert run_script(cluster.address, 2) == [8, 7]


def test_local_starts_a_ray_of_its_own_whose_workers_keep_their_home_and_its_packages(cluster, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RAY_") and name != "RAY_TMPDIR"]:
        monkeypatch.delenv(name)
    (home := Path("home").absolute()).mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("PYTHONUSERBASE", raising=False)
    assert run_script("Local", 1) == [8]
    assert not (home / "ray_bootstrap_config.yaml").exists() and not (home / ".ray").exists()


def test_mistakes_are_refused_before_the_run_begins(cluster, cli, monkeypatch):
    def refusal(address, *more):
        outcome = cli("train", "dqn", CUE, "--ray", address, *more)
        assert outcome.code == 2 and not Path("runs").exists()
        return outcome.err

    assert "has 4 free" in refusal(cluster.address, "--workers", 5)
    assert "HOST:PORT" in refusal("ray://127.0.0.1:10001") and "HOST:PORT" in refusal("head")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        answering = threading.Thread(target=lambda: server.accept()[0].sendall(b"HTTP/1.1 400"))
        answering.start()
        assert "No Ray cluster answers" in refusal(address)
        answering.join()
        assert "No Ray cluster answers" in refusal(address)  # it listens, and says nothing
    assert "refused" in refusal(address)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'ray'" in refusal("local")


def test_a_connection_of_the_callers_is_used_and_left_open(cluster):
    import ray

    with ray.init(cluster.address):
        runtime = RayActors("auto", 1)
        runtime.connect()
        runtime.close()
        assert ray.get(ray.put(np.ones(2))).tolist() == [1, 1] and len(ray.nodes()) >= 3
