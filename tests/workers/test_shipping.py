import subprocess
import sys
import types
from pathlib import Path

from rlkit.workers.runtimes import shipping


def test_imported_modules_travel_and_shadow_nothing_that_the_node_has(monkeypatch):
    sources = {"mine": "mine/__init__.py", "mine.part": "mine/part.py", "bare.part": "bare/part.py", "wave": "wave.py"}
    for name, path in sources.items():
        (file := Path("source", path).absolute()).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"name = {name!r}")
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(__file__=str(file)))
    Path("sources.zip").write_bytes(shipping.own_sources())
    script = "import sys; sys.path.append('sources.zip'); import mine.part, bare.part, wave; "
    script += "print(mine.name, mine.part.name, bare.part.name, hasattr(wave, 'open'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "mine mine.part bare.part True\n"
