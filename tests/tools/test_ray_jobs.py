import threading
import time
from pathlib import Path

import pytest

import rlkit

pytestmark = pytest.mark.ray

ENV = """
import os, time
from gymnasium.envs.classic_control import CartPoleEnv

class Held(CartPoleEnv):
    def step(self, action):
        if os.path.exists({hold!r}) and os.getcwd() != os.path.dirname({hold!r}):
            open({hold!r} + f"-{{os.getpid()}}", "w").close()
            while os.path.exists({hold!r}):
                time.sleep(0.05)
        return super().step(action)
"""
QUICK = {"steps": 600, "hidden": [8], "xla": False, "summaries": "none", "eval_episodes": 2, "max_episode_steps": 200}


def test_a_suite_scores_the_same_on_a_cluster_that_loses_a_node(cluster, capsys):
    hold = Path("hold").absolute()
    Path("held.py").write_text(ENV.format(hold=str(hold)))
    row = {"agent": "a3c", "env": "held:Held", "settings": QUICK | {"threads": 2}}  # so each node has one run
    suite = {"seeds": [1, 2], "episodes": 5, "rows": {"a": row}}
    here = rlkit.bench(suite, out="here")

    def remove_a_node():
        while hold.exists() and len(list(hold.parent.glob("hold-*"))) < 2:
            time.sleep(0.05)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        hold.unlink(missing_ok=True)

    hold.touch()
    (thread := threading.Thread(target=remove_a_node, daemon=True)).start()
    there = rlkit.bench(suite, out="there", ray=cluster.address)
    hold.unlink(missing_ok=True)
    thread.join()
    assert "lost with its process or its node" in capsys.readouterr().err
    first, second = ([(run["last"], run["best"], run["steps"]) for run in x.runs] for x in (here, there))
    assert first == second and first[0] != first[1]
    folders = sorted(Path("there/runs").glob("*/seed-?"))
    assert [rlkit.load_policy(path, last=True).info["step"] for path in folders] == [640, 640]  # whole rollouts


def test_trials_on_a_cluster_are_pruned(cluster):
    Path("paid.py").write_text(
        "import itertools, time\nfrom rlkit.envs.probes import Constant\n"
        "class Paid(Constant):\n"
        "    calls = itertools.count()\n"
        "    pay = 0\n"
        "    def judge(self, choice):\n"
        "        time.sleep(999 * (self.pay == 1 and next(self.calls) > 400))\n"  # only pruning ends it
        "        return self.pay, True, False\n"
        "def paying(env, pay):\n    Paid.pay = pay\n    return env\n"  # in evaluations too
    )
    options = {"trials": 2, "top": 1, "seeds": [1], "jobs": 1, "episodes": 1, "seed": 10, "ray": cluster.address}
    space = {"train_wrappers": [["paid:paying(2)"], ["paid:paying(1)"]]}
    result = rlkit.tune("a3c", "paid:Paid", space=space, **options, **QUICK)
    assert [(x["state"], x["score"], x["steps"]) for x in result.trials] == [("complete", 2, 600), ("pruned", 1, 120)]
    assert list(result.best["train_wrappers"]) == ["paid:paying(2)"]
