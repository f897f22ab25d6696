"""rlkit's own agents and the examples are written with public names alone, and its modules keep to theirs."""

import ast
import inspect
from pathlib import Path

import rlkit
from rlkit import agents, errors, parts, summary
from rlkit.networks.description import KINDS
from rlkit.policy.heads import HEADS

ROOT = Path(__file__).parents[1]
SOURCE = [file for folder in ("agents", "envs", "rlkit") for file in (ROOT / folder).rglob("*.py")]
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}
# The only modules that may touch another library's private members. Each of those has a test that names it.
GATHERED = {"rlkit/system/internals.py", "envs/inspection.py"}


def nodes(file):
    return ast.walk(ast.parse(file.read_text("utf-8")))


def test_agents_and_examples_import_only_public_names():
    public = {module.__name__: module.__all__ for module in (rlkit, agents, errors, parts, summary)}
    public["rlkit"] = [*public["rlkit"], "parts"]
    for file in [*ROOT.glob("agents/[!_]*.py"), *ROOT.glob("examples/**/*.py")]:
        for node in nodes(file):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rlkit"):
                assert {alias.name for alias in node.names} <= set(public[node.module]), file


def test_parts_offers_every_layer_and_head():
    assert {*KINDS.values(), *HEADS.values()} - {getattr(parts, name) for name in parts.__all__} == {KINDS["keras"]}


def test_no_module_reads_the_underscore_members_of_another():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name not in OF_NAMED_TUPLES

    found = []
    for file in SOURCE:
        used, own = set(), set()
        for node in nodes(file):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
                (own if is_own else used).add(node.attr)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("rlkit"):
                found += [(file.name, alias.name) for alias in node.names if is_private(alias.name)]
        if file.relative_to(ROOT).as_posix() not in GATHERED:
            found += [(file.name, name) for name in used - own]
    assert len(SOURCE) > 100 and not found


def test_public_functions_document_their_arguments():
    functions = [getattr(rlkit, name) for name in rlkit.__all__]
    functions += [getattr(parts.losses, name) for name in parts.losses.__all__]
    for cls in (rlkit.Policy, parts.Agent):
        functions += [member for name, member in vars(cls).items() if not name.startswith("_")]
    for function in filter(inspect.isfunction, functions):
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"{name}:" in (function.__doc__ or ""), (function.__qualname__, name)
