"""Runs that learn from a dataset, and the losses that keep them close to it."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN, PPO, SAC, TD3
from rlkit.errors import SettingError
from rlkit.parts import Sequences, Transitions, tf

CUE = "rlkit.envs.probes:Probe/Cue-v0"
LINE = spaces.Box(-1, 1, (1,))
QUIET = {"recipe": "none", "hidden": [8], "num_envs": 1, "summaries": ["scalars"], "eval_episodes": 2}


def write_cues(name="data.npz", continuous=False):
    """Episodes of one step, all of which follow the cue. Three cues in four are 1."""
    cues = np.array([1, 1, 1, -1] * 5, np.float32)[:, None]
    actions, ones = cues if continuous else (cues[:, 0] > 0).astype(int), np.ones(len(cues))
    np.savez(name, observations=cues, actions=actions, rewards=ones, terminals=ones, timeouts=0 * ones)


def with_biases(agent, **biases):
    """All weights are 0, but for the biases of these layers."""
    for path, variable in agent.variables.items():
        layer = path.removesuffix("/bias").replace("/", "_")
        variable.assign(np.broadcast_to(np.float32(biases.get(layer, 0)), variable.shape))
    return agent


def transitions(action, **fields):
    obs, zeros = {"vector": tf.zeros((3, 1))}, tf.zeros(3)
    batch = Transitions(obs, tf.constant(action), zeros, zeros, obs, None, None, tf.ones((3, 2, 2)), {})
    return batch._replace(**fields)


OFFLINE = {"extras": {"from_dataset": np.ones(3, "f"), "offline": np.ones(3, "f")}}
ONLINE = {"extras": {"from_dataset": np.array([0, 1, 1], "f"), "offline": np.zeros(3, "f")}}


def test_cql_is_the_logsumexp_of_the_legal_values_less_that_of_the_data_s_action():
    agent = with_biases(DQN(LINE, spaces.Discrete(3), dueling=False, hidden=[2]), q_online_head=np.log([1, 2, 5]))

    def terms(**fields):
        return agent.loss(transitions([[0], [1], [2]], **fields)).terms

    assert terms(**OFFLINE)["cql"].numpy() == pytest.approx(np.log([8, 4, 8 / 5]))
    mask = tf.constant([[True, True, False], [False, True, False], [True, True, True]])
    assert terms(**OFFLINE, mask=mask)["cql"].numpy() == pytest.approx(np.log([3, 1, 8 / 5]))
    given = terms(**ONLINE, scheduled={"cql_weight": 2.0})
    assert given["cql"].numpy() == pytest.approx(2 * np.log([1, 4, 8 / 5]))
    assert not terms(**ONLINE)["cql"].numpy().any() and list(terms()) == ["td"]


@pytest.mark.parametrize("cls", [TD3, SAC])
def test_the_cloning_term_is_that_of_td3_bc(cls):
    biases = {"actor_online_head": np.arctanh([0.5, 0]), "critic_online_0_head": -10, "critic_online_1_head": -10}
    agent = with_biases(cls(LINE, spaces.Box(-1, 1, (2,)), hidden=[2]), **biases)

    def terms(**fields):
        return agent.actor_loss(transitions([[0.5, 0], [-0.5, 0], [1, 1]], **fields)).terms

    distances = np.array([0, 0.5, 0.625])
    assert terms(**OFFLINE)["bc"].numpy() == pytest.approx(10 / 2.5 * distances, abs=1e-5)
    assert terms(**ONLINE, scheduled={"bc_weight": 1.0})["bc"].numpy() == pytest.approx(10 * distances, abs=1e-5)
    assert not terms(**ONLINE)["bc"].numpy().any() and "bc" not in terms()


def test_cloning_is_maximum_likelihood_and_fits_the_value_to_lambda_returns():
    agent = PPO(LINE, spaces.Discrete(2), hidden=[2], gae_lambda=1.0)
    with_biases(agent, policy_head=np.log([1, 3]), value_head=2)
    fields = {"obs": {"vector": tf.zeros((3, 1))}, "last_obs": {"vector": tf.zeros((1, 1))}}
    columns = {"action": [0, 1, 1], "reward": [1.0, 2, 3], "discount": [0.5, 0, 0.5], "reset": [False, True, False]}
    fields |= {name: tf.constant(column)[:, None] for name, column in columns.items()}
    terms = agent.plan.cloning.loss(Sequences._make(map(fields.get, Sequences._fields))).terms
    assert terms["policy"].numpy() == pytest.approx([math.log(4), math.log(4 / 3), math.log(4 / 3)])
    assert terms["value"].numpy() == pytest.approx([0, 0, 0.5 * (4 - 2) ** 2])


def test_an_offline_run_learns_without_a_step_and_with_the_data_s_statistics(cli, lines):
    write_cues()
    words = ["--hidden", 8, "--lr", 0.02, "--updates", 20, "--eval-every", 40, "--summaries", "scalars", "--workers", 2]
    done = cli(
        "train", "auto", CUE, "--dataset", "data.npz", "--steps", 0, "--offline-updates", 80, "--out", "run", *words
    )
    assert done.code == 0 and "20 transitions in 20 episodes" in done.err and "step 80/80" in done.err
    last = lines("run/metrics.jsonl")[-1]
    assert [last[key] for key in ("step", "updates", "env_steps", "eval/return")] == [80, 80, 0, 1]
    assert "loss/cql" in last and not lines("run/episodes.jsonl")
    statistics = rlkit.load_policy("run").model.statistics
    assert [statistics["vector/shift"][0], statistics["vector/scale"][0]] == pytest.approx([0.5, 0.75**-0.5])
    assert json.loads(cli("eval", "run", "--json").out)["mean"] == 1


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("td3", {"prioritized": True, "warmup": 4, "update_every": 8, "updates": 2, "batch_size": 4}),
        ("ppo", {"rollout_length": 8, "epochs": 1}),
    ],
)
def test_a_run_resumes_exactly_from_either_phase_and_only_with_its_dataset(agent, settings, lines):
    write_cues(continuous=True)
    offline = 4 if agent == "td3" else 20
    settings = settings | QUIET | {"env_kwargs": {"continuous": True}, "eager": True, "eval_every": offline // 2}
    settings |= {"dataset": "data.npz", "offline_updates": offline, "steps": 24}
    whole = rlkit.train(agent, CUE, out="whole", **settings)
    assert whole.agent.steps == 24 and whole.metrics[-1]["step"] == offline + 24

    parted = rlkit.train(agent, CUE, out="parted", callback=lambda line: "eval/return" in line, **settings)
    assert (parted.agent.steps, parted.agent.updates) == (0, offline // 2)
    Path("data.npz").rename("kept.npz")
    np.savez("data.npz", **dict(np.load("kept.npz")) | {"rewards": np.zeros(20)})
    with pytest.raises(SettingError, match="not the one that this run has learnt from"):
        rlkit.resume("parted")
    Path("kept.npz").replace("data.npz")
    assert rlkit.resume("parted", callback=lambda line: line["env_steps"] >= 16).agent.steps == 16
    resumed = rlkit.resume("parted").agent
    assert all(np.array_equal(x.numpy(), resumed.variables[path].numpy()) for path, x in whole.agent.variables.items())
    assert lines("parted/episodes.jsonl") == whole.episodes


def test_a_dict_of_arrays_is_passed_again_to_resume():
    cues = np.array([[1.0], [-1.0]] * 4)
    data = {"obs": cues, "actions": cues[:, 0] > 0, "dones": np.ones(8)}
    run = rlkit.train(
        "auto", CUE, dataset=data, steps=0, offline_updates=1, eager=True, eval_every=0, out="run", **QUIET
    )
    assert run.agent.trainer.normalizer.rewards.moments is None  # it has no rewards to take their scale from
    with pytest.raises(SettingError, match=r"Pass them again: .*dataset=\.\.\."):
        rlkit.resume("run", offline_updates=2)
    with pytest.raises(SettingError, match="was a dict of arrays"):
        rlkit.train("ppo", CUE, config="run/config.toml")
    assert rlkit.resume("run", offline_updates=2, dataset=data).agent.updates == 2


def test_the_atoms_hold_a_return_that_only_joined_episodes_reach():
    """Each episode is paid in one of its four steps, and a policy can be paid in all."""
    actions, place = np.eye(4, dtype=int).ravel(), np.tile(np.arange(4), 4)
    data = {"observations": place[:, None] / 4, "actions": actions, "rewards": actions, "terminals": place == 3}
    settings = {"steps": 0, "offline_updates": 1, "atoms": 11, "gamma": 0.9, "eval_every": 0, "eager": True}
    run = rlkit.train("dqn", CUE, dataset=data | {"timeouts": place < 0}, **QUIET, **settings)
    assert 5 / run.agent.normalizer.rewards.factor >= 1 + 0.9 + 0.9**2 + 0.9**3
