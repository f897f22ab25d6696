"""Shields a run from what environment code does to the process: exiting, changing directory, editing `sys.argv`."""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

SILENT_ENDINGS = (SystemExit, BrokenPipeError)  # each ends a command without a message, and one perhaps with success


class _ProcessState:
    """The working directory and `sys.argv` at one moment."""

    def __init__(self) -> None:
        self._directory, self._argv = os.curdir, list(sys.argv)
        with contextlib.suppress(FileNotFoundError):  # it has been deleted
            self._directory = os.getcwd()

    def restore(self) -> None:
        sys.argv = list(self._argv)
        with contextlib.suppress(FileNotFoundError):
            os.chdir(self._directory)


def folder_of_modules(names: Iterable[str]) -> str | None:
    """Returns the working folder if it holds the module of any of these names, which may be `module:name(...)`."""
    modules = (name.partition("(")[0].rpartition(":")[0].strip().partition(".")[0] for name in names)
    found = any(os.path.isdir(module) or glob.glob(f"{glob.escape(module)}.*") for module in modules if module)
    return os.getcwd() if found else None


class ProcessGuard:
    """Starts each copy in the process as the imports left it, and gives the caller it back as it was before them.

    Args:
        folder: A folder with the environment's modules. It is last on `sys.path` for as long as copies are in use.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self.adopt_current_state()
        self._add_folder()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessGuard, (self._folder,)  # another process has a state of its own

    def adopt_current_state(self) -> None:
        """Takes the present state as both the caller's and the one in which copies start."""
        self._for_caller = self._for_copies = _ProcessState()

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Keeps for the copies what the enclosed imports do to the process, and undoes it for the caller."""
        try:
            yield
            self._for_copies = _ProcessState()
        finally:
            self.restore()

    def prepare_for_copy(self) -> None:
        """Puts the process in the state that the imports left."""
        self._for_copies.restore()
        self._add_folder()

    @contextlib.contextmanager
    def making_lone_copy(self) -> Iterator[None]:
        """Leaves `sys.path` as it was, around the making of a copy whose closing rlkit will not see."""
        was_added = self._has_added_folder()
        try:
            yield
        finally:
            if not was_added:
                self._remove_folder()

    def restore(self) -> None:
        """Puts back the caller's state."""
        self._for_caller.restore()
        self._remove_folder()

    # The entry is told by its identity, since the caller or another guard may have added an equal one.

    def _has_added_folder(self) -> bool:
        return any(entry is self._folder for entry in sys.path)

    def _add_folder(self) -> None:
        if self._folder and not self._has_added_folder():
            sys.path.append(self._folder)

    def _remove_folder(self) -> None:
        if self._folder:
            sys.path[:] = [entry for entry in sys.path if entry is not self._folder]


@contextlib.contextmanager
def reporting_exits(name: str, doing: str) -> Iterator[None]:
    """Turns a silent ending into an error that names the environment and what it was `doing`."""
    try:
        yield
    except SILENT_ENDINGS as error:
        report_exit(error, name, doing)
        raise


def report_exit(error: BaseException, name: str, doing: str) -> None:
    """Raises an error in place of a silent ending, unless that is a signal handler's exit.

    It is no `rlkit.Error`, so that its traceback is shown and a worker that meets it is replaced.
    """
    if isinstance(error, BrokenPipeError):
        raise ConnectionError(f"{name}: {doing} raised {error!r}. Check that its simulator is running.") from error
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    if handlers.isdisjoint(frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise RuntimeError(
            f"{name}: {doing} raised SystemExit, by calling exit({getattr(error, 'code', None)!r}). "
            "An environment must not end the process: remove the call, or raise an error that says what is wrong."
        ) from error
