import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.agents import DQN
from rlkit.checkpoints import Checkpoints
from rlkit.errors import EnvError, FileError, SettingError
from rlkit.system.backend import keras


@pytest.fixture
def train(small):
    return lambda env="CartPole-v1", agent="dqn", **more: rlkit.train(agent, env, out="run", **small | more)


def saved():
    return sorted(path.name for path in Path("run/checkpoints").iterdir())


def contents():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_a_finished_run_exits_0_and_is_left_alone(train, cli):
    train()
    before = contents()
    outcome = cli("resume", "run")
    assert (outcome.code, outcome.out) == (0, "run\n")
    assert "is finished at step 400" in outcome.err
    refused = cli("resume", "run", "--steps", 300)
    assert refused.code == 2 and "already at 400" in refused.err
    assert cli("resume", "run", "--steps", "many").code == 2
    assert contents() == before
    assert cli("resume", "run", "--steps", 500).code == 0
    assert saved() == ["step-400", "step-500"]


def test_a_run_that_met_stop_at_is_finished_until_extended(train, capsys):
    assert train(stop_at=1, eval_every=100).agent.steps == 100
    assert rlkit.resume("run").agent.steps == 100
    assert 'It met stop_at. To train on, set stop_at = "none"' in capsys.readouterr().err
    assert rlkit.resume("run", steps=350).agent.steps == 200  # less than it was first given
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("stop_at = 1.0", 'stop_at = "none"'))
    assert rlkit.resume("run").agent.steps >= 350


def test_the_last_checkpoints_and_all_snapshots_are_kept(train):
    train(checkpoint_every=100, keep_checkpoints=2, snapshot_every=200)
    assert saved() == ["step-300", "step-400"]
    first, last = (rlkit.load_policy(f"run/snapshots/step-{step}.safetensors") for step in (200, 400))
    obs = np.ones(4, np.float32)
    assert np.array_equal(last.outputs(obs)["q"], rlkit.load_policy("run", last=True).outputs(obs)["q"])
    assert not np.array_equal(last.outputs(obs)["q"], first.outputs(obs)["q"])


