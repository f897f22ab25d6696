"""A run's final score: measuring it from the policy files, and keeping it in `final.json`."""

from __future__ import annotations

import json
import math

from rlkit.checks.run_evidence import History
from rlkit.evaluation.evaluator import Evaluator
from rlkit.evaluation.final import Effort, FinalScore, score_finally
from rlkit.policy.file import read_policy_info
from rlkit.policy.loading import load_policy
from rlkit.system.files import cannot_write, read_json, write_atomically
from rlkit.training.folder import RunFolder
from rlkit.training.history import read_history
from rlkit.training.logs import unreadable

_FILE = "final.json"
BEST, LAST = "best.safetensors", "last.safetensors"


def measure(folder: RunFolder, evaluator: Evaluator, run_seed: int, least_episodes: int) -> FinalScore:
    """Returns the final score of the policies in a run's `folder`, and changes nothing there."""
    history, last = read_history(folder), load_policy(folder.path / LAST)
    best = load_policy(folder.path / BEST) if read_policy_info(folder.path / BEST) else last
    effort = Effort(least_episodes, last.info["step"], _expected_length(history))
    return score_finally(evaluator, best, last, effort, run_seed, history.closing.mean if history.closing else None)


def store(folder: RunFolder, final: FinalScore) -> None:
    """Makes the policy that `final` is about the one that the run hands over, and keeps the score beside it."""
    info = read_policy_info(folder.path / BEST)
    chosen = load_policy(folder.path / (BEST if info.get("step") == final.policy_step else LAST))
    chosen.info = info | {"step": final.policy_step, "return": final.score.mean, "interval": final.score.interval}
    chosen.save(folder.path / BEST)
    write_atomically(folder.path / _FILE, json.dumps(final.to_json()).encode())


def read(folder: RunFolder) -> FinalScore | None:
    """Returns the stored final score, or None if the run has none."""
    try:
        return FinalScore.from_json(read_json(folder.path / _FILE))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise unreadable(folder.shown / _FILE, error) from None


def discard(folder: RunFolder) -> None:
    """Deletes the final score of a run that goes on."""
    try:
        (folder.path / _FILE).unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(folder.shown / _FILE, error) from None


def is_owed(folder: RunFolder) -> bool:
    """Says whether a finished run was stopped between its last periodic evaluation and its final score."""
    return "periodic" in read_policy_info(folder.path / BEST) and not (folder.path / _FILE).exists()


def _expected_length(history: History) -> float:
    """Returns the mean length of the best or of the last evaluation's episodes, whichever is greater."""
    if not (lines := history.evaluations):
        return math.inf
    best = max(lines, key=lambda line: line["eval/return"])
    return float(max(best["eval/length"], lines[-1]["eval/length"]))
