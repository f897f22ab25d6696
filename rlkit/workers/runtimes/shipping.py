"""Carries the user's own modules to the nodes of a Ray cluster, which may lack them."""

from __future__ import annotations

import io
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def own_sources() -> bytes:
    """Returns a zip archive of each imported module that is neither installed nor Python's own."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        folders: set[PurePosixPath] = set()
        for name, file in _own_modules():
            ending = "/__init__.py" if file.name == "__init__.py" else ".py"
            entry = name.replace(".", "/") + ending
            archive.writestr(entry, file.read_bytes())
            folders.update(PurePosixPath(entry).parents[:-1])
        for folder in folders:
            archive.mkdir(str(folder))  # a namespace package is found only by its folder's entry
    return data.getvalue()


def save_sources(sources: bytes, folder: Path) -> str:
    """Saves the archive on a node, and returns its entry for `sys.path`.

    Args:
        sources: The result of `own_sources`.
        folder: A folder that lasts as long as the modules are needed.
    """
    archive = folder / "sources.zip"
    archive.write_bytes(sources)
    return str(archive)


def _own_modules() -> Iterator[tuple[str, Path]]:
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in ("rlkit", "__main__", "__mp_main__"):
            continue
        file = Path(str(getattr(module, "__dict__", {}).get("__file__")))  # reading an attribute may load a lazy module
        if file.suffix == ".py" and not any(map(file.is_relative_to, installed)) and file.is_file():
            yield name, file
