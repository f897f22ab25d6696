import contextlib
import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

import rlkit
from rlkit.errors import EnvError, TrainingError

TROUBLED = "troubled:Troubled-v0"


def copies():
    """What the environments in other processes noted."""
    notes = [json.loads(path.read_text()) for path in Path("copies").glob("*.json")]
    return [note for note in notes if note["pid"] != os.getpid()]


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def train(small):
    def run(agent="dqn", env_kwargs=None, **more):
        settings = small | {"workers": 2, "warmup": 10**9, "steps": 10**9, "env_kwargs": env_kwargs or {}} | more
        return rlkit.train(agent, TROUBLED, out="run", **settings)

    return run


@pytest.mark.parametrize(("agent", "overlap"), [("dqn", True), ("ddpg", False)])
def test_workers_without_tensorflow_feed_one_learner_at_the_set_pace(agent, overlap, train):
    settings = {"warmup": 100, "update_every": 20, "updates": 3, "overlap": overlap, "eager": False, "xla": False}
    run = train(agent, {"continuous": agent == "ddpg"}, callback=lambda line: len(copies()) == 2, **settings)
    run = rlkit.resume("run", steps=run.agent.steps + 1000)
    owed = 3 * (run.agent.steps - 100) // 20 - run.agent.updates
    assert owed == (3 if overlap else 0)  # with overlap, the last rollout's updates wait for the next turn
    notes = copies()
    assert len({note["seed"] for note in notes}) == len(notes) >= 3
    assert not any(note["tensorflow"] or alive(note["pid"]) for note in notes)
    assert all(1 <= int(note["threads"]) <= max(os.cpu_count() // 2, 1) for note in notes)


def test_workers_act_with_what_the_learner_has_learnt(small, lines):
    settings = {"workers": 2, "steps": 2000, "update_every": 20, "updates": 4, "batch_size": 32, "hidden": [16]}
    settings |= {"lr": 0.01, "epsilon": 0.0, "n_step": 1, "normalize_obs": True, "eager": False, "xla": False}
    rlkit.train("dqn", "rlkit.envs.probes:Probe/Cue-v0", out="run", **small | settings)
    assert {episode["return"] for episode in lines("run/episodes.jsonl")[-200:]} == {1}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "raised RuntimeError: the gearbox jammed"),
        ("exit", "raised SystemExit"),
        ("vanish", "exited with code 3"),
        ("kill", "was ended by SIGKILL"),
        ("hang", "gave no answer within 2 seconds"),
    ],
)
def test_a_lost_worker_is_replaced_with_a_new_seed_and_an_event(fault, cause, train, events, lines, capsys):
    timeout = 2 if fault == "hang" else 300
    train(
        "dqn", {"fault": fault, "at": 150, "once": True}, worker_timeout=timeout, callback=lambda _: len(copies()) > 2
    )
    assert cause in capsys.readouterr().err
    assert any(cause.encode() in value.tensor.string_val[0] for _, value in events("run")["train/events"])
    assert lines("run/metrics.jsonl")[-1]["train/worker_restarts"] >= 1
    notes = copies()
    assert len({note["seed"] for note in notes}) == len(notes) >= 3
    assert not any(alive(note["pid"]) for note in notes)


def test_repeated_failure_stops_with_a_checkpoint_and_the_environments_traceback(train):
    with pytest.raises(TrainingError, match=r'(?s)failed 2 times in a row.*troubled\.py", line.*gearbox jammed'):
        train("dqn", {"fault": "raise", "at": 150}, max_restarts=1)
    (checkpoint,) = Path("run/checkpoints").iterdir()
    assert int(checkpoint.name.removeprefix("step-")) >= 200
    assert not any(alive(note["pid"]) for note in copies())


def test_a_nan_in_a_worker_stops_the_run_at_once(train):
    with pytest.raises(EnvError, match="the reward must be finite"):
        train("dqn", {"fault": "reward", "at": 150, "once": True})
    assert not any(alive(note["pid"]) for note in copies())


def test_ctrl_c_and_a_kill_leave_no_child_and_no_lock(python, wait_until, cli, lines):
    Path("config.toml").write_text("warmup = 1_000_000_000\nsteps = 1_000_000_000\nreplay_size = 1000\neval_every = 0")
    process = python("-m", "rlkit", "train", "dqn", TROUBLED, "--out=run", "--workers=2", "--config=config.toml")
    wait_until(lambda: len(copies()) == 2 or process.poll() is not None)
    refused = cli("resume", "run")
    assert refused.code == 2 and "Another process is training" in refused.err
    os.killpg(process.pid, signal.SIGINT)
    error = process.communicate()[1]
    assert process.returncode == 130 and "Stopped and saved" in error and "Traceback" not in error
    assert not any(alive(note["pid"]) for note in copies())
    (checkpoint,) = Path("run/checkpoints").iterdir()

    process = python("-m", "rlkit", "resume", "run")
    wait_until(lambda: len(copies()) == 4 or process.poll() is not None)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    wait_until(lambda: not any(alive(note["pid"]) for note in copies()))
    rlkit.resume("run", callback=lambda line: True)
    assert lines("run/metrics.jsonl")[-1]["step"] >= int(checkpoint.name.removeprefix("step-"))


def test_an_unguarded_script_that_ran_tensorflow_trains_on_an_id_of_its_own(small, python, lines):
    Path("script.py").write_text(f"""
import gymnasium as gym, rlkit, tensorflow as tf
from rlkit.envs.probes import Constant

print("ran", float(tf.reduce_sum(tf.ones((99, 99)) @ tf.ones((99, 99)))), file=open("ran", "a"))

class Mine(Constant):
    def judge(self, choice):
        return 7.0, True, False

gym.register("ByClass-v0", Mine)
gym.register("ByName-v0", "__main__:Mine")
for number, env in enumerate(["ByClass-v0", "ByName-v0", lambda: gym.make("ByName-v0")]):
    rlkit.train("dqn", env, workers=2, max_restarts=0, out=f"run{{number}}", **{small!r})
""")
    process = python("script.py")
    error = process.communicate()[1]
    assert process.returncode == 0 and "Overriding" not in error, error
    assert Path("ran").read_text().count("ran") == 1
    assert [lines(f"run{number}/episodes.jsonl")[-1]["return"] for number in range(3)] == [7, 7, 7]


def registered_torso():
    from rlkit.system.backend import keras

    @keras.saving.register_keras_serializable("test_workers")
    class Doubled(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    return keras.Sequential([keras.Input((1,)), Doubled(), keras.layers.Dense(8, "tanh", name="dense")])


def test_a3c_learns_in_two_workers_with_a_keras_torso(lines, events):
    settings = {"torso": registered_torso()}
    settings |= {"recipe": "none", "workers": 2, "max_restarts": 0, "num_envs": 8, "rollout_length": 2, "steps": 4800}
    settings |= {"lr": 0.01, "optimizer": "adam", "entropy": 0.0, "shared": True, "eval_every": 0, "summaries": ["all"]}
    run = rlkit.train("a3c", "rlkit.envs.probes:Probe/Cue-v0", out="run", **settings)
    dropped = lines("run/metrics.jsonl")[-1]["gradients/dropped"]  # such as the first of a worker that starts late
    assert run.agent.updates + dropped == 300 and dropped < 100
    assert np.mean([episode["return"] for episode in lines("run/episodes.jsonl")[-500:]]) > 0.8
    assert [run.policy.act(np.array([cue], np.float32)) for cue in (-1, 1)] == [0, 1]
    tags = events("run")
    assert "loss/policy" in tags and any(tag.startswith("gradients/policy/torso") for tag in tags)
