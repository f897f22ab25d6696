import os
import sys
import types
from pathlib import Path

from rlkit.tools.jobs import cluster, job
from rlkit.workers.runtimes import shipping

TASK = """
import sys
from importlib.machinery import PathFinder
from rlkit.tools.jobs import program

class Editable:  # an editable install's finder comes after sys.path
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{node!r}]) if name == "edited" else None

def score(*_):
    import mine.part, bare.part, wave, edited
    sys.exit(f"{{mine.name}} {{mine.part.name}} {{bare.part.name}} {{hasattr(wave, 'open')}} {{edited.name}}")

sys.meta_path.append(Editable)
program.score = score
program.main()
"""


def test_imported_modules_travel_and_shadow_nothing_that_the_node_has(monkeypatch):
    for path in ("mine/__init__.py", "mine/part.py", "bare/part.py", "wave.py", "edited.py"):
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        (file := Path("source", path).absolute()).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"name = {name!r}")
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(__file__=str(file)))
    Path("edited.py").write_text("name = 'installed'")
    monkeypatch.setattr(job, "PROGRAM", ("-c", TASK.format(node=os.getcwd())))
    task = job.Job("job", "dqn", "CartPole-v1", {}, 1, 1, Path("seed-1"), job.Needs(1, False))
    (result,) = cluster._run_task(task, 1, shipping.own_sources(), cluster.__version__)
    assert result.outcome["error"] == "mine mine.part bare.part True installed"
