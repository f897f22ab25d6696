"""Gathers the evidence about a run from its folder, for `rlkit check` and for the lines that end a training."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Mapping
from typing import Any

import gymnasium

from rlkit.checks.findings import Report
from rlkit.checks.run import diagnose
from rlkit.checks.run_evidence import Commands, Evidence
from rlkit.checks.stored import stored_findings
from rlkit.envs.source import EnvLike
from rlkit.errors import FileError
from rlkit.evaluation.api import source_for
from rlkit.evaluation.evaluator import NUM_ENVS, Evaluator
from rlkit.evaluation.final import FinalScore
from rlkit.evaluation.protocol import Protocol
from rlkit.policy.file import read_policy
from rlkit.policy.loading import load_policy
from rlkit.system.blas import OneBlasThread
from rlkit.training import final_score
from rlkit.training.folder import RunFolder
from rlkit.training.history import read_history


def check_run(folder: RunFolder, env: EnvLike | None = None) -> Report:
    """Returns the report on a run. If it has no final score, its policies play now, on `env` if that is given."""
    folder.description()  # refuses what is no run
    if not (folder.path / final_score.LAST).exists():
        raise FileError(f"{folder.shown} has not saved a policy yet. Check it after its first checkpoint.")
    final = None if env else final_score.read(folder)
    return _report(folder, final or _score_now(folder, env))


def summary(folder: RunFolder) -> list[str]:
    """Returns the lines with which a training ends."""
    report = _report(folder, final_score.read(folder))
    lines = [f"{heading}: {text}" for heading, text in report.facts.items()]
    return lines + [str(finding) for finding in report.findings]


def _report(folder: RunFolder, final: FinalScore | None) -> Report:
    config, protocol = _config(folder), Protocol.read(folder.description()["env"])
    evidence = Evidence(
        config=config,
        history=read_history(folder),
        final=final,
        reward_scale=read_policy(folder.path / final_score.LAST).reward_scale,
        solved_at=_solved_at(protocol),
        evaluates_elsewhere=protocol.eval_task != protocol.task,
        commands=_commands(folder, protocol, config),
    )
    facts = _facts(evidence)
    if config.get("competitive") and final:
        facts["Opponent"] = config["against"] or (
            "yours" if "against" in folder.description()["objects"] else "random play"
        )
    return Report(facts, [*stored_findings(folder.path), *diagnose(evidence)])


def _config(folder: RunFolder) -> dict[str, Any]:
    return {key: None if value == "none" else value for key, value in folder.config().items()}


def _score_now(folder: RunFolder, env: EnvLike | None) -> FinalScore | None:
    """Plays only where that can do no harm: on what the run itself evaluated on, or on a known simulator."""
    config, policy = _config(folder), load_policy(folder.path, last=True)
    protocol = Protocol.of(policy)
    if env is None and not protocol.eval_task.id:
        return None
    is_allowed = config["eval_every"] != 0 or bool(env)
    copies = min(config["eval_episodes"], NUM_ENVS) if is_allowed else 1
    with contextlib.closing(Evaluator(source_for(policy, env), protocol.rules, copies)) as evaluator, OneBlasThread():
        if not (is_allowed or evaluator.is_simulator):
            return None
        return final_score.measure(folder, evaluator, config["seed"], config["eval_episodes"])


def _facts(evidence: Evidence) -> dict[str, str]:
    final, history, facts = evidence.final, evidence.history, {}
    if final:
        policy = "the last policy" if final.policy_step == final.step else f"the policy of step {final.policy_step:,}"
        facts["Score"] = f"{final.score}, for {policy} on {len(final.score.returns):,} fresh episodes (95% intervals)"
    elif history.closing:
        facts["Last training episodes"] = f"{history.closing} (95% intervals)"
    if evidence.random:
        facts["Random play"] = str(evidence.random)
    elif history.opening:
        facts["First training episodes"] = str(history.opening)
    return facts


def _solved_at(protocol: Protocol) -> float | None:
    """The threshold holds only for the task as it is registered. Looking it up imports nothing."""
    task = protocol.eval_task
    spec = gymnasium.registry.get(task.id or "")
    is_changed = any(task.settings[key] for key in ("env_kwargs", "wrappers", "max_episode_steps"))
    return None if spec is None or is_changed else spec.reward_threshold


def _commands(folder: RunFolder, protocol: Protocol, config: Mapping[str, Any]) -> Commands:
    run, path, env = folder.quoted, repr(str(folder.shown)), protocol.task.id
    budget = "steps" if config["steps"] else "offline_updates"
    doubled = 2 * config[budget]
    if env is None:
        check_env = "rlkit.check(env)"
    else:
        is_changed = any(config[key] for key in ("env_kwargs", "wrappers", "max_episode_steps"))
        check_env = f"rlkit check {shlex.quote(env)}" + (f" --config {run}/config.toml" if is_changed else "")
    if env is None or folder.description()["objects"]:
        extend, sample = (
            f"rlkit.resume({path}, {budget}={doubled}, ...)",
            f"rlkit.evaluate({path}, env, deterministic=False)",
        )
    else:
        extend, sample = f"rlkit resume {run} --{budget.replace('_', '-')} {doubled}", f"rlkit eval {run} --stochastic"
    return Commands(check_env, extend, sample, f"rlkit plot {run}")
