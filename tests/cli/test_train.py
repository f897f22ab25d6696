import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import pytest

from rlkit.agents import DQN
from rlkit.config.fields import hints
from rlkit.config.run_settings import RunSettings

CUE = "rlkit.envs.probes:Probe/Cue-v0"
QUICK = ["--hidden", "8", "--num-envs", "2", "--rollout-length", "4", "--summaries", "none", "--eager"]

MISTAKES = [
    ("trian", "Did you mean train"),
    ("train dqm CartPole-v1", "Did you mean dqn"),
    ("train a2c CartPole-v1", "Use a3c"),
    ("train CartPole-v1 ppo", "Name the agent first"),
    ("train ppo CartPole-v1 --n-steps 8", r"Did you mean --rollout-length\? See `rlkit train ppo --help`"),
    ("train dqn CartPole-v1 --n-steps 8", r"Did you mean --n-step\?"),
    ("train dqn CartPole-v1 --gae-lambda 0.9", "It is a setting of a3c and ppo. See"),
    ("train dqn CartPole-v1 --config sb3.toml", r"no setting 'learning_rate'. Did you mean lr\?"),
    ("train dqn grid.py:Grid-v0", "without .py"),
    ("resume taken --lr 0.1", "edit the run's config.toml"),
    ("eval runs", "such as runs/one"),
    ("train dqn", "required: ENV"),
    ("train dqn CartPol-v1", "Did you mean CartPole-v1"),
    ("train dqn CartPole-v1 --gama 0.9", "Did you mean --gamma"),
    ("train dqn CartPole-v1 --gamma 1.5", "gamma is '1.5', but must be at most 1"),
    ("train --gamma -1e-2 dqn CartPole-v1", "gamma is '-1e-2', but must be at least 0"),
    ("train dqn CartPole-v1 --steps lots", "such as 64, 50k or 1e6"),
    ("train dqn CartPole-v1 --loss hubert", "one of huber, squared"),
    ("train dqn CartPole-v1 --lr linear:1,0", "linear:START,END,STEPS"),
    ("train dqn CartPole-v1 --recipe unheard", "no recipe 'unheard'"),
    ("train dqn CartPole-v1 --obs-keys a", "leave obs_keys out"),
    ("train dqn CartPole-v1 --env-kwargs a=1", "Check env_kwargs"),
    ("train dqn CartPole-v1 --stop-at 1 --eval-every 0", "eval_every above 0"),
    ("train dqn CartPole-v1 --config absent.toml", "Cannot read the config absent.toml"),
    ("train dqn CartPole-v1 --config key.toml", "no setting 'gama'. Did you mean gamma"),
    ("train dqn CartPole-v1 --config layer.toml", "layer 'wide'.*Did you mean units.*valid arguments are"),
    ("train dqn CartPole-v1 --out taken", "taken already exists"),
    ("train dqn CartPole-v1 --out key.toml", "key.toml already exists"),
    ("train dqn CartPole-v1 --out key.toml/run", "Cannot make key.toml/run"),
    ("train dqn Pendulum-v1", "Use a3c or ddpg"),
    ("train ddpg CartPole-v1", "Use a3c or dqn"),
    ("train dqn ALE/Pong-v5", "pip install 'ale-py'"),
    ("train ddpg Hopper-v5", r"pip install 'gymnasium\[mujoco\]'"),
    ("eval taken", "taken"),
    ("eval taken --episode 3", "Did you mean --episodes"),
    ("list agent", "choose from"),
]
ANSWERS = [
    ("--help", "train +Train an agent"),
    ("list", "(?s)a3c: .*ddpg: .*dqn: "),
    ("list envs", "CartPole-v1"),
    ("train --help", "--num-envs"),
    ("train A3C --help", "--memory gru"),
    (
        "train ppo --help",
        r"(?s)main settings.*worker. \[8\].*rate. \[0.0003\].*clip range.*GAE.*\[128;\s+256\s+for\s+continuous",
    ),
    ("train dqn --help", "--epsilon"),
    ("train ddpg --help", "--noise-kind"),
]
WITHOUT_EXTRAS = """
import contextlib, io, json, sys
sys.modules["ale_py"] = sys.modules["mujoco"] = None
from rlkit.cli import main
for line in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
    print(json.dumps([code, out.getvalue(), err.getvalue(), "tensorflow" in sys.modules]))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each line's outcome in one fresh process, and what its folder then holds."""
    folder = tmp_path_factory.mktemp("cli")
    (folder / "key.toml").write_text("gama = 1")
    (folder / "layer.toml").write_text('layers = [{name = "wide", kind = "dense", unit = 3}]')
    (folder / "sb3.toml").write_text("learning_rate = 1")
    (folder / "grid.py").touch()
    (folder / "runs/one").mkdir(parents=True)
    (folder / "runs/one/run.json").touch()
    (folder / "taken").mkdir()
    (folder / "taken/notes").write_text("mine")
    lines = [line for line, _ in MISTAKES + ANSWERS]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS, *lines], cwd=folder, text=True)
    return dict(zip(lines, map(json.loads, printed.splitlines()))), sorted(path.name for path in folder.rglob("*"))


