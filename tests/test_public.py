"""What users may rely on is listed in `public.txt`. A line there may gain an optional argument, but never goes.

After adding to the interface, run this file with RLKIT_WRITE_PUBLIC=1, and read the difference.
"""

import ast
import dataclasses
import inspect
import os
import re
from pathlib import Path

import rlkit
from rlkit import agents, errors, parts, summary
from rlkit.cli import VERBS
from rlkit.config.run_settings import RunSettings
from rlkit.networks.description import KINDS
from rlkit.policy.heads import HEADS

ROOT = Path(__file__).parents[1]
LISTED = ROOT / "tests/public.txt"
# An agent's other members are for the training loop.
OF_AN_AGENT = ["act", "observe", "update", "policy", "defaults", "build", "torso", "network", "target", "variable"]


def call(name, function):
    """The signature without its annotations."""
    found = [x.replace(annotation=x.empty) for x in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([x for x in found if x.name != 'self'])}"


def describe(name, thing):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield call(name, thing)
    elif inspect.ismodule(thing):
        own = {k: v for k, v in vars(thing).items() if getattr(v, "__module__", None) == thing.__name__}
        for key in getattr(thing, "__all__", [key for key in own if key[0] != "_"]):
            yield from describe(f"{name}.{key}", getattr(thing, key))
    elif not inspect.isclass(thing) or name.endswith(("Settings", "Error", ".Policy", ".Tensor")):
        yield name
    else:
        yield call(name, thing)


def members(name, cls, keys=None):
    for key in keys or [key for key in vars(cls) if key[0] != "_"]:
        if not dataclasses.is_dataclass(cls) or key not in cls.__dataclass_fields__:
            yield from describe(f"{name}.{key}", getattr(cls, key))


def interface(cli):
    for module in (rlkit, agents, errors, parts, summary):
        yield from describe(module.__name__, module)
    for cls in (rlkit.Policy, rlkit.Run, rlkit.Evaluation, summary.Writer, summary.MovingAverage, summary.RunningMean):
        yield from members(cls.__name__, cls)
    for cls in (parts.ActorCritic, parts.Critics, parts.Experience, parts.Replay, parts.TargetUpdate):
        yield from members(cls.__name__, cls)
    yield from members("Agent", parts.Agent, OF_AN_AGENT)
    settings = {"run": RunSettings} | {name: getattr(agents, name).Settings for name in agents.__all__}
    for name, cls in settings.items():
        yield f"settings of {name}: {' '.join(sorted(field.name for field in dataclasses.fields(cls)))}"
    for verb in VERBS:
        flags = set(re.findall(r"^  (--[a-z-]+)", cli(verb, "--help").out.partition("settings of")[0], re.M))
        yield f"rlkit {verb}: {' '.join(sorted(flags))}".rstrip()


def test_the_public_interface_is_the_listed_one(cli):
    if os.environ.get("RLKIT_WRITE_PUBLIC"):
        LISTED.write_text("\n".join(interface(cli)) + "\n", "utf-8")
    assert list(interface(cli)) == LISTED.read_text("utf-8").splitlines()


def test_agents_and_examples_import_only_public_names():
    public = {module.__name__: module.__all__ for module in (rlkit, agents, errors, parts, summary)}
    public["rlkit"] = [*public["rlkit"], "parts"]
    for file in [*ROOT.glob("agents/[!_]*.py"), *ROOT.glob("examples/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rlkit"):
                old_names = node.module == "rlkit.agent.compat" and file.parent.name == "agents"
                assert old_names or {alias.name for alias in node.names} <= set(public[node.module]), file


def test_parts_offers_every_layer_and_head():
    assert {*KINDS.values(), *HEADS.values()} - {getattr(parts, name) for name in parts.__all__} == {KINDS["keras"]}


def parameters(signature):
    """The positional parameters in order, and the others as a set. Each is written with its default."""
    positional, _, rest = signature.partition("*")
    return re.findall(r"[^ ,][^,]*", positional), set(re.findall(r"[^ ,][^,]*", rest))


def test_every_released_call_is_still_accepted(cli):
    def by_name(lines):
        return {line[: re.match(r"[^(:]*", line).end()]: re.sub(r"^[^(:]*.?|\)$", "", line) for line in lines}

    now = by_name(interface(cli))
    for name, before in by_name((ROOT / "tests/samples/released/public.txt").read_text("utf-8").splitlines()).items():
        if name.startswith(("settings of", "rlkit ")):
            assert set(before.split()) <= set(now[name].split()), name
        elif before == "observation_space, action_space, **arguments":  # the keywords are now spelt out
            assert now[name].startswith("observation_space, action_space, *,") and now[name].endswith("**values")
        elif name != "Agent.network":  # `outputs` has gained a default
            (old, old_keywords), (new, new_keywords) = parameters(before), parameters(now[name])
            assert new[: len(old)] == old and old_keywords <= new_keywords, name
            assert all("=" in added for added in [*new[len(old) :], *new_keywords - old_keywords]), name
    assert now["Agent.network"] == "scope, layers, outputs=None, **more_inputs"
