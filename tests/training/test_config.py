import tomllib
from importlib import resources
from pathlib import Path

import pytest

from rlkit.config import fields, registry
from rlkit.config.files import read_config
from rlkit.config.recipes import recipes
from rlkit.config.run_settings import RunSettings
from rlkit.errors import FileError, SettingError
from rlkit.training.folder import to_toml
from rlkit.training.resolving import resolve

TEXT = '# Größe\nsteps = "1M"\nNum-Envs = 2\n\n[env_kwargs]\nMap = "é"\n'
RECIPES = [
    (file.name.removesuffix(".toml"), name)
    for file in sorted(resources.files("rlkit.agents.recipes").iterdir(), key=str)
    if file.name.endswith(".toml")
    for name in tomllib.loads(file.read_text("utf-8"))
]


def read(data):
    Path("c.toml").write_bytes(data)
    return read_config(Path("c.toml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_editor_may_have_saved_it(encoding, end):
    assert read(TEXT.replace("\n", end).encode(encoding)) == {"steps": "1M", "num_envs": 2, "env_kwargs": {"Map": "é"}}


def test_counts_need_no_quotes():
    assert read(b"steps = 1.5M  # long\nwarm-up=2k\nlr = 1e-3") == {"steps": "1.5M", "warm_up": "2k", "lr": 1e-3}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"lr = 1\nmemory = gru\n", "line 2.*'memory = gru'.*text in straight quotes"),
        ("lr =\xa01".encode(), r"'lr =\\xa01'"),
        (b"[env_kwargs]\nsize = 1k\n", "line 2"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        (b"#" * (2**20 + 1), "1 MiB"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
    ],
    ids=["bare text", "no-break space", "count in a table", "cp1252", "too large", "too deep"],
)
def test_unreadable_files_are_explained(data, message):
    with pytest.raises(FileError, match=message):
        read(data)


@pytest.fixture
def _own_recipes(monkeypatch):
    tuned = {"envs": ["CartPole-v*"], "gamma": 0.5, "seed": 3, "hidden": [3], "tau": 0.25}
    monkeypatch.setattr("rlkit.config.recipes.recipes", lambda agent: {"my_pole": tuned})


@pytest.mark.usefixtures("_own_recipes")
def test_recipes_go_by_id_or_by_name():
    def chosen(env, **values):
        setup = resolve("DQN", env, values, {})
        return setup.run.recipe, setup.agent.gamma == 0.5

    assert chosen("CartPole-v1") == chosen("Acrobot-v1", recipe="My-Pole") == ("my_pole", True)
    assert chosen("Acrobot-v1") == chosen("CartPole-v1", recipe="none") == ("none", False)
    with pytest.raises(SettingError, match="Did you mean my_pole"):
        chosen("CartPole-v1", recipe="mypole")


@pytest.mark.usefixtures("_own_recipes")
def test_a_recipe_does_not_undo_a_users_setting():
    values = {"target_period": 7, "layers": [{"name": "a", "kind": "dense", "units": 2}]}
    agent = resolve("dqn", "CartPole-v1", values, {}).agent
    assert (agent.target_period, agent.tau, agent.hidden) == (7, None, None)


def test_a_tasks_recipe_goes_before_its_familys_and_builds_on_it():
    own, family = (resolve("sac", env, {}, {}) for env in ("HalfCheetah-v5", "Hopper-v5"))
    assert (own.run.recipe, family.run.recipe) == ("halfcheetah", "mujoco")
    assert own.agent.policy_delay == family.agent.policy_delay == 2
    assert (own.agent.pessimism, family.agent.pessimism) == (0, 1)


@pytest.mark.parametrize(("agent", "name"), RECIPES)
def test_every_recipe_is_valid(agent, name):
    values, cls = recipes(registry.find(agent))[name], registry.find(agent)
    envs = values.pop("envs")
    assert envs and name == fields.canonical(name) and list(values) == list(fields.canonical_keys(values))
    of_run = {key: values.pop(key) for key in fields.hints(RunSettings) if key in values}
    fields.build(RunSettings, of_run, name)
    fields.build(cls.Settings, values, name)


@pytest.mark.parametrize(
    ("agent", "env", "values"),
    [
        ("dqn", "FrozenLake-v1", {"env_kwargs": "is_slippery=false", "clip_norm": "none", "lr": "linear:1,0,7%"}),
        ("a3c", "CartPole-v1", {"memory": "gru", "layers": '{name = "a", kind = "dense", units = 2}'}),
        ("ddpg", "Pendulum-v1", {"weight_decay": "critic=0.1", "hidden": [], "wrappers": "ClipReward(-1, 1)"}),
    ],
)
def test_a_written_config_gives_the_same_settings(agent, env, values):
    first = resolve(agent, env, values, {})
    second = resolve(agent, env, read(to_toml(first.config()).encode()), {})
    assert (second.run, second.agent) == (first.run, first.agent)
