"""Agents that replay sequences or relabel goals, from end to end."""

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.envs.probes import Counting
from rlkit.envs.source import EnvSource
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import SettingError

MEMORY = {"memory": "gru", "memory_size": 8, "sequence_length": 2, "burn_in": 1}
ADAM = {"optimizer": "adam", "optimizer_args": {}, "lr": 0.01}


@pytest.mark.parametrize("images", [False, True])
def test_replay_gives_the_values_that_acting_gave(lab, images):
    """Under unchanged weights, with episode ends, burn-in and n-step returns."""
    env, acted, replayed = Counting(), {}, []
    space = spaces.Box(0, 255, (1, 5, 5), np.uint8) if images else env.observation_space

    def shown(obs):
        return np.resize(obs, space.shape).astype(space.dtype)

    def note(batch, outputs):
        for name in ("obs", "next_obs"):
            obs = getattr(batch, name)
            seen = np.reshape(obs["image"] * 255 if images else obs["vector"], (16, -1))[:, :2].round()
            replayed.extend(zip(map(tuple, seen.tolist()), agent.q(obs)["q"].numpy()))
        return 0.0

    settings = MEMORY | {"sequence_length": 4, "burn_in": 2, "n_step": 2, "batch_size": 16, "hidden": [4]}
    pace = {"lr": 0, "warmup": 20, "update_every": 10, "updates": 2, "eager": True}
    agent = rlkit.agents.DQN(space, env.action_space, normalize_obs=False, metrics={"note": note}, **settings | pace)
    policy = agent.policy
    for _ in range(12):
        policy.reset()
        obs, done = env.reset()[0], False
        while not done:
            acted[tuple(obs.tolist())] = policy.outputs(shown(obs))["q"]
            action = policy.act(shown(obs))
            after, reward, *flags, _ = env.step(action)
            agent.observe(shown(obs), action, reward, shown(after), *flags)
            obs, done = after, any(flags)
        acted[tuple(obs.tolist())] = policy.outputs(shown(obs))["q"]
    agent.update()
    assert len({key for key, _ in replayed}) > 25
    np.testing.assert_allclose([q for _, q in replayed], [acted[key] for key, _ in replayed], atol=1e-5)


@pytest.mark.parametrize("name", ["dqn", "td3"])
def test_memory_recalls_a_cue_and_resumes_exactly(lab, name):
    settings = MEMORY | ADAM | {"hidden": [8], "warmup": 100, "update_every": 8, "updates": 4, "gamma": 0.9}
    settings |= {"burn_in": 0, "sequence_length": 3, "batch_size": 48, "prioritized": name == "dqn", "priority_beta": 1}
    run = lab.train(name, "Cue", {"wait": 2}, steps=1600, out="whole", **settings)
    assert rlkit.evaluate(run.policy, episodes=20).mean > 0.9
    if name == "dqn":
        lab.train(name, "Cue", {"wait": 2}, steps=800, out="half", **settings)
        assert lab.flat(rlkit.resume("half", steps=1600).agent).tobytes() == lab.flat(run.agent).tobytes()


def test_auto_turns_hindsight_on_which_flips_bits_and_resumes_exactly(lab):
    settings = {"env_kwargs": {"bits": 5}, "progress": False, "eval_every": 0, "hidden": [64], "warmup": 200}
    settings |= {"lr": 0.005, "epsilon": 0.2, "summaries": "none", "target_period": 128, "batch_size": 64}
    run = rlkit.train("auto", "Probe/BitFlip-v0", steps=3072, **settings)
    assert run.agent.settings.her
    assert rlkit.evaluate(run.policy, episodes=50).mean > -2  # the best is -1.6, and random play gets -4.4
    rlkit.train("auto", "Probe/BitFlip-v0", steps=1024, out="part", **settings)
    assert lab.flat(rlkit.resume("part", steps=3072).agent).tobytes() == lab.flat(run.agent).tobytes()


def test_hindsight_and_memory_train_together(lab):
    batches = []
    settings = MEMORY | {"her": True, "her_fraction": 1, "warmup": 40, "update_every": 8, "eager": True}
    settings |= {"metrics": {"look": lambda batch, _: batches.append(batch) or 0.0}}
    settings |= {"env_kwargs": {"bits": 4}, "recipe": "none", "progress": False, "eval_every": 0, "summaries": "none"}
    agent = rlkit.train("dqn", "Probe/BitFlip-v0", steps=80, **lab.settings("dqn", settings)).agent
    assert agent.updates == 5 and np.isfinite(lab.flat(agent)).all() and lab.flat(agent, "q/online/**/bias").any()
    for batch in batches:
        achieved, desired, _ = np.split(batch.next_obs["vector"], 3, 1)
        reached = (achieved == desired).all(1)
        assert reached[batch.valid].any() and np.array_equal(batch.reward, reached - 1.0)
        assert np.array_equal(batch.discount, 0.5 * ~reached) and np.array_equal(batch.valid, batch.weight > 0)


def test_a_gru_among_the_layers_needs_memory_and_is_not_doubled(lab):
    layers = [{"kind": "gru", "name": "own", "units": 3}]
    with pytest.raises(SettingError, match="Set memory to gru"):
        lab.make("dqn", layers=layers)
    assert lab.make("sac", layers=layers, memory="gru").policy.model.spec.network.state_size == 3


@pytest.mark.parametrize("name", ["Probe/Counting-v0", "ALE/Breakout-v5"])
def test_observations_can_hold_the_previous_action_and_reward(name):
    def first(rows):
        return {key: array[0] for key, array in rows.items()} if isinstance(rows, dict) else rows[0]

    source = EnvSource(name, Wrapping(previous_action_reward=True, max_episode_steps=40))
    batch, ends = source.make_batch(1, 0), 0
    assert batch.observation_space == source.make_env().observation_space
    one_hot = np.eye(batch.action_space.n)
    assert not first(batch.reset().observations)["previous_action"].any()
    for action in [0, 1, 1] * 15:
        step = batch.step([action])
        seen = first(step.ends.final_observations if step.ends else step.observations)
        assert seen["previous_action"].tolist() == one_hot[action].tolist()
        assert seen["previous_reward"] == step.rewards[0] and batch.observation_space.contains(seen)
        if step.ends:
            ends += 1
            restarted = first(step.observations)
            assert not restarted["previous_action"].any() and restarted["previous_reward"] == 0
    assert ends
