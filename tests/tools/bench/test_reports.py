import json
import shutil
from pathlib import Path

import pytest

import rlkit
from rlkit.envs.atari import is_atari
from rlkit.migrations.results import migrate
from rlkit.tools import plot
from rlkit.tools.bench import atari57, resolved
from rlkit.tools.bench.labels import labels
from rlkit.tools.bench.statistics import comparisons
from rlkit.tools.bench.suite import make_suite
from rlkit.tools.jobs import local
from rlkit.tools.jobs.job import Job, Needs

SAMPLES = Path(__file__).parents[2] / "samples"
ONE = {"seeds": [1], "rows": {"a": {"agent": "dqn", "env": "CartPole-v1"}}}


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch, formula):
    monkeypatch.setattr(plot, "can_plot", lambda: False)


def stored(out="runs/suite"):
    return json.loads(Path(out, "results.json").read_text())


def test_variants_stay_apart_and_are_compared():
    envs = ["CartPole-v1", "Acrobot-v1"]
    rows = {str(x): {"agent": "dqn", "env": envs, "settings": {"gamma": x}} for x in (0.2, 0.8)}
    result = rlkit.bench({"seeds": [1], "rows": rows, "scales": {envs[0]: [0, 100], envs[1]: [0, 200]}})
    assert [(run["label"], run["last"]) for run in result.runs[::2]] == [("dqn gamma=0.2", 20), ("dqn gamma=0.8", 80)]
    text = (result.path / "report.md").read_text()
    assert "| dqn gamma=0.2 | 2 | 0.15 | 0.15 | 0.15 | 0.85 |" in text and "| dqn gamma=0.8 | 2 | 0.6 |" in text
    assert "| dqn gamma=0.8 | dqn gamma=0.2 | 2 | 1 |" in text and "| gpu:0 |" in text


def test_variants_are_compared_only_on_one_task():
    grid = {"max_episode_steps": [10, 20], "gamma": [0.5, 0.6]}
    rlkit.bench({"seeds": [1], "rows": {"a": {"agent": "dqn", "env": "CartPole-v1", "grid": grid}}})
    pairs = [(pair["label"], pair["over"]) for pair in comparisons(stored()["cases"])]
    assert pairs == [(f"dqn gamma=0.6 max_episode_steps={n}", f"dqn gamma=0.5 max_episode_steps={n}") for n in (10, 20)]


def test_labels():
    def named(*cases):
        return labels(
            [{"name": n, "agent": "dqn", "env": x[0], "settings": x[1], "label": x[2:]} for n, x in enumerate(cases)]
        )

    assert named(("A", {"steps": 1}), ("B", {"steps": 2})) == ["dqn", "dqn"]
    assert named(("A", {"steps": 1}), ("A", {"steps": 2})) == ["dqn steps=1", "dqn steps=2"]
    assert named(("A", {}), ("B", {"lr": 2})) == ["dqn", "dqn lr=2"]
    assert named(("A", {}), ("A", {})) == ["dqn (0)", "dqn (1)"]
    rows = {x: {"agent": "dqn", "env": x, "label": "ours", "settings": {"lr": lr}} for x, lr in (("A", 1), ("B", 2))}
    assert labels([vars(case) for case in make_suite("", {"rows": rows}).cases]) == ["ours", "ours"]


def test_atari_scores_are_human_normalised():
    cases = make_suite("", {"rows": {"all": {"agent": "dqn", "env": "atari57"}}}).cases
    assert len(cases) == 57 and all(is_atari(case.env) and case.scale[0] < case.scale[1] for case in cases)
    assert atari57.human_scale("PongNoFrameskip-v4") == (-20.7, 14.6) and not atari57.human_scale("MinAtar/Breakout-v1")
    rlkit.bench({"seeds": [1], "rows": {"a": {"agent": "dqn", "env": "ALE/Boxing-v5", "settings": {"gamma": 0.061}}}})
    assert "| a | 0.1 | 12.1 | 0.5 |" in Path("runs/suite/report.md").read_text()  # (6.1 - 0.1) / (12.1 - 0.1)


@pytest.mark.parametrize("change", ["recipe", "version"])
def test_stale_scores_are_retired(monkeypatch, capsys, change):
    rlkit.bench(ONE)
    if change == "recipe":
        Path("new.toml").write_text('[cartpole]\nenvs = ["CartPole-v1"]\nsteps = 7')
        monkeypatch.setattr(rlkit.agents.DQN, "recipes", Path("new.toml").absolute())
    else:
        monkeypatch.setattr(resolved, "__version__", "99")
    rlkit.bench(ONE, keep_stale=True)
    assert "earlier scores are kept" in capsys.readouterr().err and not stored()["retired"]
    rlkit.bench(ONE)
    said = capsys.readouterr().err
    assert ("steps was 50000 and is 7" if change == "recipe" else "and is 99") in said and "1 runs to do" in said
    assert [len(entry["runs"]) for entry in stored()["cases"] + stored()["retired"]] == [1, 1]
    assert len(list(Path("runs/suite/retired").glob("*/seed-1/score.json"))) == 1
    rlkit.bench(ONE)
    assert "0 runs to do" in capsys.readouterr().err


