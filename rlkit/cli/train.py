"""`rlkit train`. Every field of the run's and the agent's settings is a flag."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import itertools
import types
import typing
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import rlkit
from rlkit.agent.settings import AgentSettings
from rlkit.cli.parsing import Parser
from rlkit.config import fields, registry
from rlkit.config.run_settings import RunSettings
from rlkit.config.shadowing import unshadowed_hints
from rlkit.config.synonyms import explain
from rlkit.errors import printable
from rlkit.training import auto


def main(words: Sequence[str]) -> None:
    parser = Parser("train", "rlkit train AGENT ENV [--SETTING VALUE ...]")
    parser.add_argument(
        "agent", metavar="AGENT", help="auto, or an agent's name. `rlkit train AGENT --help` shows its settings too"
    )
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, module:Id, or package.module:factory")
    parser.add_argument("--out", metavar="DIR", help="the run's folder; by default a new one under runs/")
    parser.add_argument("--config", metavar="FILE", help="settings in TOML; flags win over them")
    name = _agent_in(words)
    picks = name is not None and fields.canonical(name) == auto.NAME
    agents = {each: registry.find(each) for each in (auto.AGENTS if picks else [name] if name else [])}
    parser.prog += f" {name}" if name else ""
    agent = next(iter(agents.values()), None)
    of_run = unshadowed_hints(RunSettings, agent.Settings if agent else AgentSettings)
    general, valid = fields.hints(AgentSettings), dict(of_run)
    for each, cls in agents.items():
        own = [key for key in fields.hints(cls.Settings) if key not in general | valid]
        _add_flags(parser, f"settings of {each}", cls.Settings, own, cls, picks)
        valid |= fields.hints(cls.Settings)
    if agent:
        _add_flags(parser, "settings of every agent", agent.Settings, general, agent, picks)
    _add_flags(parser, "settings of the run", RunSettings, of_run, agent, picks)
    values = vars(parser.parse(words, lambda key: explain(key, valid, as_flag=True)))
    run = rlkit.train(values.pop("agent"), values.pop("env"), **{k: _lone(v) for k, v in values.items()})
    print(printable(str(run.path)))


def _agent_in(words: Sequence[str]) -> str | None:
    """The agent decides which flags there are, so it is found before the words are parsed."""
    if words and not words[0].startswith("-"):
        return words[0]
    known = [auto.NAME, *registry.agent_names()]
    return next((word for word in words if fields.canonical(word) in known), None)


def _add_flags(parser: Parser, title: str, cls: type, keys: Collection[str], agent: Any, picks: bool) -> None:
    """Adds a group of flags, those that the class itself defines before those that it inherits."""
    note = (
        "What you give wins over what auto picks."
        if picks
        else "Defaults are in brackets. A recipe goes on top of them."
    )
    group = parser.add_argument_group(title, note)
    defaults = _defaults(cls, agent)
    depths = {key: depth for depth, base in enumerate(cls.__mro__) for key in inspect.get_annotations(base)}
    for field in sorted((x for x in dataclasses.fields(cls) if x.name in keys), key=lambda x: depths[x.name]):
        flag, options = field.name.replace("_", "-"), list(_options(fields.hints(cls)[field.name]))
        shown = "" if picks else _shown({case: _spelt(values[field.name]) for case, values in defaults.items()})
        common: dict[str, Any] = {"default": argparse.SUPPRESS, "dest": field.name, "group": group}
        help_text = (field.metadata.get("help", "") + shown).replace("%", "%%")
        if bool in options:
            parser.add_argument(f"--{flag}", nargs="?", const=True, metavar="BOOL", help=help_text, **common)
            parser.add_argument(f"--no-{flag}", action="store_false", help=argparse.SUPPRESS, **common)
            continue
        if tuple in options or dict in options:
            common |= {"nargs": "*", "action": "extend"}
        choices = [option for option in options if isinstance(option, str)]
        metavar = "|".join([*choices, *["X"] * (str in options)]) or ("N" if int in options else "X")
        parser.add_argument(f"--{flag}", metavar=metavar, help=help_text, **common)


def _defaults(cls: type, agent: Any) -> dict[str, dict[str, Any]]:
    """The values of `cls` for each kind of task that the agent takes, the commonest first."""
    kinds = sorted({kind == "box" for kind in agent.actions}) if agent else [False]
    found = {}
    for images, continuous in itertools.product((False, True), kinds):
        case = " and ".join(["images"] * images + ["continuous actions"] * (continuous != kinds[0]))
        changes = agent.defaults(images, continuous) if agent else {}
        found[case] = fields.plain(fields.build(cls, {k: v for k, v in changes.items() if k in fields.hints(cls)}, ""))
    return found


def _shown(by_case: dict[str, str]) -> str:
    """The default for vector observations, followed by each other value with the first case that has it."""
    cases = {value: case for case, value in reversed(by_case.items())}
    others = [f"; {value} for {case}" for case, value in by_case.items() if case and cases[value] == case]
    return f" [{by_case['']}{''.join(others)}]" if others or by_case[""] != "none" else ""


def _spelt(value: Any) -> str:
    """As it is typed after a flag."""
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return (" ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)


def _options(hint: Any) -> Iterator[Any]:
    """The types and the choices within a field's type."""
    origin = typing.get_origin(hint)
    if origin not in (typing.Union, types.UnionType, typing.Literal):
        yield origin or hint
    for argument in typing.get_args(hint):
        yield from _options(argument)


def _lone(value: Any) -> Any:
    """One word stands for itself, so that `none` and a lone number reach settings that also take lists."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value
