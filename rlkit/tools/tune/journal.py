"""The file in which Optuna stores a study."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from rlkit.system.files import cannot_write
from rlkit.training.logs import drop_torn_line


class Journal(JournalFileBackend):
    """This is Optuna's journal, mended of whatever a crash during a write left. Its lock needs no symbolic links.

    Args:
        file: The file, in a folder that this process has locked.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        drop_torn_line(file)
        try:
            file.with_name(f"{file.name}.lock").unlink(missing_ok=True)
            super().__init__(str(file), JournalFileOpenLock(str(file)))
        except OSError as error:
            raise cannot_write(file, error) from None

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        try:
            super().append_logs(logs)
        except OSError as error:
            raise cannot_write(self._file, error) from None
