"""Experiment trackers: sends a run's config and scalars to MLflow or Weights & Biases."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlkit.errors import SettingError, install_hint
from rlkit.summary import flatten_tags
from rlkit.system.process import environment
from rlkit.training.folder import RunFolder

Send = Callable[[dict[str, float]], object]
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def check_tracker(name: str | None) -> None:
    if name and importlib.util.find_spec(name) is None:
        raise SettingError(f"tracker is {name}, which is not installed. {install_hint(name, name)}")


@contextlib.contextmanager
def tracking(name: str, folder: RunFolder, config: Mapping[str, Any], warn: Callable[[str], None]) -> Iterator[Send]:
    """Opens the tracker's run, or the one that this folder had before. Gives a function that sends a line of metrics.

    A tracker that fails during training is dropped with a warning, since the run's own logs have everything.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment({key: os.environ.get(key, value) for key, value in _NO_TELEMETRY.items()}))
        known = folder.description()["trackers"]
        try:
            with contextlib.redirect_stdout(sys.stderr):  # the standard output is for the run's path
                run_id, send, finish = _OPENERS[name](folder.path.name, config, known.get(name))
        except Exception as error:  # each client has errors of its own
            raise SettingError(
                f"Cannot start the {name} run ({type(error).__name__}: {error}). Check {name}'s environment "
                "variables and login, or set tracker to none."
            ) from None
        folder.record(trackers=known | {name: run_id})
        working = True

        def guarded(function: Callable[[Any], object], argument: Any) -> None:
            nonlocal working
            try:
                with contextlib.redirect_stdout(sys.stderr):
                    function(argument)
            except Exception as error:
                if working:
                    warn(f"{name} failed ({type(error).__name__}: {error}). The run goes on, with its own logs only.")
                working = False

        stack.push(lambda kind, *_: guarded(finish, kind is None))
        yield lambda line: guarded(send, line) if working else None


def _mlflow(title: str, config: Mapping[str, Any], run_id: str | None) -> tuple[str, Send, Callable[[bool], object]]:
    mlflow = importlib.import_module("mlflow")
    run = mlflow.start_run(run_id, run_name=title, nested=mlflow.active_run() is not None)
    first = run.data.params  # which MLflow never lets change
    mlflow.log_params({key: value for key, value in config.items() if key not in first})
    mlflow.set_tags({f"resumed.{key}": x for key, x in config.items() if first.get(key, str(x)) != str(x)})

    def send(line: dict[str, float]) -> None:
        scalars = flatten_tags({tag: value for tag, value in line.items() if tag != "step"})
        mlflow.log_metrics(scalars, step=int(line["step"]), run_id=run.info.run_id)

    return run.info.run_id, send, lambda well: mlflow.end_run("FINISHED" if well else "FAILED")


def _wandb(title: str, config: Mapping[str, Any], run_id: str | None) -> tuple[str, Send, Callable[[bool], object]]:
    wandb = importlib.import_module("wandb")
    run = wandb.init(
        id=run_id,
        name=title,
        config=dict(config),
        resume="allow" if run_id else None,
        reinit="create_new",
        settings=wandb.Settings(console="off"),
    )
    run.define_metric("*", step_metric="step")  # its own step may never go back, as a resumed run's does
    return run.id, lambda line: run.log(dict(line)), lambda well: run.finish(0 if well else 1)


_OPENERS = {"mlflow": _mlflow, "wandb": _wandb}
