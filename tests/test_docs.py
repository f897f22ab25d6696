"""Runs the manual's examples: each page from top to bottom, in an empty folder.

`python` blocks are run in one namespace and `sh` blocks as lines of `rlkit ...`. A block marked
`title="NAME"` is saved as that file. `bash` blocks, for installing and for long trainings, are not run.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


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
                if words := shlex.split(line, comments=True):
                    assert words[0] == "rlkit"
                    outcome = cli(*words[1:])
                    assert outcome.code == 0, f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_that_of_the_settings():
    written = runpy.run_path(ROOT / "docs/make_reference.py")["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, "Run `python docs/make_reference.py`."


def test_no_two_pages_train_in_one_folder():
    found = [set(re.findall(r'out[ =]"?(runs/[\w-]+)', page.read_text("utf-8"))) for page in PAGES]
    assert sum(map(len, found)) == len(set().union(*found)) > 10
