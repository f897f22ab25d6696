"""The real clients, offline: MLflow on an SQLite file, and Weights & Biases on its own files."""

import importlib.util
import json
import os
from pathlib import Path

import pandas as pd
import pytest

import rlkit

QUICK = {"steps": 200, "hidden": [4], "xla": False, "summaries": "none", "eval_episodes": 2, "eval_every": 80}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(Path.cwd()))


def evaluations(run):
    return [(line["step"], line["eval/return"]) for line in run.metrics if "eval/return" in line]


def test_mlflow_gets_one_run_across_a_resume_and_cannot_stop_training(monkeypatch, capsys):
    import mlflow

    rlkit.train("a3c", "CartPole-v1", tracker="mlflow", out="run", **QUICK)
    run = rlkit.resume("run", steps=280)
    (found,) = (client := mlflow.MlflowClient()).search_runs(["0"])
    assert (found.info.run_name, found.info.status, found.data.tags["resumed.steps"]) == ("run", "FINISHED", "280")
    assert {"agent": "a3c", "steps": "200", "hidden": "[4]"}.items() <= found.data.params.items()
    assert [(x.step, x.value) for x in client.get_metric_history(found.info.run_id, "eval/return")] == evaluations(run)

    monkeypatch.setattr(mlflow, "log_metrics", lambda *_, **__: 1 / 0)
    assert rlkit.resume("run", steps=400).agent.steps == 400
    assert capsys.readouterr().err.count("mlflow failed (ZeroDivisionError") == 1


def test_wandb_gets_the_config_and_the_scalars():
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    try:
        run = rlkit.train("a3c", "CartPole-v1", tracker="wandb", out="run", **QUICK)
    finally:
        wandb.teardown()
    (file,) = Path("wandb").glob("offline-run-*/*.wandb")
    records = [Record.FromString(data) for data in leveldb_records(file.read_bytes())]
    config = {item.key: item.value_json for record in records for item in record.run.config.update}
    assert json.loads(config["env"]) == "CartPole-v1"
    lines = [{x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item} for record in records]
    assert [(line["step"], line["eval/return"]) for line in lines if "eval/return" in line] == evaluations(run)

    assert run.score == max(score for _, score in evaluations(run)) and len(evaluations(run)) == 3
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
