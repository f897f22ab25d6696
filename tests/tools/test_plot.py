import json
import tracemalloc
from pathlib import Path

import pytest
import tomli_w

import rlkit
from rlkit.tools import figures
from rlkit.tools.curves import Curve, band, read_curve
from rlkit.training.folder import RunFolder


def write_run(path, returns, env="CartPole-v1", **config):
    """An episode ends every 10 steps, and 20 steps take a second."""
    (path := Path(path)).mkdir(parents=True)
    description = {"format": 1, "agent": "dqn", "env": {"id": env}, "objects": [], "first_config": {}}
    (path / "run.json").write_text(json.dumps(description))
    (path / "config.toml").write_text(tomli_w.dumps({"lr": 0.1} | config))
    episodes = [json.dumps({"step": 10 * n, "return": x}) + "\n" for n, x in enumerate(returns, 1)]
    (path / "episodes.jsonl").write_text("".join(episodes) + '{"step": 99')
    (path / "metrics.jsonl").write_text(json.dumps({"step": 100, "seconds": 5, "loss/td": 3}) + "\n")
    return path


def test_a_curve_averages_equal_stretches_and_leaves_out_a_half_written_line():
    assert read_curve(write_run("run", [1, 3, 5, 9]), points=2) == ([15, 35], [0.75, 1.75], [2, 7])
    assert read_curve(Path("run"), "loss/td") == ([100], [5], [3])


def test_a_band_holds_a_run_that_ended_at_its_last_value():
    found = band([Curve([0, 10], [], [0, 8]), Curve([0, 20], [], [0, 4])], "steps")
    assert [column.tolist() for column in found] == [[0, 10, 20], [0, 2, 4], [0, 5, 6], [0, 8, 8]]


def test_a_band_is_a_bootstrap_interval_of_the_mean():
    # Of 8 draws, the one 8 is among them never in 34% of cases, at most twice in 93%, and at most thrice in 99%.
    found = band([Curve([0], [], [value]) for value in [0] * 7 + [8]], "steps")
    assert (found.low, found.mean, found.high) == (0, 1, 3)


def test_the_line_is_dotted_once_a_run_has_ended():
    figure = figures.curves({"": {"dqn": [Curve([0, 10], [], [0, 8]), Curve([0, 20], [], [0, 4])]}})
    lines = [(line.get_linestyle(), line.get_xdata().tolist()) for line in figure.axes[0].lines]
    assert lines == [("-", [0, 10]), (":", [10, 20])]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_seeds_share_a_curve_and_other_settings_do_not():
    for name, config in {
        "a": {"seed": 1},
        "b": {"seed": 2, "eval_every": 9, "priority_beta": 1},
        "deep/c": {"lr": 0.5},
    }.items():
        write_run(f"runs/{name}", [1, 2], **config)
    write_run("runs/d", [1], env="Other-v0")
    figure = rlkit.plot(["runs", "runs/a"], by="time")
    assert legend(figure) == ["dqn lr=0.1 (2 runs)", "dqn lr=0.5", "dqn"]
    assert [(x.get_title(), x.get_xlabel()) for x in figure.axes] == [
        ("CartPole-v1", "seconds"),
        ("Other-v0", "seconds"),
    ]
    figure.draw_without_rendering()
    assert not any(figure.legends[0].get_window_extent().overlaps(axes.get_tightbbox()) for axes in figure.axes)


def describe(run, **entries):
    """Gives a run these entries in a description of today's format."""
    RunFolder(run).record(**entries)
    return run


def record(name=None, evaluation=(), fingerprint=None, **wrapping):
    return {"id": None, "name": name, "fingerprint": fingerprint, "wrapping": wrapping, "evaluation": dict(evaluation)}


def levels(figure):
    return {
        axes.get_title(): sorted({y for line in axes.lines for y in line.get_ydata().tolist()}) for axes in figure.axes
    }


@pytest.mark.parametrize(
    ("first", "second", "titles"),
    [
        (record("cheap"), record("rich"), ["cheap", "rich"]),
        (record("a", fingerprint="1"), record("a", fingerprint="2"), ["a fingerprint=1", "a fingerprint=2"]),
        (record("a", kwargs={"x": 1}), record("a"), ["a env_kwargs={'x': 1}", "a env_kwargs={}"]),
    ],
)
def test_other_tasks_get_other_panels_even_under_one_label(first, second, titles):
    runs = [describe(write_run("runs/a", [1]), env=first), describe(write_run("runs/b", [100]), env=second)]
    assert levels(rlkit.plot(runs)) == levels(rlkit.plot({"ours": runs})) == dict(zip(titles, [[1], [100]]))


