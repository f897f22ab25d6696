"""Writes the samples of format 3 into the folder given, with what the rlkit that wrote them knew about them.

The samples in format-3/ must stay as they are.
"""

import os
import shutil
import sys
from pathlib import Path

from make_format_2 import RUNS, write
from test_formats import transitions

NAMES = ("dqn", "sac", "a3c", "ppo", "images", "memory", "team", "dataset")


if __name__ == "__main__":
    home = Path(sys.argv[1]).resolve()
    sys.argv = ["make_format_3.py"]  # run.json records the command
    home.mkdir()
    os.chdir(home)
    dataset = Path(shutil.copy(Path(__file__).with_name("format-2") / "data.npz", "."))
    for name in NAMES:
        write(name, *RUNS[name], transitions)
    dataset.unlink()
