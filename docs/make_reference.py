"""Writes reference.md from the settings' dataclasses, the public docstrings and the limits in the code."""

import dataclasses
import functools
import inspect
import pkgutil
import textwrap
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import rlkit
from rlkit import agents, parts, summary
from rlkit.config import fields, registry
from rlkit.config.groups import groups_of, heading_of
from rlkit.config.run_settings import MOST_EPISODES, RunSettings
from rlkit.envs.wrapping import MOST_WRAPPERS
from rlkit.experience.replay import MOST_IN_A_BURST
from rlkit.networks.description import KINDS, MOST_PARAMETERS
from rlkit.networks.layers import Activation
from rlkit.networks.torsos import USER_KINDS
from rlkit.spaces.observations import MOST_EMBEDDED
from rlkit.spaces.sets import MOST_ROWS
from rlkit.system import limits
from rlkit.system.limits import in_units

AGENTS = ("a3c", "ppo", "dqn", "ddpg", "td3", "sac")
OPENING = """\
# Reference

`python docs/make_reference.py` writes this page from the code. [Concepts and settings](settings.md) explains the terms
and how values are written. An agent [changes some defaults](#what-each-agent-changes) to suit the spaces, and a recipe
goes on top of that. The [layers](#layers), the [Python interface](#the-python-interface), the
[parts of an agent](#parts-of-an-agent) and the [limits](#limits) follow the settings.
"""
LAYERS_OPENING = """\
## Layers

These are the kinds in `layers`. Each layer also takes a `name`, its `inputs` and an `activation`, which is one of
{activations}.

| Kind | Arguments | What it is |
|---|---|---|"""
PARTS = (
    *("Agent", "Plan", "Objective", "Loss", "Transitions", "Sequences", "setting", "ActorCritic", "Critics"),
    *("EpsilonGreedy", "ActionNoise", "Recorded", "PeriodicCopy", "Polyak"),
    *("Experience", "Burst", "Replay", "Rollouts", "Epochs", "AsyncGradients"),
)
# Members that only rlkit itself calls.
INTERNAL = {"get_state", "set_state", "sizes", "part", "take", "variables_by_path", "with_compiled_rows", "of"}
WITH_MEMBERS = {"Policy", "Run", "Evaluation", "Writer", "Agent", "Sequences", "Experience"}
LIMITS_OPENING = """\
## Limits

Every count and every file has a limit, well above real use. What exceeds one is refused with an `rlkit.Error` that
names it, or exit code 2, before it is built or read. Counts that are each within their limits can still need more
memory together than a machine has.
"""
FIXED_LIMITS = [
    ("Settings", "A count that has no row below, such as `steps` or `seed`", limits.MOST_COUNT),
    ("Settings", "Transitions in one burst of updates: `updates` × `batch_size`", MOST_IN_A_BURST),
    ("Settings", "Items in a list", limits.MOST_ITEMS),
    ("Settings", "Depth of lists and tables, in Python and in TOML", limits.MOST_SETTING_DEPTH),
    ("Files", "A config, a recipe file or a suite", in_units(limits.MOST_CONFIG_BYTES)),
    ("Files", "A run's `config.toml`", in_units(limits.MOST_RUN_CONFIG_BYTES)),
    ("Files", "`run.json`, and a checkpoint's `manifest.json` and `state.json`", in_units(limits.MOST_JSON_BYTES)),
    ("Files", "Any other file of a checkpoint", in_units(limits.MOST_CHECKPOINT_FILE_BYTES)),
    ("Files", "A suite's `results.json`", in_units(limits.MOST_RESULTS_BYTES)),
    ("Files", "Depth of those JSON files, and of a policy's description", limits.MOST_JSON_DEPTH),
    ("Files", "A line of a log that is plotted. Lines are read one at a time", in_units(limits.MOST_LINE_BYTES)),
    ("A policy", "Its file, or the unpacked arrays of an `.npz` for `init_from`", in_units(limits.MOST_POLICY_BYTES)),
    ("A policy", "Its description, which holds the spaces and their bounds", in_units(limits.MOST_HEADER_BYTES)),
    ("A policy", "Layers", limits.MOST_LAYERS),
    ("A policy", "Parameters", MOST_PARAMETERS),
    ("A policy", "Values in one space or in one layer's output", limits.MOST_VALUES),
    ("A policy", "Axes of a space or of a layer's output", limits.MOST_AXES),
    ("A policy", "Discrete observation values that are embedded", MOST_EMBEDDED),
    ("A suite", "Cases: the combinations of agent, environment and grid, over all rows", limits.MOST_CASES),
    ("A suite", "Runs: the seeds of all cases", limits.MOST_RUNS),
    ("A suite, `eval`", "`episodes`", MOST_EPISODES),
    ("The run", "`wrappers`", MOST_WRAPPERS),
    ("The run", "Rows of a set", MOST_ROWS),
]


def counts(cls: Any) -> Iterator[tuple[str, int]]:
    """The name and the limit of each count in a dataclass that has a limit of its own."""

    def is_count(hint: Any) -> bool:
        return hint is int or any(map(is_count, typing.get_args(hint)))

    for field in dataclasses.fields(cls):
        if field.metadata.get("high") not in (None, limits.MOST_COUNT) and is_count(fields.hints(cls)[field.name]):
            yield field.name, int(field.metadata["high"])