def test_evaluations_meet_by_their_own_task_and_rules():
    held_out = {"env": {"id": "Test-v0"}}
    for score, env in enumerate(
        [record("a", held_out), record("b", held_out), record("a", held_out | {"max_steps": 7})]
    ):
        run = describe(write_run(f"runs/{score}", [1]), env=env)
        (run / "metrics.jsonl").write_text(json.dumps({"step": 10, "seconds": 1, "eval/return": score}) + "\n")
    assert levels(rlkit.plot("runs")) == {"a": [1], "b": [1]}
    shown = levels(rlkit.plot("runs", tag="eval/return"))
    assert shown == {"Test-v0 eval_max_steps=None": [0, 1], "Test-v0 eval_max_steps=7": [2]}


def test_each_stage_of_a_curriculum_is_drawn_with_its_own_task():
    stages = [{"env": record("easy"), "until_step": 20, "new_env": True}]
    run = describe(write_run("run", [8, 9, 1, 2]), env=record("hard"), earlier_envs=stages)
    assert levels(rlkit.plot(run)) == {"easy": [8, 9], "hard": [1, 2]}


def test_labels_pool_runs_and_smoothing_is_a_moving_average():
    runs = [write_run("a", [3, 6]), write_run("b", [3, 6], lr=0.5), write_run("c", [1, 1])]
    figure = rlkit.plot({"_ours": runs[:2], "theirs": runs[2]}, smooth=0.5)
    assert (
        legend(figure) == legend(rlkit.plot(runs, labels=["_ours", "_ours", "theirs"])) == ["_ours (2 runs)", "theirs"]
    )
    assert figure.axes[0].lines[0].get_ydata().tolist() == [3, 5]  # (0.5 * 3 + 6) / 1.5


def test_a_run_that_lacks_the_tag_is_left_out(cli):
    write_run("runs/a", [1])
    (write_run("runs/b", [1]) / "metrics.jsonl").write_text('{"step": 1, "seconds": 1}\n')
    outcome = cli("plot", "runs", "--tag", "loss/td", "--out", "x.png")
    assert outcome.code == 0 and "b has not logged 'loss/td', and is left out" in outcome.err


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")])
def test_each_format_takes_text_as_text(cli, name, start):
    write_run("run", [1, 2, 3], env=r"$\nonsense{$")
    assert cli("plot", "run", "--out", name).code == 0
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--out", "a.txt"], ".png or .svg or .pdf"),
        (["run", "--out", "no/a.png"], "folder that exists"),
        (["nothing", "--out", "a.png"], "does not exist"),
        (["run", "--out", "a.png", "--tag", "loss/tdd"], "Did you mean loss/td"),
        (["run", "--out", "a.png", "--labels", "a", "b"], "2 labels for 1"),
        (["run", "--out", "a.png", "--smooth", "1"], "at most 0.999"),
        (["run", "--out", "a.png"], "No episode has ended"),
    ],
)
def test_mistakes(cli, words, message):
    write_run("run", [])
    outcome = cli("plot", *words)
    assert outcome.code == 2 and message in outcome.err and [path.name for path in Path().iterdir()] == ["run"]


def test_a_long_log_takes_memory_only_for_what_is_plotted():
    others = {f"loss/{number}": 0.5 for number in range(20)}
    lines = (json.dumps({"step": step, "seconds": step, "eval/return": 1} | others) + "\n" for step in range(10_000))
    (write_run("run", []) / "metrics.jsonl").write_text("".join(lines))
    tracemalloc.start()
    try:
        assert set(read_curve(Path("run"), "eval/return").values) == {1}
        assert tracemalloc.get_traced_memory()[1] < 100 * 10_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "line", ["[]", '{"seconds": 1}', '{"step": 1, "seconds": "a"}', "[" * 10**5, " " * 2**20], ids=len
)
def test_a_damaged_log_is_named(cli, line):
    (write_run("run", [1]) / "metrics.jsonl").write_text(f"{line}\n")
    outcome = cli("plot", "run", "--out", "a.png")
    assert outcome.code == 2 and "metrics.jsonl" in outcome.err
