import os
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rlkit
from rlkit.agents import DQN
from rlkit.envs.probes import Constant


class Brightening(Constant):
    """Grey level 40 times the step, in frames with odd sides. Only action 1 is legal."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=3)
        self.render_mode = render_mode

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [0, 1]}

    def step(self, action):
        assert action == 1
        return *super().step(action)[:4], {"action_mask": [0, 1]}

    def render(self):
        return np.full((33, 47, 3), 40 * self.time, np.uint8)


@pytest.fixture(autouse=True)
def _policy(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "DISPLAY" not in k})
    monkeypatch.setitem(gym.registry, "Bright-v0", gym.envs.registration.EnvSpec("Bright-v0", Brightening))
    policy = DQN(Constant().observation_space, Constant().action_space, hidden=[]).policy
    policy.weights["q/online/head/bias"][1] = 99
    policy.save("policy.safetensors")


def test_an_mp4_has_every_frame(cli):
    outcome = cli("play", "policy.safetensors", "--env", "Bright-v0", "--video", "a.mp4", "--episodes", 2)
    assert outcome.out == "Return 3.00 in 3 steps\n" * 2 + "a.mp4\n"
    with av.open("a.mp4") as file:
        assert file.streams.video[0].average_rate == 10
        levels = [frame.to_ndarray(format="rgb24").mean() for frame in file.decode(video=0)]
    assert levels == pytest.approx([0, 40, 80, 120] * 2, abs=4)


@pytest.mark.parametrize(("fps", "levels", "milliseconds"), [(10, [0, 40, 80], 100), (100, [0, 80], 20)])
def test_a_gif_keeps_the_speed(cli, fps, levels, milliseconds):
    outcome = cli("play", "policy.safetensors", "--env=Bright-v0", "--video=a.gif", "--max-steps=2", "--fps", fps)
    assert "cut it" in outcome.out
    with Image.open("a.gif") as gif:
        assert [np.mean(frame.convert("L")) for frame in ImageSequence.Iterator(gif)] == levels
        assert gif.info["duration"] == milliseconds


def test_with_a_display_it_plays_in_a_window(cli):
    os.environ["DISPLAY"] = ":99"
    assert cli("play", "policy.safetensors", "--env", "Bright-v0").out == "Return 3.00 in 3 steps\n"


def test_atari_is_filmed_in_full_size_and_colour(cli):
    run = rlkit.train("dqn", "ALE/Pong-v5", steps=16, eval_every=0, num_envs=1, replay_size=16, summaries="none")
    assert cli("play", run.path, "--video", "a.gif", "--max-steps", 20).code == 0
    with Image.open("a.gif") as gif:
        assert gif.size == (160, 210) and gif.n_frames > 5 and np.ptp(np.mean(gif.convert("RGB"), (0, 1))) > 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "Bright-v0"], "no display"),
        (["--env", "Bright-v0", "--video", "a.avi"], ".mp4 or .gif"),
        (["--env", "Bright-v0", "--video", "a.gif", "--fps", "0"], "at least 0.1"),
        (["--env", "rlkit.envs.probes:Probe/Constant-v0", "--video", "a.gif"], "cannot be shown"),
        (["--video", "a.gif"], "--env ID"),
        (["--env", "Pendulum-v1", "--video", "a.gif"], "spaces that it was trained on"),
    ],
)
def test_mistakes(cli, words, message):
    outcome = cli("play", "policy.safetensors", *words)
    assert outcome.code == 2 and message in outcome.err and len(list(Path().iterdir())) == 1
