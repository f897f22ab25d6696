"""The real clients, offline: MLflow on an SQLite file, and Weights & Biases on its own files."""

import importlib.util
import json
import os
import signal
import threading
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import rlkit
from rlkit.errors import SettingError
from rlkit.tools.jobs import cluster
from rlkit.tools.jobs.job import Job, Needs
from rlkit.training import tracker_clients, trackers

QUICK = {"steps": 200, "hidden": [4], "xla": False, "summaries": "none", "eval_episodes": 2, "eval_every": 80}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr(trackers, "SECONDS_TO_WAIT", 300)  # so that a busy machine loses no line
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(Path.cwd()))


@pytest.fixture
def client(monkeypatch):
    """A stand-in for MLflow's client."""
    client = mock.Mock(**{"open.return_value": {"id": "1"}})
    monkeypatch.setitem(tracker_clients.CLIENTS, "mlflow", lambda: client)
    return client


@pytest.fixture
def train(small):
    return lambda **more: rlkit.train("dqn", "CartPole-v1", out="run", **small | {"tracker": "mlflow"} | more)


def recorded():
    return json.loads(Path("run/run.json").read_text())["trackers"]


def evaluations(run):
    return [(line["step"], line["eval/return"]) for line in run.metrics if "eval/return" in line]


def test_mlflow_gets_one_run_across_a_resume_and_cannot_stop_training(monkeypatch, capsys):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team.db")
    rlkit.train("a3c", "CartPole-v1", tracker="mlflow", out="run", rollout_length=5, **QUICK)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run = rlkit.resume("run", steps=280)
    assert recorded()["mlflow"]["uri"] == f"sqlite:///{Path('team.db').absolute()}" and not Path("mlflow.db").exists()
    (found,) = (client := mlflow.MlflowClient(recorded()["mlflow"]["uri"])).search_runs(["0"])
    assert (found.info.run_name, found.info.status, found.data.tags["resumed.steps"]) == ("run", "FINISHED", "280")
    assert {"agent": "a3c", "steps": "200", "hidden": "[4]"}.items() <= found.data.params.items()
    assert [(x.step, x.value) for x in client.get_metric_history(found.info.run_id, "eval/return")] == evaluations(run)

    monkeypatch.setattr(tracker_clients.MlflowClient, "send", lambda *_: 1 / 0)
    assert rlkit.resume("run", steps=400).agent.steps == 400
    assert capsys.readouterr().err.count("mlflow failed (ZeroDivisionError") == 1


@pytest.mark.parametrize("stalls", ["open", "send", "finish"])
def test_a_stalled_tracker_holds_nothing_up(stalls, client, train, monkeypatch, capsys):
    released = threading.Event()
    getattr(client, stalls).side_effect = lambda *_: released.wait(60) and {"id": "1"}
    monkeypatch.setattr(trackers, "SECONDS_TO_WAIT", 0.1)
    try:
        assert train(histogram_every=100).agent.steps == 400
        assert "mlflow does not answer" in capsys.readouterr().err
    finally:
        released.set()


def test_a_stalled_tracker_does_not_hold_up_the_save_on_sigterm(client, train, monkeypatch):
    released = threading.Event()
    client.send.side_effect = lambda *_: released.wait(60)
    monkeypatch.setattr(trackers, "SECONDS_TO_WAIT", 0.1)
    try:
        with pytest.raises(SystemExit):
            train(histogram_every=100, hooks=[rlkit.Every(200, lambda _: signal.raise_signal(signal.SIGTERM))])
        assert list(Path("run/checkpoints").glob("step-*")) and not client.finish.called
    finally:
        released.set()


def test_a_job_names_its_trackers_run(client, train, monkeypatch):
    monkeypatch.setenv(trackers.NAME_VARIABLE, "suite: dqn, seed 1")
    train()
    assert client.open.call_args.args[0] == "suite: dqn, seed 1"


def test_a_tracker_that_answers_late_gets_every_line(client, train, monkeypatch):
    released = threading.Event()
    client.open.side_effect = lambda *_: released.wait(60) and {"id": "1"}

    def release(agent):
        monkeypatch.setattr(trackers, "SECONDS_TO_WAIT", 300)
        released.set()

    monkeypatch.setattr(trackers, "SECONDS_TO_WAIT", 0)
    run = train(histogram_every=100, hooks=[rlkit.Every(300, release)])
    sent = [line["step"] for call in client.send.call_args_list for line in call.args[0]]
    assert sent == [line["step"] for line in run.metrics] and recorded() == {"mlflow": {"id": "1"}}
    client.finish.assert_called_once_with("FINISHED")


