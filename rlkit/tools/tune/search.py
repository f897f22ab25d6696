"""`rlkit.tune` searches for settings, and then compares the best with the untuned ones on fresh seeds."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.config.fields import build, canonical, canonical_keys, setting
from rlkit.config.files import read_config
from rlkit.config.run_settings import MOST_EPISODES
from rlkit.errors import SettingError, TrainingError, install_hint
from rlkit.system import limits
from rlkit.system.files import user_path, write_atomically
from rlkit.system.terminal import say
from rlkit.tools.bench.labels import Entry
from rlkit.tools.bench.resolved import resolved_settings
from rlkit.tools.bench.runner import check_cases, run_cases
from rlkit.tools.bench.statistics import scored_runs, scores
from rlkit.tools.bench.suite import make_suite
from rlkit.tools.jobs.job import Job, Needs, Pool
from rlkit.tools.jobs.pools import open_pool
from rlkit.tools.tune import report
from rlkit.tools.tune.length import Length
from rlkit.training.folder import RunFolder, to_toml
from rlkit.training.resolving import resolve
from rlkit.training.setup import Setup
from rlkit.training.trust import check_config

PathLike = str | os.PathLike[str]
_FIRST_TRIAL_SEED = 100_000  # the finals' seeds are below it
_EVALUATIONS = 10  # in a trial, unless eval_every is given


@dataclass(frozen=True)
class _Options:
    trials: int = setting(30, "", low=1, high=limits.MOST_RUNS)
    top: int = setting(3, "", low=1, high=100)
    seeds: tuple[int, ...] = setting((), "", low=0, high=_FIRST_TRIAL_SEED - 1)
    episodes: int = setting(20, "", low=1, high=MOST_EPISODES)
    prune: bool = True
    jobs: int | None = setting(None, "", low=1)
    ray: str | None = None


@dataclass(frozen=True)
class Tuning:
    """This is the result of `tune`. It can stand for its folder wherever a path is expected, as in `plot`.

    Args:
        path: The study's folder.
        best: The winning settings, as in `best.toml`.
        trials: A record of each trial, as `pandas.DataFrame` takes them.
        finals: A record of each run on a fresh seed.
        table: The finals' scores as a Markdown table, which a notebook shows.
    """

    path: Path
    best: dict[str, Any]
    trials: list[dict[str, Any]] = field(repr=False)
    finals: list[dict[str, Any]] = field(repr=False)
    table: str = field(repr=False)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _repr_markdown_(self) -> str:
        return self.table


def tune(
    agent: str,
    env: str,
    *,
    trials: int = 30,
    out: PathLike | None = None,
    space: PathLike | Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    top: int = 3,
    seeds: Sequence[int] = (101, 102, 103),
    episodes: int = 20,
    prune: bool = True,
    jobs: int | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Tuning:
    """Searches for hyperparameters with Optuna, and writes `best.toml`. The same call again continues the search.

    After the search come the finals: the best trials and the untuned settings are trained again on fresh seeds, and
    the highest mean wins. Every score is that of the last policy.

    Args:
        agent: The agent's name, as for `train`.
        env: The environment's id, or `module:factory`.
        trials: How many trials the study is to have in all.
        out: The study's folder. The default is `runs/tune-...`, named after the agent and the environment.
        space: The search space, as a TOML file or a dict. The default is the agent's own.
        config: A TOML file of untuned settings.
        top: How many of the best trials go to the finals.
        seeds: The seeds of the finals.
        episodes: The number of fresh episodes for each score.
        prune: Whether to stop poor trials early.
        jobs: The most runs at a time. The default is one for each core.
        ray: The address of a Ray cluster, on which each run is then a task: `local`, `auto` or `HOST:PORT`.
        **settings: Untuned settings, such as `steps` or `time`, which win over `config`. Each trial's values go on
            top of them. `seed` seeds the search.

    Returns:
        The folder, the winning settings, and records of the trials and the finals.
    """
    if importlib.util.find_spec("optuna") is None:
        raise SettingError(f"tune needs Optuna. {install_hint('optuna', 'tune')}")
    from rlkit.tools.tune.space import Space, default_space
    from rlkit.tools.tune.study import Study, study_folder

    if isinstance(seeds, range):
        seeds = list(seeds)
    given = {"trials": trials, "top": top, "seeds": seeds, "episodes": episodes, "prune": prune}
    options = build(_Options, given | {"jobs": jobs, "ray": ray}, "tune")
    if not options.seeds:
        raise SettingError("seeds is empty. List at least one, on which the best trials are run again.")
    if not isinstance(agent, str) or not isinstance(env, str):
        raise SettingError(
            "Each trial is a process of its own, so the agent and the environment must be names. Put a class or a "
            "factory in a module, and give module:name."
        )

    # Paths are read before `resolve` makes an environment, which may change the working directory.
    directory = Path.cwd()
    path = user_path(out) if out else None
    from_file = read_config(user_path(config)) if config else {}
    if config:
        check_config(user_path(config), canonical_keys(settings))
    if space is not None and not isinstance(space, Mapping):
        space = read_config(user_path(space))

    setup, untuned = _resolve_untuned(agent, env, from_file | canonical_keys(settings))
    length, needs = Length.of(setup.run), Needs.of(setup)
    if untuned.get("eval_every") == 0:
        raise SettingError("Trials are compared by their evaluations, and there are none. Set eval_every above 0.")
    eval_every, common = max(length.total // _EVALUATIONS, 1), untuned
    if not setup.run.time:
        eval_every = ("eval_every" in untuned and setup.run.eval_every) or eval_every
        common = untuned | {"eval_every": eval_every}
    search_space = Space(
        default_space(setup.agent_class) if space is None else _storable(space),
        lambda values: resolve(agent, env, common | values, {}),
    )
    path = path or Path("runs", f"tune-{RunFolder.stem(canonical(agent), setup)}")
    folder = directory / path

    def make_job(number: int, values: dict[str, Any]) -> Job:
        seed = _FIRST_TRIAL_SEED + setup.run.seed + number
        run_folder = folder / "trials" / f"trial-{number}"
        return Job(
            f"trial {number}", agent, env, common | values, seed, options.episodes, run_folder, needs, folder.name
        )

    with open_pool(options.jobs, options.ray, directory) as pool, study_folder(folder):
        study = Study(folder, search_space, length, eval_every, setup.run.seed, options.prune)
        question = {"env": env, "space": search_space.written, "episodes": options.episodes, "eval_every": eval_every}
        study.check_same(question, resolved_settings(setup))
        say(f"Searching over {', '.join(search_space.written)}, with {length} a trial")
        study.run(options.trials, pool, needs, make_job)
        records = study.records()
        best_trials = _best_distinct(records, list(search_space.written), options.top)
        if not best_trials:
            cause = next((record["error"] for record in records if record["error"]), "")
            raise TrainingError(f"No trial finished. {cause} See the logs in {path / 'trials'}.")

        candidates = {"untuned": {}, **best_trials}
        finals = _run_finals(agent, env, common, candidates, options, folder / "finals", pool)
        winner = _winner(finals)
        table = report.write(folder, f"{agent} on {env}", records, finals, candidates, winner, length)
        if winner is None:
            raise TrainingError(f"Every finalist failed on a fresh seed. See {path / 'finals/report.md'}.")
        best = untuned | candidates[winner]
        write_atomically(folder / "best.toml", to_toml(best).encode())
    return Tuning(path, best, records, _final_records(finals), table)


def _resolve_untuned(agent: str, env: str, given: Mapping[str, Any]) -> tuple[Setup, dict[str, Any]]:
    """Returns the setup of an untuned run, and the given settings as the trials and `best.toml` will have them."""
    untuned = _storable(given)
    untuned.pop("out", None)
    setup = resolve(agent, env, untuned, {})
    untuned.pop("seed", None)  # it seeds the search, and each trial has its own
    converted = setup.config()
    for key in untuned:
        # So that best.toml has 64 where the command line had "64". Text, such as a schedule, stays as it was typed.
        if key in converted and not isinstance(converted[key], str):
            untuned[key] = converted[key]
    if not setup.run.time:
        untuned["steps"] = setup.run.steps
    return setup, untuned


def _storable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Converts values to what both JSON and TOML can hold, or refuses them. TOML has no None, so that is "none"."""
    try:
        plain = json.loads(json.dumps(dict(values), default=_to_json))
    except (TypeError, ValueError) as error:
        raise SettingError(f"Settings must be numbers, text, lists or tables, to reach each trial ({error}).") from None
    for key, value in plain.items():
        if value is None:
            plain[key] = "none"
        elif isinstance(value, list):
            plain[key] = ["none" if item is None else item for item in value]
    to_toml(plain)
    return plain


