"""Progress on standard error: a live bar in a terminal or a notebook, and plain lines in a log."""

from __future__ import annotations

import datetime
import importlib
import os
import time
from typing import Any

from rlkit.errors import printable
from rlkit.evaluation.results import Evaluation
from rlkit.experience.episodes import SUCCESS, Episodes
from rlkit.system.estimates import Estimate
from rlkit.system.notebook import in_notebook
from rlkit.system.process import process_is_ours
from rlkit.system.terminal import SafeStderr, say

_SECONDS_BETWEEN_LINES = 10
_LEAST_BAR = 10  # columns
_MOST_SECONDS_LEFT = 9999 * 86400


class Progress:
    """A run's progress line and notices. What cannot be written is dropped."""

    def __init__(self, total: int, shown: bool) -> None:
        self._total, self.is_shown = total, shown
        self._timing: tuple[float, float] | None = None
        self._bar: Any = None
        self._output: Any = None  # a notebook's, which is updated in place
        self._line_due = 0.0

    def notice(self, text: str) -> None:
        if self.is_shown:
            self.warn(text)

    def warn(self, text: str) -> None:
        """A notice that is shown even when progress is off."""
        if self._bar:
            self._bar.console.out(printable(text), highlight=False)
        else:
            say(text)

    def go_by_time(self, spent: float, budget: float) -> None:
        """Has the next update show the seconds that are `spent` of a `budget`, in place of a total of steps."""
        self._timing = (spent, budget)

    def update(self, step: int, speed: float, recent: Episodes, evaluation: Evaluation | None, final: bool) -> None:
        """Shows the global `step`, the steps a second, the `recent` training episodes and the latest `evaluation`."""
        if not self.is_shown:
            return
        if self._timing:
            spent, budget = self._timing
            steps, done, seconds = f"step {step:,}", 1 if final else min(spent / budget, 1), budget - spent
        else:
            steps, done = f"step {step:,}/{self._total:,}", min(step / self._total, 1)
            seconds = (self._total - step) / max(speed, 1e-3)
        left = datetime.timedelta(seconds=0 if final else round(min(max(seconds, 0), _MOST_SECONDS_LEFT)))
        scores, rate, time_left = _scores(recent, evaluation), f"{speed:,.0f} steps/s", f"{left} left"
        line = "  ".join([steps, *scores, rate, time_left])
        if in_notebook():
            self._display(done, line)
        elif self._bar or (SafeStderr().isatty() and os.environ.get("TERM") != "dumb"):
            percent = f"{done:.0%}"
            shorter = [[*scores, rate], *(scores[:kept] for kept in range(len(scores), 0, -1))]
            self._draw(done, [line, *("  ".join([percent, *parts, time_left]) for parts in shorter)])
        elif final or time.monotonic() >= self._line_due:
            self._line_due = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.notice(line)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _display(self, done: float, line: str) -> None:
        html = f'<progress value="{done:.4g}"></progress> <code>{line}</code>'
        content = {"text/html": html, "text/plain": line}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = importlib.import_module("IPython.display").display(content, raw=True, display_id=True)

    def _draw(self, done: float, texts: list[str]) -> None:
        """Shows the first text that leaves room for the bar, or else the last."""
        bar = self._bar = self._bar or self._make_bar()
        text = next((text for text in texts if len(text) + _LEAST_BAR <= bar.console.width), texts[-1])
        bar.update(bar.task_ids[0], completed=done, description=text, refresh=True)
        bar.start()

    def _make_bar(self) -> Any:
        from rich import console, progress

        stderr: Any = SafeStderr()
        columns = (progress.BarColumn(None), progress.TextColumn("{task.description}", markup=False))
        bar = progress.Progress(
            *columns,
            console=console.Console(file=stderr),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=process_is_ours(),
            expand=True,
        )
        bar.add_task("", total=1)
        return bar


def _scores(recent: Episodes, evaluation: Evaluation | None) -> list[str]:
    """Returns the parts of the progress line that tell how the run does, the most important first."""
    scores = []
    if recent:
        scores.append(f"return {Estimate.of(recent.returns)}")
        scores.append(f"length {Estimate.of(recent.lengths)}")
        if (success := recent.info_means().get(SUCCESS)) is not None:
            scores.append(f"success {success:.0%}")
    if evaluation:
        scores.append(f"eval {evaluation.estimate}")
    return scores