@pytest.mark.parametrize(
    ("callback", "status"), [(lambda _: signal.raise_signal(signal.SIGTERM), "KILLED"), (lambda _: 1 / 0, "FAILED")]
)
def test_a_run_that_was_cut_short_is_not_shown_as_finished(callback, status, client, train):
    with pytest.raises((SystemExit, ZeroDivisionError)):
        train(histogram_every=100, callback=callback)
    client.finish.assert_called_once_with(status)


def test_a_tracker_that_refuses_to_start_is_an_error(client, train):
    client.open.side_effect = PermissionError("log in first")
    with pytest.raises(SettingError, match=r"Cannot start the mlflow run.*log in first"):
        train()
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("postgresql://me:p@ss/w?rd@localhost:5432/runs?password=x", "postgresql://localhost:5432/runs"),
        ("http://localhost/mlflow?token=x", "http://localhost/mlflow"),
        ("databricks", "databricks"),
        ("sqlite:////me@work/runs.db", "sqlite:////me@work/runs.db"),
    ],
)
def test_a_destination_holds_no_credentials(given, stored):
    with mock.patch.dict("sys.modules", mlflow=(mlflow := mock.MagicMock())):
        mlflow.get_tracking_uri.return_value = given
        assert tracker_clients.MlflowClient().open("run", {}, {})["uri"] == stored


def test_a_ray_tasks_tracker_is_named_after_its_job_and_writes_outside_its_temporary_folder(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team.db")
    monkeypatch.delenv("WANDB_DIR")
    names = [trackers.NAME_VARIABLE, "MLFLOW_TRACKING_URI", "WANDB_DIR"]
    monkeypatch.setattr("rlkit.tools.jobs.job.PROGRAM", ["-c", f"import os; exit(repr([*map(os.getenv, {names})]))"])
    job = Job("a3c, seed 1", "a3c", "CartPole-v1", {}, 1, 1, Path("seed-1"), Needs(1, False), "suite")
    (result,) = cluster._run_task(job, 1, cluster.shipping.own_sources(), rlkit.__version__)
    assert result.outcome["error"] == repr(["suite: a3c, seed 1", f"sqlite:///{Path.cwd()}/team.db", str(Path.cwd())])


def test_wandb_resumes_where_it_began_without_its_variables(train, monkeypatch):
    import wandb

    try:
        with monkeypatch.context() as patch:
            patch.setenv("WANDB_PROJECT", "cartpole")
            train(tracker="wandb", steps=100)
        first = recorded()
        wandb.teardown()
        monkeypatch.delenv("WANDB_DIR")
        rlkit.resume("run", steps=200)
    finally:
        wandb.teardown()
    assert recorded() == first and (first["wandb"]["project"], first["wandb"]["mode"]) == ("cartpole", "offline")


def test_wandb_gets_the_config_and_the_scalars_and_not_the_command_line(monkeypatch):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    monkeypatch.setattr("sys.argv", ["host.py", "--db", "of-the-host"])
    try:
        run = rlkit.train("a3c", "CartPole-v1", tracker="wandb", out="run", rollout_length=5, **QUICK)
    finally:
        wandb.teardown()
    assert not [file for file in Path("wandb").rglob("*") if file.is_file() and b"of-the-host" in file.read_bytes()]
    (file,) = Path("wandb").glob("offline-run-*/*.wandb")
    records = [Record.FromString(data) for data in leveldb_records(file.read_bytes())]
    config = {item.key: item.value_json for record in records for item in record.run.config.update}
    assert json.loads(config["env"]) == "CartPole-v1"
    lines = [{x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item} for record in records]
    assert [(line["step"], line["eval/return"]) for line in lines if "eval/return" in line] == evaluations(run)

    assert len(evaluations(run)) == 3
    assert pd.DataFrame(run.metrics)["step"].iloc[-1] == 200
    assert (pd.DataFrame(run.episodes).eval("`return` == length")).all() and run.episodes
    assert json.loads(Path("run/run.json").read_text())["device"] == "cpu:0"


def leveldb_records(data):
    """A .wandb file is LevelDB's log format, after a header of 7 bytes."""
    at, record = 7, b""
    while at < len(data):
        at += left if (left := -at % 32768) < 7 else 0
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last part
            yield record
            record = b""


def test_a_missing_client_is_refused_before_any_work(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *x: None if name == "wandb" else find(name, *x))
    outcome = cli("train", "a3c", "CartPole-v1", "--tracker", "wandb")
    assert outcome.code == 2 and "pip install 'wandb'" in outcome.err and not Path("runs").exists()
