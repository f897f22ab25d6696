"""Packs the user's own modules for machines that lack them."""

from __future__ import annotations

import io
import site
import sys
import sysconfig
import zipfile
from pathlib import Path, PurePosixPath


def own_sources() -> bytes:
    """A zip archive for `sys.path`, of each imported module that is neither installed nor Python's own."""
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, module in sys.modules.copy().items():
            file = Path(str(getattr(module, "__dict__", {}).get("__file__")))
            if name.partition(".")[0] in ("rlkit", "__main__", "__mp_main__") or file.suffix != ".py":
                continue
            if not any(map(file.is_relative_to, places)) and file.is_file():
                ending = "/__init__.py" if file.name == "__init__.py" else ".py"
                archive.writestr(name.replace(".", "/") + ending, file.read_bytes())
        for folder in {folder for name in archive.namelist() for folder in PurePosixPath(name).parents[:-1]}:
            archive.mkdir(str(folder))  # a namespace package is found only by its folder's entry
    return data.getvalue()
