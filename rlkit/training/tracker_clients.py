"""The clients of the experiment trackers, MLflow and Weights & Biases, behind one interface."""

from __future__ import annotations

import importlib
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from rlkit.summary import flatten_tags

Line = dict[str, float]
Destination = dict[str, str]  # a run's `id` and where it is kept. It goes into `run.json`, so it has no credentials
Status = Literal["FINISHED", "KILLED", "FAILED"]
_WANDB_EXIT_CODES = {"FINISHED": 0, "KILLED": 255, "FAILED": 1}
_SQLITE = "sqlite:///"


class Client(Protocol):
    """A client writes one run to a tracker. It is made in the run's thread, and its methods run in another."""

    def open(self, title: str, config: Mapping[str, Any], known: Destination) -> Destination:
        """Starts a run, or continues the `known` one if that is not empty."""

    def send(self, lines: Sequence[Line]) -> None:
        """Sends lines of metrics."""

    def finish(self, status: Status) -> None:
        """Ends the run."""


class MlflowClient:
    """This is the `Client` of MLflow. A run that the caller has active becomes the parent of a new one."""

    def __init__(self) -> None:
        self._mlflow = importlib.import_module("mlflow")
        self._parent = self._mlflow.active_run()

    def open(self, title: str, config: Mapping[str, Any], known: Destination) -> Destination:
        mlflow, uri = self._mlflow, _absolute(self._mlflow.get_tracking_uri())
        if "uri" in known and not (mlflow.is_tracking_uri_set() and self._holds(uri, known["id"])):
            uri = known["uri"]
        self._client = mlflow.MlflowClient(uri)
        self._is_new = not known
        if known:
            run = self._client.get_run(known["id"])
            self._client.update_run(known["id"], "RUNNING")
        else:
            run = mlflow.start_run(run_name=title, parent_run_id=self._parent and self._parent.info.run_id)
        self._id, first = run.info.run_id, run.data.params  # which MLflow never lets change
        params = [mlflow.entities.Param(key, str(x)) for key, x in config.items() if key not in first]
        changed = {key: str(x) for key, x in config.items() if first.get(key, str(x)) != str(x)}
        tags = [mlflow.entities.RunTag(f"resumed.{key}", text) for key, text in changed.items()]
        self._client.log_batch(self._id, params=params, tags=tags)
        return {"id": self._id, "uri": _without_credentials(uri)}

    def send(self, lines: Sequence[Line]) -> None:
        milliseconds = int(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(tag, value, milliseconds, int(line["step"]))
            for line in lines
            for tag, value in flatten_tags(line).items()
            if tag != "step"
        ]
        self._client.log_batch(self._id, metrics)

    def finish(self, status: Status) -> None:
        if self._is_new:
            self._mlflow.end_run(status)
        else:
            self._client.set_terminated(self._id, status)

    def _holds(self, uri: str, run_id: str) -> bool:
        """Says whether a store has this run, as one does that has moved, or is now named with its password."""
        try:
            self._mlflow.MlflowClient(uri).get_run(run_id)
        except self._mlflow.MlflowException:
            return False
        return True


class WandbClient:
    """This is the `Client` of Weights & Biases."""

    def __init__(self) -> None:
        self._wandb = importlib.import_module("wandb")

    def open(self, title: str, config: Mapping[str, Any], known: Destination) -> Destination:
        place = {key: known[key] for key in ("project", "entity", "base_url") if known.get(key)}
        if "mode" in known and "WANDB_MODE" not in os.environ:
            place["mode"] = known["mode"]
        if Path(known.get("root_dir", os.devnull)).is_dir() and "WANDB_DIR" not in os.environ:
            place["root_dir"] = known["root_dir"]
        self._run = run = self._wandb.init(
            id=known.get("id"),
            name=title,
            config=dict(config),
            resume="allow" if known else None,
            reinit="create_new",
            # Its metadata would hold the command line, and with it any secret there.
            settings=self._wandb.Settings(console="off", x_disable_meta=True, **place),
        )
        run.define_metric("*", step_metric="step")  # its own step may never go back, as a resumed run's does
        return {
            "id": run.id,
            "project": run.project,
            "entity": run.entity,
            "base_url": _without_credentials(run.settings.base_url),
            "mode": run.settings.mode,
            "root_dir": os.path.abspath(run.settings.root_dir),
        }

    def send(self, lines: Sequence[Line]) -> None:
        for line in lines:
            self._run.log(line)

    def finish(self, status: Status) -> None:
        self._run.finish(_WANDB_EXIT_CODES[status])


CLIENTS: dict[str, Callable[[], Client]] = {"mlflow": MlflowClient, "wandb": WandbClient}


def files_kept_here() -> dict[str, str]:
    """Returns variables by which a process in another directory puts the trackers' local files where this one would."""
    return {
        "MLFLOW_TRACKING_URI": _absolute(os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"),
        "WANDB_DIR": os.path.abspath(os.environ.get("WANDB_DIR", "")),
    }


def _absolute(uri: str) -> str:
    """Returns an MLflow address that leads to the same store from any working directory."""
    match = re.fullmatch(rf"({_SQLITE}|file:(?!/)|(?!databricks))([^:]+)", uri)
    return match[1] + os.path.abspath(match[2]) if match else uri


def _without_credentials(uri: str) -> str:
    """Returns a server's address without its user, password and query. That of a file stays as it is."""
    scheme, _, rest = uri.partition("://")
    if not rest or rest.startswith("/"):
        return uri
    return f"{scheme}://{re.split('[?#;]', rest.rpartition('@')[2])[0]}"
