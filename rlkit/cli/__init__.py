"""The command line. Each verb is a module with `main(words)`, which parses, calls the Python API and prints."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

from rlkit import __version__
from rlkit.errors import Error, SettingError, TrainingError, suggest
from rlkit.system import process, streams
from rlkit.system.terminal import say

VERBS = {
    "check": "Find what would waste a run on an environment, or why a run fell short",
    "train": "Train an agent on an environment",
    "resume": "Continue or extend a run",
    "eval": "Measure a policy's return",
    "describe": "Show a run's layers and variables",
    "play": "Show a policy at play, in a window or as a video",
    "record": "Write a policy's episodes as a dataset",
    "export": "Write a policy as C, ONNX, LiteRT or a SavedModel",
    "plot": "Draw learning curves",
    "bench": "Run a suite of trainings and report their scores",
    "tune": "Search for an agent's best hyperparameters on an environment",
    "trust": "Let someone else's run or policy file run the code that it names",
    "list": "Show the agents, recipes and environments",
}

# These verbs write their result to a folder, so they succeed even if nothing can be printed.
_TRAINING_VERBS = ("train", "resume", "bench", "tune")

# The light install, which only runs policies, leaves out these modules.
_FULL_INSTALL = (
    "cloudpickle", "filelock", "gymnasium", "keras", "loky", "psutil", "rich", "scipy", "tensorboard",
    "tensorflow", "threadpoolctl", "tomli_w",
)  # fmt: skip


def main(words: Sequence[str] | None = None) -> int:
    """Runs a command.

    Args:
        words: The verb and its arguments. The default is the process's own command line.

    Returns:
        The exit code: 0 for success, 1 if training failed or a check has a finding, 2 for a user's mistake, 130 for
        Ctrl-C, and 141 for a closed pipe.
    """
    # Do not call the builtin `list` here: importing the submodule of that verb rebinds the name.
    verb, *rest = (sys.argv[1:] if words is None else words) or ["--help"]
    if words is None:
        process.own_process()
    code = 0
    try:
        if verb in ("-h", "--help"):
            lines = "\n".join(f"  {name:<10}{purpose}" for name, purpose in VERBS.items())
            print(f"usage: rlkit VERB ...\n\n{lines}\n\n`rlkit VERB --help` explains each.")
        elif verb == "--version":
            print(f"rlkit {__version__}")
        elif verb in VERBS:
            code = importlib.import_module(f"rlkit.cli.{verb}").main(rest) or 0
        else:
            raise SettingError(f"There is no command {verb!r}. {suggest(verb, VERBS)}")
    except Error as error:
        say(f"rlkit: {error}")
        return 1 if isinstance(error, TrainingError) else 2
    except ModuleNotFoundError as error:
        if error.name not in _FULL_INSTALL:
            raise
        say(f"rlkit: `rlkit {verb}` needs {error.name}. Run `pip install .` in rlkit's folder.")
        return 2
    except KeyboardInterrupt:
        return 130
    lost = streams.stdout_error()
    if lost is None or verb in _TRAINING_VERBS:
        return code
    if isinstance(lost, BrokenPipeError):  # as with `rlkit list envs | head`
        return 141
    say(f"rlkit: Cannot write to standard output: {lost.strerror}. Redirect it elsewhere.")
    return 2