def test_mistakes_exit_with_2_and_one_line_before_tensorflow_is_imported(outcomes):
    for line, message in MISTAKES:
        code, out, err, imported = outcomes[0][line]
        assert (code, out, err.count("\n"), imported) == (2, "", 1, False), line
        assert re.search(message, err), err
    assert outcomes[1] == ["grid.py", "key.toml", "layer.toml", "notes", "one", "run.json", "runs", "sb3.toml", "taken"]


def test_help_and_lists_need_no_tensorflow(outcomes):
    for line, message in ANSWERS:
        code, out, err, imported = outcomes[0][line]
        assert (code, err, imported) == (0, "", False) and re.search(message, out), line


def test_help_leads_with_a_dozen_main_settings_and_groups_the_rest(outcomes):
    text = outcomes[0]["train dqn --help"][1].partition("\nmain settings:\n")[2]
    main, *rest = re.split(r"^(\S.*):$", text, flags=re.M)
    main, *groups = (re.findall(r"^  --([\w-]+)", part, re.M) for part in (main, *rest[1::2]))
    assert len(main) == 12 and main[0] == "steps" and {"lr", "gamma", "hidden"} < set(main)
    by_heading = dict(zip(rest[::2], groups, strict=True))
    assert "clip-norm" in by_heading["The optimizer"] and "checkpoint-every" in by_heading["Checkpoints"]
    assert all(0 < len(flags) <= 20 for flags in groups)
    shown = [flag.replace("-", "_") for flags in (main, *groups) for flag in flags]
    recorded_only = {"timeline", "her_optional", "obs_origin"}
    assert sorted(shown) == sorted({*hints(RunSettings), *hints(DQN.Settings)} - recorded_only)


