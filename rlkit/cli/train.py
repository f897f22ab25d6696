"""`rlkit train`. Every field of the run's and the agent's settings is a flag."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import rlkit
from rlkit.cli.flags import add_flag, as_keywords
from rlkit.cli.parsing import Parser
from rlkit.config import fields, registry
from rlkit.config.groups import groups_of, heading_of
from rlkit.config.run_settings import RunSettings
from rlkit.config.synonyms import explain
from rlkit.errors import printable
from rlkit.training import auto
from rlkit.training.agent_setup import find_agent

# `--help` leads with those of these that the agent has.
_MAIN_SETTINGS = (
    "steps", "time", "seed", "recipe", "env_kwargs", "num_envs", "workers",
    "lr", "gamma", "hidden", "batch_size", "memory",
)  # fmt: skip


def main(words: Sequence[str]) -> None:
    parser = Parser("train", "rlkit train AGENT ENV [--SETTING VALUE ...]")
    parser.add_argument(
        "agent", metavar="AGENT", help="auto, or an agent's name. `rlkit train AGENT --help` shows its settings too"
    )
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, module:Id, or package.module:factory")
    parser.add_argument("--out", metavar="DIR", help="the run's folder; by default a new one under runs/")
    parser.add_argument("--config", metavar="FILE", help="settings in TOML; flags win over them")
    name = _agent_in(words)
    is_auto = name is not None and fields.canonical(name) == auto.NAME
    if name:
        parser.prog += f" {name}"
    names = auto.AGENTS if is_auto else [name] if name else []
    valid = _add_settings(parser, [find_agent(each)[1] for each in names], is_auto)
    values = vars(parser.parse(words, lambda key: explain(key, valid, as_flag=True)))
    run = rlkit.train(values.pop("agent"), values.pop("env"), **as_keywords(values))
    print(printable(str(run.path)))


def _agent_in(words: Sequence[str]) -> str | None:
    """The agent decides which flags there are, so it is found before the words are parsed."""
    if words and not words[0].startswith("-"):
        return words[0]
    known = [auto.NAME, *registry.agent_names()]
    return next((word for word in words if fields.canonical(word) in known), None)


def _add_settings(parser: Parser, agents: Sequence[Any], is_auto: bool) -> set[str]:
    """Adds a flag for each setting of the run and of the agents, and returns their names.

    The main settings come first. The rest follow by group: the agent's most particular first, and the run's last.
    """
    note = "What you give wins over what auto picks." if is_auto else "Defaults are in brackets. A recipe goes on top."
    main = parser.add_argument_group("main settings", note)
    sections = [(agent.Settings, group) for agent in agents for group in reversed(groups_of(agent.Settings).items())]
    sections += [(RunSettings, group) for group in groups_of(RunSettings).items()]
    classes = [] if is_auto else {cls for cls, _ in sections}
    defaults = {cls: _defaults(cls, agents[0] if agents else None) for cls in classes}
    declared: dict[str, tuple[type, dataclasses.Field[Any], str]] = {}
    for cls, (group, own_fields) in sections:
        for field in own_fields:
            declared.setdefault(field.name, (cls, field, heading_of(group).replace("%", "%%")))
    headings: dict[str, Any] = {}
    for name in dict.fromkeys([*(name for name in _MAIN_SETTINGS if name in declared), *declared]):
        cls, field, heading = declared[name]
        if name not in _MAIN_SETTINGS and heading not in headings:
            headings[heading] = parser.add_argument_group(heading)
        shown = _shown({case: _spelt(values[name]) for case, values in defaults[cls].items()}) if defaults else ""
        add_flag(parser, main if name in _MAIN_SETTINGS else headings[heading], field, fields.hints(cls)[name], shown)
    return set(declared)


def _defaults(cls: type, agent: Any) -> dict[str, dict[str, Any]]:
    """Returns the values of `cls` for each kind of task that the agent takes, the commonest first."""
    kinds = sorted({kind == "box" for kind in agent.actions}) if agent else [False]
    found = {}
    for images, continuous in itertools.product((False, True), kinds):
        traits = {"images": images, "continuous actions": continuous != kinds[0]}
        case = " and ".join(trait for trait, applies in traits.items() if applies)
        changes = agent.defaults(images, continuous) if agent else {}
        found[case] = fields.plain(fields.build(cls, {k: v for k, v in changes.items() if k in fields.hints(cls)}, ""))
    return found


def _shown(by_case: dict[str, str]) -> str:
    """Returns the default for vector observations, and each other value with the first case that has it."""
    cases = {value: case for case, value in reversed(by_case.items())}
    others = [f"; {value} for {case}" for case, value in by_case.items() if case and cases[value] == case]
    return f" [{by_case['']}{''.join(others)}]" if others or by_case[""] != "none" else ""


def _spelt(value: Any) -> str:
    """Returns a value as it is typed after a flag."""
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return (" ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)
