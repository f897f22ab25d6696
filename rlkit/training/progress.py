"""Progress on standard error: a live bar in a terminal, and plain lines in a log."""

from __future__ import annotations

import datetime
import sys
import time
from typing import Any

from rlkit.errors import printable

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, total: int, shown: bool) -> None:
        self._total, self._shown = total, shown
        self._bar: Any = None
        self._line_due = 0.0

    def notice(self, text: str) -> None:
        if self._shown:
            self.warn(text)

    def warn(self, text: str) -> None:
        """A notice that is shown even when progress is off."""
        if self._bar:
            self._bar.console.out(printable(text), highlight=False)
        else:
            print(printable(text), file=sys.stderr, flush=True)

    def update(self, step: int, speed: float, recent: float | None, best: float | None, final: bool) -> None:
        left = datetime.timedelta(seconds=0 if final else round(max(self._total - step, 0) / max(speed, 1e-3)))
        parts = [f"step {step:,}/{self._total:,}"]
        parts += [f"{name} {x:.5g}" for name, x in (("return", recent), ("best eval", best)) if x is not None]
        text = "  ".join([*parts, f"{speed:,.0f} steps/s", f"{left} left"])
        if self._shown and sys.stderr.isatty():
            self._bar = self._bar or self._start_bar()
            self._bar.update(self._bar.task_ids[0], completed=step, description=text, refresh=True)
        elif final or time.monotonic() >= self._line_due:
            self._line_due = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.notice(text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _start_bar(self) -> Any:
        from rich import console, progress

        columns = (progress.BarColumn(None), progress.TextColumn("{task.description}", markup=False))
        bar = progress.Progress(
            *columns,
            console=console.Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            expand=True,
        )
        bar.add_task("", total=self._total)
        bar.start()
        return bar
