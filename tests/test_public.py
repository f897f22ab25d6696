"""What users may rely on is listed in `public.txt`. A line there may gain an optional argument, but never goes."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import rlkit
from rlkit import agents, errors, parts, summary
from rlkit.cli import VERBS
from rlkit.config.run_settings import RunSettings

ROOT = Path(__file__).parents[1]
LISTED = ROOT / "tests/public.txt"
# An agent's other members are for the training loop.
OF_AN_AGENT = ["act", "observe", "update", "policy", "defaults", "build", "torso", "network", "target"]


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
    for cls in (parts.ActorCritic, parts.Critics):
        yield from members(cls.__name__, cls)
    yield from members("Agent", parts.OffPolicyAgent, OF_AN_AGENT)
    settings = {"run": RunSettings} | {name: getattr(agents, name).Settings for name in agents.__all__}
    for name, cls in settings.items():
        yield f"settings of {name}: {' '.join(sorted(field.name for field in dataclasses.fields(cls)))}"
    for verb in VERBS:
        flags = set(re.findall(r"^  (--[a-z-]+)", cli(verb, "--help").out.partition("settings of")[0], re.M))
        yield f"rlkit {verb}: {' '.join(sorted(flags))}".rstrip()


def test_the_public_interface_is_the_listed_one(cli):
    assert list(interface(cli)) == LISTED.read_text("utf-8").splitlines()


def test_agents_are_made_of_the_public_parts_and_need_them_all():
    used = set()
    for file in [*ROOT.glob("agents/[!_]*.py"), ROOT / "examples/new_agent/soft_q.py"]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rlkit"):
                assert node.module == "rlkit.parts", file
                used |= {alias.name for alias in node.names}
    assert used == set(parts.__all__)
