"""Runs the manual's examples: each page from top to bottom, in an empty folder.

`python` blocks are run in one namespace and `sh` blocks as lines of `rlkit ...`. A block marked
`title="NAME"` is saved as that file. `bash` blocks, for installing and for long trainings, are not run.
A `--time` becomes a few steps, so that nothing depends on the machine's speed.
"""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    found = re.findall(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', page.read_text("utf-8"), re.M | re.S)
    return [block for block in found if block[1] or block[0] in ("python", "sh")]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    namespace = {"__name__": "example"}
    for language, title, text in blocks(page):
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, str(page), "exec"), namespace)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(re.sub(r"--time \w+", "--steps 3k", line), comments=True):
                    assert words[0] == "rlkit"
                    outcome = cli(*words[1:])
                    assert outcome.code == 0, f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", target.read_text("utf-8")), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], name


def test_the_tutorials_environment_is_the_example_that_the_readme_trains():
    assert blocks(ROOT / "docs/tutorial.md")[0][2] == (ROOT / "examples/heater.py").read_text("utf-8")


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_reference_is_that_of_the_code():
    written = runpy.run_path(ROOT / "docs/make_reference.py")["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, "Run `python docs/make_reference.py`."


def test_the_tables_are_those_of_the_recorded_results():
    filled = runpy.run_path(ROOT / "docs/make_results.py")["filled"]
    for page in PAGES:
        assert page.read_text("utf-8") == filled(page.read_text("utf-8")), "Run `python docs/make_results.py`."


def test_a_table_says_which_rows_and_seeds_have_no_score(monkeypatch):
    filled = runpy.run_path(ROOT / "docs/make_results.py")["filled"]
    monkeypatch.setitem(filled.__globals__, "RESULTS", Path.cwd())
    runs = [{"seed": 1, "last": -3.05, "best": 14.6, "steps": 100_000, "seconds": 120}, {"seed": 2, "error": "Killed"}]
    common = {"row": "a", "agent": "dqn", "settings": {}, "seeds": [1, 2, 3], "scale": None, "published": ""}
    cases = [
        common | {"name": "pong", "env": "ALE/Pong-v5", "runs": runs},
        common | {"name": "boxing", "env": "ALE/Boxing-v5", "runs": []},
        common | {"name": "hidden", "env": "CartPole-v1", "runs": runs},
    ]
    Path("some").mkdir()
    Path("some/results.json").write_text(json.dumps({"format": 2, "cases": cases}))
    asked = ("scores some a !hid*", "pooled some", "scores absent")
    lines = filled("".join(f"<!-- table: {words} -->\nstale\n<!-- end -->\n" for words in asked)).splitlines()
    assert [line for line in lines if line.startswith(("| `", "No ", "stale"))] == [
        "| `pong` | 1 (2 failed) (3 not run) | −3.05 | 0.50 | 14.6 | 100k | 2.0 min |",
        "No results yet for `boxing`.",
        "| `dqn` | Human-normalised | 1 | 1 | 0.50 | 0.50 | 0.50 |",
        "No results yet.",
    ]


def test_no_two_pages_train_in_one_folder():
    found = [set(re.findall(r'out[ =]"?(runs/[\w-]+)', page.read_text("utf-8"))) for page in PAGES]
    assert sum(map(len, found)) == len(set().union(*found)) > 10
