import dataclasses
import json

import numpy as np
import pytest

import rlkit
from rlkit.checks.run import diagnose
from rlkit.checks.run_evidence import Commands, Evidence, History
from rlkit.evaluation.behaviour import Behaviour
from rlkit.evaluation.final import FinalScore
from rlkit.evaluation.results import Evaluation

STEPS = 1000
VARIED = Behaviour(500, "1", 0.6, True, lowest_reward=0, highest_reward=1, truncates=True)


def scored(mean, success=None):
    info = {} if success is None else {"is_success": [float(index < 30 * success) for index in range(30)]}
    return Evaluation([mean + index % 3 - 1 for index in range(30)], [100] * 30, episode_info=info)


def evidence(curve=(10, 90, 90, 90, 90), logged=(), final=True, solved_at=None, **measured):
    """By default, a healthy run: it rises from random play's 10 to 90, and stays there."""
    steps = range(5, STEPS + 1, 5)
    returns = np.interp(steps, np.linspace(0, STEPS, len(curve)), curve)
    episodes = [{"step": step, "return": x + step % 3 - 1, "length": 100} for step, x in zip(steps, returns)]
    metrics = [{"step": step, "updates": step, "eval/return": x} for step, x in zip(steps, returns) if step % 50 == 0]
    metrics[-1] |= {"train/q": 50} | dict(logged)
    score = FinalScore(STEPS, STEPS, 0, scored(curve[-1]), VARIED, random=scored(10))
    score = dataclasses.replace(score, **measured) if final else None
    commands = Commands("CHECK", "EXTEND", "SAMPLE", "PLOT")
    return Evidence({"gamma": 0.99}, History(0, metrics, episodes), score, 1.0, solved_at, False, commands)


FALLS = (10, 90, 90, 20, 20)
PLANTED = {
    "no_updates": evidence(logged={"updates": 0}),
    "updates_skipped": evidence(logged={"gradients/skipped": 400}),
    "values_out_of_range": evidence(logged={"train/q": 5000}),
    "reward_without_success": evidence(score=scored(90, success=0), random=scored(10, success=0.3)),
    "collapsed": evidence(FALLS, score=scored(90), best=scored(90), last=scored(20)),
    "greedy_worse_than_sampled": evidence(score=scored(30), sampled=scored(90)),
    "evaluation_worse_than_training": evidence(score=scored(30), sampled=scored(30)),
    "one_action": evidence(behaviour=dataclasses.replace(VARIED, usual_share=1.0)),
    "no_better_than_random": evidence((10, 10)),
    "still_improving": evidence((10, 90)),
}


@pytest.mark.parametrize("code", PLANTED)
def test_each_symptom_gets_its_finding_and_no_other(code):
    assert [finding.code for finding in diagnose(PLANTED[code])] == [code]


@pytest.mark.parametrize(
    ("curve", "code"), [(FALLS, "collapsed"), ((10, 10), "no_better_than_random"), ((10, 90), "still_improving")]
)
def test_a_run_without_evaluations_is_judged_by_its_training_episodes(curve, code):
    assert code in [finding.code for finding in diagnose(evidence(curve, final=False))]


@pytest.mark.parametrize(
    "healthy",
    [
        evidence(),
        evidence(final=False),
        evidence((10, 90), solved_at=85),
        evidence(score=scored(90), best=scored(90), last=scored(80)),
        evidence(score=scored(85), sampled=scored(90)),
        evidence(score=scored(90, success=0.6), random=scored(10, success=0.3)),
    ],
)
def test_a_healthy_run_has_no_finding(healthy):
    assert diagnose(healthy) == []


def test_a_run_ends_with_its_score_and_findings_and_the_command_repeats_them(cli):
    trained = cli("train", "a3c", "CartPole-v1", "--steps", 1000, "--lr", 1e-9, "--out", "runs/idle")
    checked = cli("check", "runs/idle")
    assert checked.code == 1 and "`rlkit resume runs/idle --steps 2000`" in checked.out
    lines = [line for line in checked.out.splitlines() if line]
    assert lines == trained.err.splitlines()[-len(lines) :]
    assert lines[0].startswith("Score: return ") and lines[1].startswith("Random play: return ")
    findings = json.loads(cli("check", "runs/idle", "--json").out)["findings"]
    assert "no_better_than_random" in [finding["code"] for finding in findings]


def test_a_run_without_a_final_score_plays_when_it_is_checked_and_stays_as_it_is():
    run = rlkit.train("dqn", "CartPole-v1", steps=300, warmup=10**6, eval_every=0, progress=False)
    before = sorted(run.path.rglob("*"))
    assert "Score" in rlkit.check(run).facts and sorted(run.path.rglob("*")) == before
