from pathlib import Path

import pytest

from rlkit.tools.jobs import job


@pytest.fixture
def formula(monkeypatch):
    """Jobs get their scores from a formula in place of training, which would import TensorFlow for each."""
    monkeypatch.setattr(job, "PROGRAM", (str(Path(__file__).with_name("formula.py")),))
    return job.PROGRAM