def written(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def test_flags_win_over_the_config_and_that_over_the_recipe(cli, monkeypatch):
    recipe = {"envs": ["Probe/Cue-v0"], "gamma": 0.1, "entropy": 0.1, "seed": 1, "normalize_obs": True}
    monkeypatch.setattr("rlkit.config.recipes.recipes", lambda agent: {"cue": recipe})
    Path("c.toml").write_text("Entropy = 0.2\nseed = 2\nsteps = 0.016k\n")
    first = cli("train", "A3C", CUE, "--config", "c.toml", "--SEED=3", "--no_normalize_obs", "--out", "a", *QUICK)
    assert (first.code, first.out) == (0, "a\n") and "the recipe cue" in first.err
    expected = {"gamma": 0.1, "entropy": 0.2, "seed": 3, "steps": 16, "normalize_obs": False, "recipe": "cue"}
    assert written("a").items() >= expected.items()

    assert cli("train", "a3c", CUE, "--config", "a/config.toml", "--out", "b").code == 0
    assert written("b") == written("a")
    before = Path("a/last.safetensors").read_bytes()
    again = cli("train", "a3c", CUE, "--out", "a")
    assert again.code == 2 and "rlkit resume" in again.err and Path("a/last.safetensors").read_bytes() == before


OWN_MODULE = """
import gymnasium as gym
from rlkit.envs.probes import Constant

class Report(gym.Wrapper):
    def __init__(self, env, success):
        super().__init__(env)
        self.success = success

    def step(self, action):
        return *self.env.step(action)[:4], {"success": self.success}

gym.register("Own-v0", Constant)
"""


@pytest.mark.parametrize("by_flags", [True, False])
def test_an_environment_from_the_current_folder(by_flags, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    Path("own_envs.py").write_text(OWN_MODULE)
    Path("c.toml").write_text(
        'wrappers = ["own_envs:Report(success=True)", "ClipReward(0, 0.5)"]\n'
        'frame_stack = 3\ninfo_keys = ["success"]\n[env_kwargs]\nlength = 7\n'
    )
    flags = ["--wrappers", "own_envs:Report(success=True)", "ClipReward(0, 0.5)", "--frame-stack", 3]
    flags += ["--info-keys", "success", "--env-kwargs", "length=7"]
    try:
        words = flags if by_flags else ["--config", "c.toml"]
        assert cli("train", "a3c", "own_envs:Own-v0", "--steps", 16, "--out", "a", *words, *QUICK).code == 0
        assert json.loads(cli("eval", "a", "--json").out)["mean"] == 7
    finally:
        sys.modules.pop("own_envs", None)
        gym.registry.pop("Own-v0", None)
    lines = [json.loads(line) for line in Path("a/metrics.jsonl").read_text().splitlines()]
    assert lines[-1]["train/info/success"] == lines[-1]["eval/info/success"] == 1
    assert written("a")["frame_stack"] == 3


def test_stop_at_and_eval(cli):
    words = ["--steps", "1e18", "--eval-every", 8, "--stop-at", "-1e2", "--recipe", "none", "--out", "a", *QUICK]
    trained = cli("train", "a3c", "CartPole-v1", *words)
    assert trained.code == 0 and "meets stop_at" in trained.err
    assert json.loads(Path("a/metrics.jsonl").read_text().splitlines()[-1])["step"] == 8

    def returns(*flags):
        result = json.loads(cli("eval", "a", "--json", "--episodes", 12, *flags).out)
        assert list(result) == ["mean", "interval", "std", "returns", "info"] and len(result["returns"]) == 12
        assert result["mean"] == pytest.approx(sum(result["returns"]) / 12)
        return result["returns"]

    assert returns() == returns("--last") == returns("--env", "CartPole-v1") != returns("--stochastic")
    assert returns("--seed", 1) != returns()
    capped = cli("eval", "a", "--max-steps", 3)
    assert capped.out.startswith("Mean return 3 ± 0") and "cap of 3 steps" in capped.err
    for flags in (["--episodes", 0], ["--seed", -1], ["--env", "Acrobot-v1"], ["--env", "Nothing-v0"]):
        assert cli("eval", "a", *flags).code == 2


def test_a_log_holds_only_rlkits_own_plain_lines():
    pytest.importorskip("ale_py")
    words = "--recipe none --steps 32 --num-envs 1 --warmup 8 --update-every 8 --updates 1 --batch-size 2 --hidden 8"
    words += " --replay-size 1k --atari-size 20 --eval-every 0 --out a"
    bare = {name: value for name, value in os.environ.items() if not name.startswith(("TF_CPP", "TF_ENABLE"))}
    command = [sys.executable, "-m", "rlkit", "train", "dqn", "ALE/Pong-v5", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=bare)
    assert (done.returncode, done.stdout) == (0, "a\n"), done.stderr
    starts = [line.split()[0] for line in done.stderr.splitlines()]
    assert starts[:3] == ["Reading", "A", "Training"] and set(starts[3:]) == {"step"}, done.stderr
    assert "\x1b" not in done.stderr
