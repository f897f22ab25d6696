"""Files that an earlier rlkit wrote must still open."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

import rlkit

HOME = Path(__file__).parent / "format-1"
EXPECTED = json.loads((HOME / "expected.json").read_text())


def assert_acts_as_it_did(policy):
    q = policy.outputs(np.array(EXPECTED["observation"], np.float32))["q"]
    np.testing.assert_allclose(q, EXPECTED["q"], atol=1e-5)


def test_the_policy_file_loads():
    assert_acts_as_it_did(rlkit.load_policy(HOME / "policy.safetensors"))


def test_a_copy_of_the_run_opens_and_resumes():
    shutil.copytree(HOME / "run", "run")
    assert_acts_as_it_did(rlkit.load_policy("run"))
    agent = rlkit.resume("run").agent
    assert_acts_as_it_did(agent.policy)
    assert agent.replay.rows(agent.replay.live)["action"].ravel().tolist() == EXPECTED["replay_actions"]
    agent = rlkit.resume("run", steps=150).agent
    assert (agent.steps, agent.updates, agent.replay.total) == (150, EXPECTED["updates"] + 5, 150)


def test_the_samples_are_small_and_name_no_folder():
    data = b"".join(path.read_bytes() for path in HOME.rglob("*") if path.is_file())
    assert len(data) < 60_000
    assert not re.search(rb"""["' ]/\w+/\w""", data)