def _to_json(value: Any) -> object:
    """Converts a NumPy value or a path. Anything else raises TypeError."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return os.fspath(value)


def _best_distinct(records: Sequence[dict[str, Any]], keys: Sequence[str], top: int) -> dict[str, dict[str, Any]]:
    """Returns the settings of the `top` complete trials by name. Trials that repeat better ones are skipped."""
    complete = [record for record in records if record["state"] == "complete"]
    best: dict[str, dict[str, Any]] = {}
    for record in sorted(complete, key=lambda record: -record["score"]):
        values = {key: record[key] for key in keys}
        if len(best) < top and values not in best.values():
            best[f"trial {record['trial']}"] = values
    return best


def _run_finals(
    agent: str,
    env: str,
    common: dict[str, Any],
    candidates: Mapping[str, dict[str, Any]],
    options: _Options,
    folder: Path,
    pool: Pool,
) -> list[Entry]:
    """Trains each candidate on the fresh seeds, as a suite with one row for each."""
    rows = {name: {"agent": agent, "env": env, "label": name, "settings": own} for name, own in candidates.items()}
    content = {"rows": rows, "settings": common, "seeds": options.seeds, "episodes": options.episodes}
    suite = make_suite("finals", content)
    return run_cases(suite, check_cases(suite.cases), folder, pool)


def _winner(finals: Sequence[Entry]) -> str | None:
    """Returns the name of the candidate with the highest mean score, among those that failed on no seed."""
    eligible = [entry for entry in finals if scored_runs(entry) == entry["runs"]]
    if not eligible:
        return None
    return max(eligible, key=lambda entry: float(np.mean(scores(entry))))["name"]


def _final_records(finals: Sequence[Entry]) -> list[dict[str, Any]]:
    return [
        {"name": entry["name"]} | {key: run[key] for key in ("seed", "last", "best", "error") if key in run}
        for entry in finals
        for run in entry["runs"]
    ]
