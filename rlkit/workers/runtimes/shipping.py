"""Takes the user's own modules to machines that lack them."""

from __future__ import annotations

import importlib.util
import site
import sys
import sysconfig
from pathlib import Path


def own_sources() -> dict[str, bytes]:
    """The source of each imported module that is neither installed nor Python's own, by its path on `sys.path`."""
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    sources = {}
    for name, module in sys.modules.copy().items():
        file = Path(str(getattr(module, "__dict__", {}).get("__file__")))
        if name.partition(".")[0] in ("rlkit", "__main__", "__mp_main__") or file.suffix != ".py":
            continue
        if not any(map(file.is_relative_to, places)) and file.is_file():
            ending = "/__init__.py" if file.name == "__init__.py" else ".py"
            sources[name.replace(".", "/") + ending] = file.read_bytes()
    return sources


def install(sources: dict[str, bytes], folder: Path) -> None:
    """Makes them importable from `folder`. A package that this machine has itself is left as it is."""
    tops = {path: path.partition("/")[0].removesuffix(".py") for path in sources}
    missing = {top for top in tops.values() if top not in sys.modules and importlib.util.find_spec(top) is None}
    for path, source in sources.items():
        if tops[path] in missing:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(source)
    sys.path.append(str(folder))