def test_checkpoints_go_by_time_by_default(train):
    train(checkpoint_seconds=1e-6, keep_checkpoints=9)
    assert saved() == ["step-100", "step-200", "step-300", "step-400"]


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/*", "the record too"])
def test_a_run_whose_checkpoints_are_gone_is_refused_and_loses_nothing(lost, train):
    train(steps=100)
    shutil.rmtree("run/checkpoints")
    if lost == "checkpoints/*":
        Path("run/checkpoints").mkdir()
    elif lost == "the record too":
        description = json.loads(Path("run/run.json").read_text())
        del description["checkpointed"]
        Path("run/run.json").write_text(json.dumps(description))
        with pytest.raises(FileError, match=r"run\.json is damaged.*checkpointed"):
            rlkit.resume("run", steps=200)
        Path("run/run.json").write_text(json.dumps(description | {"format": 2}))  # which may lack it
    before = contents()
    with pytest.raises(FileError, match=r"are gone.*init_from='run'"):
        rlkit.resume("run", steps=200)
    assert contents() == before


def test_a_run_that_died_just_before_its_first_checkpoint_starts_over(train, lines, capsys, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoints, "save", lambda *arguments: sys.exit())
        train()
    assert Path("run/last.safetensors").exists()
    episodes = lines("run/episodes.jsonl")
    Path("run/config.toml").unlink()
    assert rlkit.resume("run").agent.steps == 400
    assert "at step 0, since it has no checkpoint" in capsys.readouterr().err
    assert lines("run/episodes.jsonl") == episodes


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(train, lines, capsys):
    train(checkpoint_every=200, progress=False)
    episodes, weights = lines("run/episodes.jsonl"), Path("run/checkpoints/step-400/weights.safetensors")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1])
    rlkit.resume("run")
    assert "is damaged (weights.safetensors is cut short or altered). Using step-200" in capsys.readouterr().err
    assert (weights.read_bytes(), lines("run/episodes.jsonl")) == (whole, episodes)


def test_a_run_learns_on_without_a_damaged_chunk_of_its_replay(train, monkeypatch, capsys):
    monkeypatch.setattr("rlkit.checkpoints.CHUNK_BYTES", 4000)
    updates = train("troubled:Pictures-v0", cnn="tiny", frame_stack=2, prioritized=True, n_step=3).agent.updates
    chunk = next(Path("run/checkpoints/step-400").glob("replay-0-*"))
    chunk.write_bytes(chunk.read_bytes()[:-1])
    lost, agent = int(chunk.stem.split("-")[2]), rlkit.resume("run", steps=600).agent
    assert "Going on without 1 of its" in capsys.readouterr().err
    assert 600 - lost - 2 <= len(agent.replay) <= 600 - lost and agent.updates == updates + 2


def test_an_unsaved_replay_refills_before_learning(train, capsys):
    updates = train(save_replay=False, warmup=200).agent.updates
    assert not list(Path("run").rglob("replay-*"))
    agent = rlkit.resume("run", steps=700).agent
    assert "refills" in capsys.readouterr().err
    assert (len(agent.replay), agent.updates) == (300, updates + 1)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("ALE/Pong-v5", {"warmup": 1000, "cnn": "tiny", "atari_size": 12}),
        ("rlkit.envs.probes:Probe/Counting-v0", {}),  # it counts its episodes, which no seed brings back
        ("CartPole-v1", {"rebuild_episodes": False}),
    ],
)
def test_episodes_that_cannot_be_rebuilt_start_anew_and_it_says_so(env, settings, train, events, capsys):
    train(env, steps=100, **settings)
    assert len(rlkit.resume("run", steps=200).agent.replay) == 200
    assert "cannot be rebuilt, so new ones begin" in capsys.readouterr().err
    assert [step for step, _ in events("run")["train/events"]] == [100]


class Dealt(gym.Env):
    """Its one legal move comes from outside, whatever the seed."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, legal):
        self.legal, self.info = legal, {"action_mask": np.arange(2) == legal}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, self.info

    def step(self, action):
        if action != self.legal:
            raise RuntimeError("illegal move")
        self.steps += 1
        return 0, 1.0, self.steps == 7, False, self.info


def test_a_repeated_move_that_raises_gives_new_episodes(train, lines, capsys):
    train(lambda: Dealt(0), steps=100, eval_every=100, eval_episodes=1)
    assert rlkit.resume("run", steps=200, env=lambda: Dealt(1), new_env=False).agent.steps == 200
    err = capsys.readouterr().err
    assert "under way cannot be rebuilt" in err
    assert lines("run/metrics.jsonl")[-1]["eval/return"] == 7


def test_an_edited_config_is_followed_or_refused(train):
    train()
    config = Path("run/config.toml")
    text = config.read_text()
    config.write_text(text.replace("replay_size = 1000", "replay_size = 50"))
    with pytest.raises(FileError, match=r"does not fit.*replay_size is 1000"):
        rlkit.resume("run", steps=500)
    config.write_text(text.replace("num_envs = 1", "num_envs = 2"))
    assert rlkit.resume("run", steps=500).agent.steps == 500


def test_objects_and_callables_must_be_passed_again(train, cli):
    mine = type("DQN", (DQN,), {})
    objects = {"env": lambda: gym.make("CartPole-v1"), "metrics": {"top": lambda batch, out: out["q"][:, 0]}}
    train(agent=mine, **objects)
    outcome = cli("resume", "run", "--steps", 500)
    assert outcome.code == 2 and "rlkit.resume('run', metrics=..., agent=..., env=...)" in outcome.err
    with pytest.raises(SettingError, match=r"\('run', agent=...\)"):
        rlkit.resume("run", steps=500, **objects)
    with pytest.raises(FileError, match="does not fit"):
        rlkit.resume("run", steps=500, agent=mine, **objects | {"env": "Acrobot-v1"})
    assert rlkit.resume("run", steps=500, agent=mine, **objects).agent.steps == 500


@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(field, train):
    with pytest.raises(EnvError, match=f"at step 500, the {field}.*finite"):
        train("troubled:Troubled-v0", env_kwargs={"fault": field, "at": 500}, steps=700, checkpoint_every=200)
    assert saved() == ["step-200", "step-400"]
    agent = rlkit.resume("run").agent
    assert agent.steps == 700
    assert all(np.isfinite(variable.numpy()).all() for variable in agent.variables.values())


def test_only_true_from_the_callback_stops_a_run(train):
    run = train(eval_every=100, eval_episodes=1, callback=lambda line: line["step"] >= 200 or 17)
    assert (run.agent.steps, saved()) == (200, ["step-200"])
    assert rlkit.resume("run").agent.steps == 400


@pytest.mark.parametrize(
    ("number", "raised"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit), (signal.SIGHUP, SystemExit)],
)
def test_a_signal_saves_and_is_then_passed_on(number, raised, train, capsys):
    handler = signal.getsignal(number)
    with pytest.raises(raised):
        train(histogram_every=100, callback=lambda line: os.kill(os.getpid(), number))
    assert capsys.readouterr().err.count("Stopped and saved at step 100") == 1
    assert (saved(), signal.getsignal(number)) == (["step-100"], handler)


def test_a_second_signal_stops_at_once(train):
    with pytest.raises(KeyboardInterrupt):
        train(histogram_every=100, callback=lambda line: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert not Path("run/checkpoints").exists()


def test_a_resume_makes_up_for_an_interrupted_last_evaluation(train, lines, capsys):
    def once():
        signals = [signal.SIGINT]
        env = gym.wrappers.TimeLimit(gym.make("rlkit.envs.probes:Probe/Constant-v0", length=50), 50)
        return gym.wrappers.TransformReward(env, lambda r: (signals and signal.raise_signal(signals.pop())) or r)

    env = "rlkit.envs.probes:Probe/Constant-v0"
    with pytest.raises(KeyboardInterrupt):
        train(env, eval_env=once, eval_every=400, eval_episodes=1)
    rlkit.resume("run", eval_env=env)
    assert lines("run/metrics.jsonl")[-1]["eval/return"] == 5
    assert saved() == ["step-400"]
    capsys.readouterr()
    rlkit.resume("run", eval_env=env)
    assert "is finished" in capsys.readouterr().err


@pytest.mark.parametrize("stopped_in", [1, 2])
def test_a_signal_in_an_evaluation_changes_no_evaluation(stopped_in, small):
    countdown = []

    class Stopping(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("CartPole-v1"))

        def step(self, action):
            if countdown and len(seen) == stopped_in - 1:
                signal.raise_signal(countdown.pop())
            return super().step(action)

    def flip(agent):
        seen.append(agent.steps)
        for variable in agent.variables.values():
            variable.assign(-variable)

    def evaluations(run):
        return [(line["step"], line["eval/return"]) for line in run.metrics if "eval/return" in line]

    seen, objects = [], {"eval_env": Stopping, "hooks": [rlkit.Every(100, flip)]}
    settings = small | {"steps": 300, "eval_every": 100, "eval_episodes": 3}
    whole = rlkit.train("dqn", "CartPole-v1", out="whole", **objects, **settings)
    seen.clear()
    countdown.append(signal.SIGTERM)
    with pytest.raises(SystemExit):
        rlkit.train("dqn", "CartPole-v1", out="broken", **objects, **settings)
    assert evaluations(rlkit.resume("broken", **objects)) == evaluations(whole) and seen == [100, 200, 300]


def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint_whole(train):
    train("troubled:Pictures-v0", warmup=10_000, replay_size=10_000, cnn="tiny", keep_checkpoints=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(FileError, match=r"Cannot write .*step-4000.*free space"):
            rlkit.resume("run", steps=4000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved() == ["step-400"]
    assert len(rlkit.resume("run").agent.replay) == 4000


def test_folders_that_cannot_be_resumed_say_why(cli):
    def refusal():
        outcome = cli("resume", "run")
        assert outcome.code == 2
        return outcome.err

    assert "does not exist" in refusal()
    Path("run").mkdir()
    assert "holds no run" in refusal()
    for text in ('{"format": 1, "ag', '{"format": 1}', "[]"):
        Path("run/run.json").write_text(text)
        assert "run.json is damaged" in refusal()
    Path("run/run.json").write_text(json.dumps({"format": 99}))
    assert "has run format 99" in refusal()


def test_an_optimizer_object_gives_lr_over_the_recipe_and_is_passed_again(train):
    optimizer = keras.optimizers.SGD(0.125)
    assert train(recipe="cartpole", optimizer=optimizer, steps=100).agent.settings.lr(0) == 0.125
    assert rlkit.resume("run", steps=200, optimizer=optimizer).agent.settings.lr(0) == 0.125
    with pytest.raises(SettingError, match="a name or a Keras optimizer"):
        rlkit.resume("run", steps=300, optimizer=3)