def grouped(classes: dict[str, Any]) -> Iterator[tuple[list[str], str, int]]:
    """Each count once, with the names of the classes that have it."""
    owners: dict[tuple[str, int], list[str]] = {}
    for owner, cls in classes.items():
        for count in counts(cls):
            owners.setdefault(count, []).append(owner)
    return ((names, f"`{name}`", high) for (name, high), names in owners.items())


def settings_lines() -> list[str]:
    """A table for each group of settings, under the agents that have it."""
    owners: dict[type, list[str]] = {}
    for name in AGENTS:
        for group in groups_of(registry.find(name).Settings):
            owners.setdefault(group, []).append(name.upper())
    sections: dict[str, list[type]] = {"The run": list(groups_of(RunSettings))}
    for group, names in owners.items():
        sections.setdefault("Every agent" if len(names) == len(AGENTS) else ", ".join(names), []).append(group)
    lines = []
    for title, groups in sections.items():
        lines.append(f"## {title}\n")
        for group in groups:
            defaults = fields.plain(fields.build(group, {}, title))
            lines += [f"### {heading_of(group)}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
            for field in groups_of(group)[group]:
                if field.metadata["listed"]:
                    lines.append(f"| `{field.name}` | `{defaults[field.name]}` | {field.metadata['help']} |")
            lines.append("")
    return lines


def defaults_lines() -> list[str]:
    lines = ["## What each agent changes\n", "| Agent | Observations | Actions | Defaults |", "|---|---|---|---|"]
    for name in AGENTS:
        agent = registry.find(name)
        for images in (False, True):
            for kind in [kind for kind in ("discrete", "box") if kind in agent.actions]:
                changed = ", ".join(f"`{k}={v}`" for k, v in sorted(agent.defaults(images, kind == "box").items()))
                lines.append(f"| {name} | {'images' if images else 'others'} | {kind} | {changed} |")
    return [*lines, ""]


def layers_lines() -> list[str]:
    lines = [LAYERS_OPENING.format(activations=", ".join(f"`{name}`" for name in typing.get_args(Activation)))]
    for kind in USER_KINDS:
        own = [x for x in dataclasses.fields(KINDS[kind]) if x.name not in ("name", "inputs", "activation")]
        arguments = [f"`{x.name}`" if x.default is dataclasses.MISSING else f"`{x.name}={x.default}`" for x in own]
        lines.append(f"| `{kind}` | {', '.join(arguments)} | {inspect.getdoc(KINDS[kind]).splitlines()[0]} |")
    return [*lines, ""]


def described(name: str, member: Any) -> str:
    """A function's or a class's name and parameters, with its docstring beneath."""
    if callable(member) and not (inspect.isclass(member) and issubclass(member, tuple | Exception)):
        parameters = [x.replace(annotation=x.empty) for x in inspect.signature(member).parameters.values()]
        name += str(inspect.Signature([x for x in parameters if x.name != "self"]))
    heading = textwrap.fill(name.replace("<factory>", "..."), 116, subsequent_indent=" " * 8)
    return f"{heading}\n{textwrap.indent(inspect.getdoc(member), ' ' * 4)}"


def interface_lines(path: str, names: Iterable[str]) -> list[str]:
    lines, module = [], pkgutil.resolve_name(path)
    for name in names:
        member = getattr(module, name)
        texts = [described(name, member)]
        for inner in vars(member) if name in WITH_MEMBERS else ():
            value = getattr(member, inner)
            is_shown = inspect.isroutine(value) or isinstance(value, property | functools.cached_property)
            if is_shown and inspect.getdoc(value) and not inner.startswith("_") and inner not in INTERNAL:
                texts.append(described(f"{name}.{inner}", value))
        lines += [f"### {path}.{name}\n", "```text", "\n\n".join(texts), "```\n"]
    return lines


def limits_lines() -> list[str]:
    of_agents = {name: getattr(agents, name).Settings for name in agents.__all__}
    rows = [*FIXED_LIMITS, *(("The run", f"`{name}`", high) for name, high in counts(RunSettings))]
    for owners, name, high in grouped(of_agents):
        rows.append(("Every agent" if len(owners) == len(of_agents) else ", ".join(owners), name, high))
    for owners, name, high in grouped(KINDS):
        rows.append((f"The layer {', '.join(owners)}", name, high))
    lines = [LIMITS_OPENING, "| Of | What | At most |", "|---|---|---|"]
    for owner, what, limit in rows:
        shown = limit if isinstance(limit, str) else f"{limit:,}"
        lines.append(f"| {owner} | {what} | {shown} |")
    return lines


def reference() -> str:
    lines = [OPENING, *settings_lines(), *defaults_lines(), *layers_lines(), "## The Python interface\n"]
    lines += interface_lines("rlkit", sorted(rlkit.__all__, key=str.lower))
    lines += interface_lines("rlkit.summary", summary.__all__)
    lines += ["## Parts of an agent\n", *interface_lines("rlkit.parts", PARTS)]
    lines += interface_lines("rlkit.parts.losses", parts.losses.__all__)
    return "\n".join([*lines, *limits_lines()]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
