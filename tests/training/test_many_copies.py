import pytest

from rlkit.training.resolving import resolve


def chosen(agent, env="CartPole-v1", **given):
    """Returns the settings that the number of copies has decided."""
    setup = resolve(agent, env, {"recipe": "none", "steps": "10M"} | given, {})
    return {key: setup.config()[key] for key, x in setup.origins.items() if x.name == "number of copies"}


@pytest.mark.parametrize("agent", ["dqn", "ppo", "a3c", "auto"])
def test_a_few_copies_change_nothing(agent):
    assert chosen(agent, num_envs=32) == {}


def test_ppo_gets_short_rollouts_and_large_minibatches():
    assert chosen("ppo", num_envs=1024) == {"rollout_length": 16, "batch_size": 2048, "overlap": True}
    assert "overlap" not in chosen("ppo", num_envs=1024, overlap=False)
    assert chosen("ppo", num_envs=32, workers=2) == {"rollout_length": 64, "batch_size": 128}


def test_replay_gets_a_longer_warmup_and_keeps_its_updates_between_two_copies_to_the_target():
    expected = {"warmup": 16384, "update_every": 1024, "batch_size": 512, "target_period": 16000}
    assert chosen("dqn", num_envs=1024) == expected
    assert "target_period" not in chosen("dqn", num_envs=1024, tau=0.01)
    assert chosen("sac", "Pendulum-v1", num_envs=1024).keys() == {"warmup", "update_every", "batch_size"}


def test_a_small_budget_keeps_its_updates():
    assert chosen("dqn", num_envs=1024, steps="100k") == {"warmup": 10_000}


def test_what_the_user_or_a_recipe_gave_stands():
    assert chosen("dqn", num_envs=1024, updates=4, warmup=5) == {}
    assert "update_every" not in chosen("dqn", num_envs=1024, recipe="auto")
