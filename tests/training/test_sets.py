"""Observations that are sets, actions that pick from them, and entries that only a critic reads."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, Sequence
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.agents import DQN, PPO
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.export.runtimes import open_onnx
from rlkit.spaces.observations import Encoder
from rlkit.spaces.sets import compiled_rows
from rlkit.training.resolving import resolve

ATTENTION = [
    {"name": "rows", "kind": "dense", "units": 8, "inputs": ["set", "vector"], "activation": "tanh"},
    {"name": "look", "kind": "attention", "heads": 2},
    {"name": "norm", "kind": "layer_norm"},
]
TABLE = Dict(jobs=Box(-1, 1, (6, 2)), clock=Box(0, 1, (1,)))
PICKS = {"sets": ["jobs"], "pick_from": "jobs"}
MIXED = Dict(
    jobs=Sequence(Dict(size=Box(0, 1, (2,)), kind=Discrete(3, start=1))),
    cars=Sequence(Box(0, 1, (1,)), stack=True),
    clock=Box(0, 1, (1,)),
)


class Largest(gym.Env):
    """Pays 1 for the index of the largest of up to `most` numbers. The last action waits, which ends the episode."""

    metadata = {"simulator": True}  # noqa: RUF012

    def __init__(self, most=5, continuous=False):
        self.observation_space = Dict(items=Sequence(Box(0, 1, (1,)), stack=True), hint=Box(0, 1, (1,)))
        self.action_space, self.most = Box(-1, 1) if continuous else Discrete(most + 1), most

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self.deal(), {}

    def step(self, action):
        self.left -= 1
        if isinstance(self.action_space, Box):
            return self.deal(), -abs(action[0]), not self.left, False, {}
        assert action < len(self.items) or action == self.most
        reward = float(len(self.items) > 0 and action == self.items.argmax())
        return self.deal(), reward, action == self.most, not self.left, {}

    def deal(self):
        self.items = self.np_random.random((self.np_random.integers(self.most + 1), 1), np.float32)
        return {"items": self.items, "hint": self.np_random.random(1, np.float32)}


def randomised(agent):
    policy, rng = agent.policy, np.random.default_rng(0)
    for weight in policy.weights.values():
        weight[...] = rng.normal(0, len(weight) ** -0.5, weight.shape)
    for array in policy.model.statistics.values():
        array[:-1] += rng.uniform(0, 0.3, len(array) - 1)
    return policy


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """A policy with attention that picks a job or waits, and its outputs for a table in TensorFlow and in ONNX."""
    policy = randomised(PPO(TABLE, Discrete(7), layers=ATTENTION, **PICKS))
    file = rlkit.export_policy(policy, tmp_path_factory.mktemp("sets") / "policy.onnx", max_rows=9)
    wide = rlkit.Policy(policy.model.with_actions(10).spec)
    wide.model.parameters[:], wide.model.statistics = policy.model.parameters, policy.model.statistics
    return policy, [rlkit.to_keras(wide), open_onnx(file)]


@settings(max_examples=15)
@given(st.integers(0, 6), st.permutations(range(9)), st.integers(0, 99))
def test_shuffling_and_padding_change_no_value_and_move_the_choice(forms, count, order, seed):
    (policy, others), rows = forms, np.random.default_rng(seed).uniform(-1, 1, (count, 2)).astype(np.float32)
    table, shuffled, clock = np.zeros((6, 2), np.float32), np.zeros((9, 2), np.float32), np.float32([0.5])
    table[:count] = shuffled[order[:count]] = rows
    plain = policy.outputs({"jobs": table, "clock": clock})
    expected = np.zeros(10)
    expected[[*order[:count], 9]] = plain["probs"][[*range(count), 6]]
    found = [policy.outputs({"jobs": shuffled, "clock": clock})]
    for run in others:
        outputs = run({"observation_jobs": shuffled[None], "observation_clock": clock[None]})
        found.append({name: np.asarray(x)[0] for name, x in outputs.items()})
    for outputs in found:
        np.testing.assert_allclose(outputs["probs"], expected, atol=1e-5)
        assert outputs["value"] == pytest.approx(plain["value"], abs=1e-4)
    assert policy.act({"jobs": shuffled, "clock": clock}) == expected.argmax() == found[-1]["action"]


@pytest.mark.parametrize("suffix", ["c", "tflite"])
def test_exports_check_themselves_on_sets(forms, suffix):
    mixed = randomised(DQN(MIXED, Discrete(5), hidden=[4], atoms=3, pick_from="jobs", extra_actions=2))
    for number, policy in enumerate([mixed, forms[0]] if suffix == "c" else [mixed]):
        assert rlkit.export_policy(policy, f"policy{number}.{suffix}", mask=True, max_rows=4).exists()
    assert suffix != "c" or "a set, as 4 rows of 4 numbers: 1 of 'kind', 2 of 'size'" in open("policy0.h").read()  # noqa: SIM115


def test_rows_of_dicts_are_encoded_alike_whether_stacked_or_not():
    rows = ({"size": [0.5, 0.25], "kind": 3}, {"size": [0, 0], "kind": 1})
    stacked = {"size": np.float32([[0.5, 0.25], [0, 0]]), "kind": np.int64([3, 1])}
    batch = [{"jobs": jobs, "cars": np.zeros((0, 1)), "clock": [0]} for jobs in (rows, stacked, ())]
    inputs = Encoder(describe(MIXED))(batch)
    assert inputs["set2"].tolist() == [[[0, 0, 1, 0.5, 0.25, 1], [1, 0, 0, 0, 0, 1]]] * 2 + [[[0] * 6] * 2]
    assert not inputs["set"].any()
    assert sorted({compiled_rows(rows) for rows in range(1, 65)}) == [8, 12, 16, 24, 32, 48, 64]


def test_ppo_learns_to_pick_and_acts_on_larger_sets():
    quick = {"num_envs": 16, "rollout_length": 16, "epochs": 4, "lr": 3e-3, "eval_every": 0, "summaries": ["none"]}
    run = rlkit.train("ppo", Largest, steps=5000, pick_from="items", extra_actions=1, hidden=[8], gamma=0, **quick)
    items = np.float32(np.r_[np.linspace(0, 0.5, 30), 0.95, 0.1])[:, None]
    assert run.policy.act({"items": items, "hint": [0.5]}) == 30
    assert run.policy.act({"items": items[:0], "hint": [0.5]}) == 5
    larger = rlkit.compare({"learnt": run, "random": "random"}, functools.partial(Largest, 12), episodes=50)
    assert larger["learnt"].mean > 2 > larger["random"].mean


@pytest.mark.parametrize("more", [{}, {"memory": "gru", "memory_size": 3, "sequence_length": 2, "burn_in": 1}])
def test_replay_of_sets_that_grow_resumes_exactly(small, more):
    given = small | {"pick_from": "items", "extra_actions": 1, "lr": 0.01, "epsilon": 0.5, "steps": 300} | more
    env = functools.partial(Largest, 20)
    whole = rlkit.train("dqn", env, out="whole", **given)
    rlkit.train("dqn", env, out="parts", **given | {"steps": 200})
    parts = rlkit.resume("parts", env=env, steps=300)
    assert whole.agent.updates and np.array_equal(whole.policy.model.parameters, parts.policy.model.parameters)


def test_workers_deliver_sets_of_different_sizes(small):
    given = small | {"pick_from": "jobs", "workers": 2, "steps": 200}
    run = rlkit.train("dqn", "Applied/SchedulingSequence-v0", **given)
    assert run.agent.updates and run.metrics[-1]["train/worker_restarts"] == 0


def test_sets_are_recorded_and_learnt_from(small):
    given = small | {"pick_from": "items", "extra_actions": 1}
    rlkit.record(rlkit.train("dqn", Largest, **given), "data.npz", env=Largest, episodes=40, noise=0.5)
    assert np.load("data.npz")["observations/items"].shape[1:] == (5, 2)
    assert rlkit.train("dqn", Largest, dataset="data.npz", offline_updates=2, **given).agent.updates > 2


def test_rows_may_be_the_legal_actions_in_order():
    space, rows = Dict(jobs=Sequence(Box(0, 1, (1,)), stack=True)), {"jobs": np.float32([[0.2], [0.9]])}
    by_index, by_legal = (
        randomised(DQN(space, Discrete(5), pick_from="jobs", pick_by=by)) for by in ("index", "legal")
    )
    assert by_legal.act(rows, [0, 0, 1, 0, 1]) == [2, 4][by_index.act(rows)]
    with pytest.raises(SpaceError, match="set pick_by to legal"):
        by_index.act(rows, [0, 0, 1, 0, 1])


class WithSpace(Largest):
    def __init__(self, space):
        super().__init__()
        self.observation_space = space


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (TABLE, {"pick_from": "jobs"}, "which is no set .* Name a padded table in sets too"),
        (TABLE, {"sets": ["clock"]}, "which is no table"),
        (TABLE, {"sets": ["job"]}, "Did you mean"),
        (TABLE, {"extra_actions": 1}, "Give pick_from too"),
        (Box(0, 1, (9, 2)), {"sets": ["observation"], "pick_from": "observation"}, "Make the Discrete space larger"),
        (Box(0, 1, (2000, 2)), {"sets": ["observation"]}, "a set may have 1,024"),
        (Dict(x=Box(0, 1), net=Graph(Box(0, 1), None)), {}, "entry net is a Graph, which cannot be encoded"),
        (TABLE, {"critic_keys": ["jobs", "clock"]}, "leaves the policy nothing"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(space, given, message):
    with pytest.raises((SpaceError, SettingError), match=message):
        resolve("ppo", functools.partial(WithSpace, space), given, {})


def test_a_set_beyond_the_limit_stops_training(small):
    with pytest.raises(EnvError, match="Show only the 1,024"):
        rlkit.train("ddpg", functools.partial(Largest, 100_000, continuous=True), **small)


def test_check_suggests_the_flags():
    assert "--sets observation --pick-from observation" in rlkit.check("Applied/Scheduling-v0").facts["Sets"]
    report = rlkit.check("Applied/SchedulingSequence-v0", pick_from="jobs")
    assert not report.findings and "Sets" not in report.facts


def test_a_count_of_rows_tells_the_time_and_a_flag_of_presence_is_no_constant():
    assert not rlkit.check("Applied/Tour-v0", pick_from="cities").findings
    assert not rlkit.check("Applied/Scheduling-v0", sets=["observation"], pick_from="observation").findings


class HiddenNoise(gym.Env):
    """The reward is a noise that the entry `noise` shows, less a little for a large action."""

    observation_space, action_space = Dict(seen=Box(0, 1), noise=Box(-1, 1)), Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {
            key: self.np_random.uniform(x.low, x.high).astype("f") for key, x in self.observation_space.items()
        }
        return self.shown, {}

    def step(self, action):
        return self.shown, self.shown["noise"][0] - 0.01 * abs(action[0]), True, False, {}


def test_a_value_function_reads_its_own_entries_and_the_policy_acts_without_them():
    quick = {"hidden": [8], "num_envs": 16, "rollout_length": 8, "lr": 0.01, "eval_every": 0, "summaries": ["none"]}
    run = rlkit.train("ppo", HiddenNoise, steps=1500, critic_keys=["noise"], histogram_every=500, **quick)
    assert run.metrics[-1]["train/explained_variance"] > 0.9
    assert rlkit.load_policy(run).act({"seen": [0.5]}).shape == (1,)
    assert len(rlkit.evaluate(run, HiddenNoise).returns) == 10


def test_q_critics_read_their_own_entries_beside_a_set(small):
    env = functools.partial(Largest, continuous=True)
    run = rlkit.train("sac", env, critic_keys=["hint"], **small)
    actor, critic = (run.agent.networks[scope].network for scope in ("actor/online", "critic/online/0"))
    assert critic.input_shapes["torso/dense1"][0] == actor.input_shapes["torso/dense1"][0] + 2 and run.agent.updates
    assert run.policy.act({"items": np.ones((40, 1))}).shape == (1,)
