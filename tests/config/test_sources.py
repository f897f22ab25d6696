"""The merge of settings, and the pairs of settings that replace each other."""

from pathlib import Path

import pytest

from rlkit.config.files import read_config
from rlkit.config.groups import groups_of, pick
from rlkit.config.sources import Source, merge
from rlkit.errors import SettingError
from rlkit.learner.settings import OptimizerSettings
from rlkit.migrations.config import migrate
from rlkit.training.folder import to_toml
from rlkit.training.resolving import resolve, resolve_stored, setting_names

# The agent, a setting, a conflicting value of the one that it replaces, and a value of that one which agrees.
PAIRS = [
    ("dqn", ("tau", 0.1), ("target_period", 7), 500),
    ("ddpg", ("target_period", 7), ("tau", 0.1), 0.005),
    ("ddpg", ("twin", True), ("num_critics", 3), 2),
    ("td3", ("twin", False), ("num_critics", 3), 1),
    ("dqn", ("n_step_schedule", "linear:10,4,100"), ("n_step", 5), 4),
    ("dqn", ("gamma_schedule", "linear:0.5,0.75,100"), ("gamma", 0.9), 0.75),
    ("sac", ("target_entropy", -3.0), ("entropy_per_dimension", -0.5), -1.0),
    ("ppo", ("checkpoint_every", 100), ("checkpoint_seconds", 5), 60),
]
each_pair = pytest.mark.parametrize(("agent", "one", "other", "agreeing"), PAIRS)


def resolved(agent, *values):
    """Returns the config of a run with these sources, after checking that it reads back from its file."""
    env = "CartPole-v1" if agent == "dqn" else "Pendulum-v1"
    setup = resolve(agent, env, [Source(f"file {number}", each) for number, each in enumerate(values)], {})
    config, file = setup.config(), Path("config.toml")
    file.write_text(to_toml(config))
    stored = migrate(read_config(file), setting_names(agent))
    assert resolve_stored(agent, setup.agent_class, env, stored, {}).config() == config
    assert resolve(agent, env, stored, {}).config() == config
    return config


@each_pair
def test_one_source_cannot_give_conflicting_values(agent, one, other, agreeing):
    for values in ([one, other], [other, one]):
        with pytest.raises(SettingError, match=f"{one[0]} takes the place of {other[0]}"):
            resolved(agent, dict(values))


@each_pair
def test_one_source_can_give_values_that_agree(agent, one, other, agreeing):
    config = resolved(agent, dict([one, (other[0], agreeing)]))
    assert config[other[0]] == agreeing
    assert config[one[0]] == resolved(agent, dict([one]))[one[0]] != "none"


@each_pair
def test_the_later_source_wins(agent, one, other, agreeing):
    assert resolved(agent, dict([other]), dict([one])) == resolved(agent, dict([one]))
    config = resolved(agent, dict([one]), dict([other]))
    assert (config[one[0]], config[other[0]]) == ("none", other[1])


def test_a_setting_wins_over_the_default_that_would_replace_it():
    config = resolved("td3", {"num_critics": 3})
    assert (config["twin"], config["num_critics"]) == ("none", 3)


def test_tuned_values_give_way_to_a_torso_and_the_users_own_stay():
    tuned, user = Source.tuned("recipe", {"hidden": [8], "blocks": 2, "lr": 0.1}), Source("flags", {"blocks": 1})
    merged = merge([tuned, user], objects=["torso"])
    assert merged.values == {"lr": 0.1, "blocks": 1}
    assert merged.origins == {"lr": tuned, "blocks": user}


def test_a_part_gets_only_its_group_and_each_setting_is_in_one_group():
    settings = resolve("dqn", "CartPole-v1", {"clip_norm": 3}, {}).agent
    group = pick(OptimizerSettings, settings)
    assert group.clip_norm == 3 and not hasattr(group, "gamma")
    names = [field.name for fields in groups_of(type(settings)).values() for field in fields]
    assert sorted(names) == sorted(setting_names("dqn"))
