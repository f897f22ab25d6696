"""`is_success` is logged and reported unasked."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

import rlkit
from rlkit.envs.batch import LastStep, TeamEpisode, gather_ends
from rlkit.envs.infos import ListInfos
from rlkit.envs.probes import Constant
from rlkit.experience.episodes import EpisodeCounter
from rlkit.tools.bench.report import summary_table
from rlkit.tools.bench.statistics import summarise
from rlkit.tools.jobs.program import score


class Reaching(Constant):
    """Each copy succeeds in every other episode, unless it is to say something else."""

    def __init__(self, says=None):
        super().__init__(length=2)
        self.says = says

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.says or self.episode % 2 == 0, "distance": 3}


@pytest.fixture(autouse=True)
def _registered():
    gym.register("Reaching-v0", Reaching)
    yield
    del gym.registry["Reaching-v0"]


def test_a_run_its_evaluation_and_a_suite_report_the_success_rate(small, cli, lines):
    settings = small | {"steps": 40, "update_every": 40, "info_keys": ["distance"]}
    found = score({"agent": "dqn", "env": "Reaching-v0", "settings": settings, "episodes": 20}, 1, Path("run"))
    assert [line["info/is_success"] for line in lines("run/episodes.jsonl")] == [1, 0] * 10
    assert lines("run/metrics.jsonl")[-1]["train/info/is_success"] == found["success"] == 0.5

    for path in ("run", "run/last.safetensors"):
        assert json.loads(cli("eval", path, "--json", "--episodes", 20).out)["info"] == {
            "distance": 3,
            "is_success": 0.5,
        }
    assert "success rate 100%" in cli("eval", "run").out
    assert rlkit.evaluate(rlkit.load_policy("run"), lambda: Reaching("not a number")).info == {"distance": 3}

    entry = {"name": "a", "row": "a", "agent": "dqn", "variant": "", "label": "", "env": "Reaching-v0", "scale": None}
    table = summary_table(summarise([entry | {"settings": {}, "seeds": [1], "runs": [found]}])["cases"])
    assert "Median success of last" in table and "50.0%" in table


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"success": True}, {"is_success": 1}),
        ({"success": 1, "is_success": 0}, {"is_success": 0}),
        ({"success": "a"}, {}),
    ],
)
def test_success_stands_in_for_is_success(info, expected):
    ends = gather_ends(1, [LastStep(0, True, None, None)])
    for each in (ends, ends._replace(team_episodes=[TeamEpisode(0, 0.0, 1, [info, info])])):
        assert EpisodeCounter(1).end(each, ListInfos([info]), 1).info_means() == expected
