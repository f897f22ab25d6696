"""The pool with a runtime that answers in a known order."""

from collections import deque

import pytest

import rlkit
from rlkit.system import process
from rlkit.training import assembly, threads
from rlkit.training.resolving import resolve
from rlkit.workers.runtimes.base import Runtime


class InOrder(Runtime):
    """Runs the jobs in this process, in the order of their requests."""

    def __init__(self):
        self.jobs, self.requests = {}, deque()

    def start(self, index, make_job):
        self.jobs[index] = make_job()

    def send(self, index, request):
        self.requests.append((index, request))

    def receive(self, timeout):
        index, request = self.requests.popleft()
        return index, self.jobs[index](request)

    def answered(self, index):
        return any(asked == index for asked, _ in self.requests)

    def close(self):
        while self.jobs:
            self.jobs.popitem()[1].close()


@pytest.mark.parametrize(("bound", "updates", "dropped"), [(None, 12, 0), (2, 12, 0), (1, 8, 4)])
def test_gradients_older_than_the_bound_are_dropped_and_counted(bound, updates, dropped, monkeypatch):
    """Three workers answer in turn, so each gradient is two updates old unless one of those was dropped."""
    monkeypatch.setattr(assembly, "open_runtime", lambda setup: InOrder())
    lines = []
    settings = {"workers": 3, "num_envs": 1, "rollout_length": 1, "steps": 12, "hidden": [], "eager": True}
    run = rlkit.train("a3c", "CartPole-v1", max_staleness=bound, eval_every=0, callback=lines.append, **settings)
    assert (run.agent.steps, run.agent.updates, lines[-1]["gradients/dropped"]) == (12, updates, dropped)
    assert 1 <= max(line["train/staleness"] for line in lines) <= 2


def test_ppos_workers_wait_for_the_weights_learnt_from_their_rollouts(monkeypatch):
    monkeypatch.setattr(assembly, "open_runtime", lambda setup: InOrder())
    lines = []
    settings = {"workers": 3, "num_envs": 1, "rollout_length": 2, "steps": 20, "epochs": 1, "eager": True}
    agent = rlkit.train("ppo", "CartPole-v1", eval_every=0, callback=lines.append, **settings).agent
    assert agent.updates == 3 and {line["train/staleness"] for line in lines} == {0}
    for _ in range(2):  # one rollout was left over, and must not hold up the user's own loop
        agent.observe([0] * 4, 0, 1, [0] * 4, False, False)
    assert agent.update() and agent.updates == 4


@pytest.mark.parametrize(
    ("ours", "settings", "expected"),
    [(True, {}, 1), (False, {}, None), (True, {"hidden": [256]}, None), (True, {"threads": 3}, 3),
     (True, {"parallel_objectives": True}, None), (True, {"critic_hidden": [256]}, None),
     (False, {"workers": 3}, 5), (False, {"workers": 3, "ray": "127.0.0.1:1"}, None)],
)  # fmt: skip
def test_the_learners_threads(ours, settings, expected, monkeypatch):
    monkeypatch.setattr(process, "process_is_ours", lambda: ours)
    monkeypatch.setattr(threads, "cores", lambda: 8)
    monkeypatch.setattr(threads, "has_cpu_quota", lambda: False)
    assert threads.learner_threads(resolve("a3c", "CartPole-v1", settings, {})) == expected


def test_ppo_learns_with_the_statistics_that_all_its_workers_acted_with(monkeypatch):
    monkeypatch.setattr(assembly, "open_runtime", lambda setup: InOrder())
    lines = []
    settings = {"workers": 3, "num_envs": 1, "rollout_length": 4, "steps": 36, "epochs": 1, "lr": 0, "eager": True}
    ratio = {"ratio": lambda batch, outputs: abs(outputs["log_ratio"]) > 1e-6}
    rlkit.train("ppo", "CartPole-v1", eval_every=0, callback=lines.append, metrics=ratio, **settings)
    assert {line.get("train/ratio", 0) for line in lines} == {0} and "train/ratio" in lines[-1]
