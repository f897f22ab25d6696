"""Carries the user's own modules to the nodes of a Ray cluster, which may lack them."""

from __future__ import annotations

import importlib.util
import io
import os
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path

_ARCHIVE = "RLKIT_SOURCES"


def own_sources() -> bytes:
    """Returns a zip archive of each imported module that is neither installed nor Python's own."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, file in _own_modules():
            ending = "/__init__.py" if file.name == "__init__.py" else ".py"
            entry = name.replace(".", "/") + ending
            archive.writestr(entry, file.read_bytes())
    return data.getvalue()


def add_sources(sources: bytes, folder: Path) -> None:
    """Makes those packages of the archive importable that this process lacks.

    A package that the node has is left out, even if it is found only after `sys.path`, as an editable one is. The
    archive has none of its binaries and data.

    Args:
        sources: The result of `own_sources`.
        folder: A folder that lasts as long as the modules are needed.
    """
    with zipfile.ZipFile(io.BytesIO(sources)) as archive:
        archive.extractall(folder, [entry for entry in archive.namelist() if not _is_installed(entry)])
    sys.path.append(str(folder))


def sources_for_child(sources: bytes, folder: Path) -> dict[str, str]:
    """Saves the archive in a folder. Returns the environment variables for a child that calls `add_parents_sources`."""
    archive = folder / "sources.zip"
    archive.write_bytes(sources)
    return {_ARCHIVE: str(archive)}


def add_parents_sources() -> None:
    """Calls `add_sources`, in a child that was started with the variables from `sources_for_child`."""
    if archive := os.environ.pop(_ARCHIVE, None):
        add_sources(Path(archive).read_bytes(), Path(archive).with_suffix(""))


def _is_installed(entry: str) -> bool:
    package = entry.partition("/")[0].removesuffix(".py")
    if package in sys.modules:
        return getattr(sys.modules[package], "__file__", None) is not None
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None  # a namespace package has no origin, and may gain modules


def _own_modules() -> Iterator[tuple[str, Path]]:
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in ("rlkit", "__main__", "__mp_main__"):
            continue
        file = Path(str(getattr(module, "__dict__", {}).get("__file__")))  # reading an attribute may load a lazy module
        if file.suffix == ".py" and not any(map(file.is_relative_to, installed)) and file.is_file():
            yield name, file
