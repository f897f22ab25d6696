"""Tells a Jupyter notebook from a terminal."""

from __future__ import annotations

import sys


def in_notebook() -> bool:
    """Returns whether this process is an IPython kernel, as in Jupyter, Colab and VS Code."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