def test_auto_is_labelled_and_its_choice_recorded():
    (run,) = rlkit.bench({"seeds": [1], "rows": {"a": {"agent": "auto", "env": "Pendulum-v1"}}}).runs
    chosen = stored()["cases"][0]["resolved"]["agent"]
    assert run["label"] == "auto" != chosen and f"auto ({chosen})" in Path("runs/suite/report.md").read_text()


def test_under_a_budget_of_time_the_report_names_the_agent_that_each_run_trained():
    rlkit.bench({"seeds": [1, 2], "rows": {"a": {"agent": "auto", "env": "Pendulum-v1", "settings": {"time": "2m"}}}})
    text = Path("runs/suite/report.md").read_text()
    assert "| auto (sac) |" in text and "| auto (ppo) |" in text


def test_scores_without_their_settings_are_kept_and_stay_marked(capsys):
    shutil.copytree(SAMPLES / "format-1-suite", "old")
    runs = stored("old")["cases"][0]["runs"]
    for run in runs:
        run["machine"]["device"] = None
    Path("classic.toml").write_text('[rows.dqn-cartpole]\nagent = "dqn"\nenv = "CartPole-v1"\nseeds = [6, 7]')
    for _ in range(2):
        rlkit.bench("classic.toml", out="old")
        assert "They are kept" in capsys.readouterr().err and not Path("started").exists()
        case = stored("old")["cases"][0]
        assert (stored("old")["format"], case["runs"], case["resolved"]) == (2, runs, "unknown")


def test_a_score_whose_settings_are_lost_never_gets_those_of_today():
    rlkit.bench(ONE)
    contents = stored()
    contents["cases"][0]["resolved"] = None
    Path("runs/suite/results.json").write_text(json.dumps(contents))
    rlkit.bench(ONE)
    assert stored()["cases"] == [contents["cases"][0] | {"resolved": "unknown"}]


def test_results_with_their_settings_open_whole(capsys):
    shutil.copytree(SAMPLES / "format-2/suite", "old")
    (before,) = stored("old")["cases"]
    del before["resolved"]["revision"]
    result = rlkit.bench(SAMPLES / "format-2/small.toml", out="old", keep_stale=True)
    assert "0 runs to do" in capsys.readouterr().err and len(result.runs) == 1
    assert stored("old")["cases"] == [before]


def test_a_row_that_was_never_started_is_not_of_unknown_origin():
    suite = {"seeds": [1], "rows": ONE["rows"] | {"b": {"agent": "ppo", "env": "CartPole-v1"}}}
    rlkit.bench(suite, only=["a"])
    old = stored() | {"format": 1}
    assert old["cases"][1].pop("resolved") is None
    assert migrate(old)["cases"][1] == stored()["cases"][1] and "resolved" not in old["cases"][1]
    rlkit.bench(suite)
    assert stored()["cases"][1]["resolved"]["agent"] == "ppo"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "Upgrade rlkit"),
        ({"cases": [{"key": "a"}]}, "damaged"),
        ({"format": 1, "cases": [3]}, "damaged"),
    ],
)
def test_results_that_cannot_be_read_are_refused(changes, message):
    contents = {"format": 2, "suite": "suite", "cases": [], "retired": []}
    Path("results.json").write_text(json.dumps(contents | changes))
    with pytest.raises(rlkit.Error, match=message):
        rlkit.bench(ONE, out=".")


def test_a_result_stands_for_its_folder():
    assert Path(rlkit.bench(ONE)) == Path("runs/suite")


def test_each_run_gets_the_gpu_that_has_the_fewest(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-a,-1,5")
    monkeypatch.setattr(local.machine, "affinity", lambda: [0] * 4)
    monkeypatch.setattr(local.machine, "cores", lambda: 4)
    pool = local.LocalPool(None, Path.cwd())
    for name, gpu in zip("abcd", (True, True, False, True)):
        pool.start(Job(name, "dqn", "", {}, 1, 1, Path(name), Needs(1, gpu)))
    while len(pool):
        list(pool.poll())
    assert sorted(Path("started").read_text().splitlines()) == ["a 3", "b GPU-a", "c 3,GPU-a,-1,5", "d 3"]
