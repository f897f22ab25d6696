"""`rlkit.tune`: a search, and then its best trials on fresh seeds beside the untuned settings."""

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
from rlkit.tools.bench.resolved import Resolved
from rlkit.tools.bench.runner import check, run_cases
from rlkit.tools.bench.statistics import scores
from rlkit.tools.bench.suite import make_suite
from rlkit.tools.jobs.job import Job, Needs
from rlkit.tools.jobs.pools import open_pool
from rlkit.tools.tune import report
from rlkit.training.folder import RunFolder, to_toml
from rlkit.training.setup import resolve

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
    """The result of `tune`: its folder, the `best` settings, records that pandas takes, and a Markdown table.

    `trials` has a record for each trial, and `finals` one for each run on a fresh seed.
    """

    path: Path
    best: dict[str, Any]
    trials: list[dict[str, Any]] = field(repr=False)
    finals: list[dict[str, Any]] = field(repr=False)
    table: str = field(repr=False)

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
    """Searches for hyperparameters with Optuna, and writes `best.toml` into `out`. The same call again continues.

    `config` and the other keywords, such as `steps`, are the untuned settings, and each trial's go on top of them.
    `space` is a TOML file or a dict, by default the agent's own. The `top` trials and the untuned settings are then
    trained on `seeds`, and the highest mean wins. Every score is the last policy's, over `episodes` fresh episodes.
    """
    if importlib.util.find_spec("optuna") is None:
        raise SettingError(f"tune needs Optuna. {install_hint('optuna', 'tune')}")
    from rlkit.tools.tune.space import Space, default_space
    from rlkit.tools.tune.study import Study, claimed

    given = {"trials": trials, "top": top, "seeds": list(seeds) if isinstance(seeds, range) else seeds}
    options = build(_Options, given | {"episodes": episodes, "prune": prune, "jobs": jobs, "ray": ray}, "tune")
    if not options.seeds:
        raise SettingError("seeds is empty. List at least one, on which the best trials are run again.")
    untuned = _storable((read_config(user_path(config)) if config else {}) | canonical_keys(settings), agent, env)
    untuned.pop("out", None)
    written = space if space is None or isinstance(space, Mapping) else read_config(user_path(space))
    directory, named = Path.cwd(), user_path(out) if out else None  # environments may change directory
    setup = resolve(agent, env, untuned, {})
    untuned.pop("seed", None)  # it seeds the search
    steps, seed, needs = setup.run.last_step, setup.run.seed, Needs.of(setup)
    every = setup.run.eval_every if "eval_every" in untuned else max(steps // _EVALUATIONS, 1)
    if not every:
        raise SettingError("Trials are compared by their evaluations, and there are none. Set eval_every above 0.")
    typed = setup.config()  # so that best.toml has 64 where the command line had "64"
    untuned = {key: x if isinstance(typed.get(key, ""), str) else typed[key] for key, x in untuned.items()}
    untuned["steps"] = setup.run.steps
    common = untuned | {"eval_every": every}
    written = default_space(setup.agent_class) if written is None else _storable(written, agent, env)
    searched = Space(written, lambda values: resolve(agent, env, common | values, {}))
    shown = named or Path("runs", f"tune-{RunFolder.stem(canonical(agent), setup)}")
    folder = directory / shown

    def make_job(number: int, values: dict[str, Any]) -> Job:
        own_seed, path = _FIRST_TRIAL_SEED + seed + number, folder / "trials" / f"trial-{number}"
        return Job(f"trial {number}", agent, env, common | values, own_seed, options.episodes, path, needs)

    with open_pool(options.jobs, options.ray, directory) as pool, claimed(folder):
        study = Study(folder, searched, steps, every, seed, options.prune)
        question = {"env": env, "space": searched.written, "episodes": options.episodes, "eval_every": every}
        study.check_same(question, Resolved.of(setup))
        say(f"Searching over {', '.join(searched.written)}, with {steps:,} steps a trial")
        study.run(options.trials, pool, needs, make_job)
        records = study.records()
        candidates: dict[str, dict[str, Any]] = {"untuned": {}}
        candidates |= _best_distinct(records, list(searched.written), options.top)
        if len(candidates) == 1:
            cause = next((record["error"] for record in records if record["error"]), "")
            raise TrainingError(f"No trial finished. {cause} See the logs in {shown / 'trials'}.")
        rows = {name: {"agent": agent, "env": env, "label": name, "settings": x} for name, x in candidates.items()}
        suite = make_suite("finals", {"rows": rows, "settings": common, "seeds": options.seeds, "episodes": episodes})
        entries = run_cases(suite, check(suite.cases), folder / "finals", pool)
        whole = [entry for entry in entries if all("error" not in run for run in entry["runs"])]
        winner = max(whole, key=lambda entry: float(np.mean(scores(entry))))["name"] if whole else None
        table = report.write(folder, f"{agent} on {env}", records, entries, candidates, winner, steps)
        if winner is None:
            raise TrainingError(f"Every finalist failed on a fresh seed. See {shown / 'finals/report.md'}.")
        write_atomically(folder / "best.toml", to_toml(best := untuned | candidates[winner]).encode())
    keys = ("seed", "last", "best", "error")
    finals = [{"name": x["name"]} | {key: run[key] for key in keys if key in run} for x in entries for run in x["runs"]]
    return Tuning(shown, best, records, finals, table)


def _storable(values: Mapping[str, Any], agent: Any, env: Any) -> dict[str, Any]:
    """The values as another process and `best.toml` will have them."""
    if not isinstance(agent, str) or not isinstance(env, str):
        raise SettingError(
            "Each trial is a process of its own, so the agent and the environment must be names. Put a class or a "
            "factory in a module, and give module:name."
        )
    try:
        plain = json.loads(json.dumps({k: "none" if x is None else x for k, x in values.items()}, default=_plain))
    except (TypeError, ValueError) as error:
        raise SettingError(f"Settings must be numbers, text, lists or tables, to reach each trial ({error}).") from None
    for key, value in plain.items():
        plain[key] = ["none" if x is None else x for x in value] if isinstance(value, list) else value
    to_toml(plain)
    return dict(plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)


def _best_distinct(records: Sequence[dict[str, Any]], keys: Sequence[str], top: int) -> dict[str, dict[str, Any]]:
    """The settings of the best complete trials, by name. A small space may have been given the same ones twice."""
    found: dict[str, dict[str, Any]] = {}
    for record in sorted((x for x in records if x["state"] == "complete"), key=lambda x: -x["score"]):
        if len(found) < top and (values := {key: record[key] for key in keys}) not in found.values():
            found[f"trial {record['trial']}"] = values
    return found
