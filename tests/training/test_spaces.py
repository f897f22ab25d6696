"""Real agents on environments of every kind."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.agent.fitting import fit_settings
from rlkit.config import registry
from rlkit.envs.batch import Ends, EnvBatch, Step
from rlkit.envs.infos import ListInfos
from rlkit.envs.probes import Counting
from rlkit.envs.source import EnvSource
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.experience import ram
from rlkit.experience.collector import Collector
from rlkit.training.resolving import resolve

TINY = {"hidden": [8], "embedding_size": 4, "cnn": "tiny"}
OFF_POLICY = {"warmup": 8, "update_every": 8, "updates": 2, "batch_size": 4, "replay_size": 64, "n_step": 1}
QUICK = {"dqn": TINY | OFF_POLICY, "ddpg": TINY | OFF_POLICY, "a3c": TINY | {"rollout_length": 4}}
QUICK |= {"sac": QUICK["ddpg"], "ppo": QUICK["a3c"] | {"epochs": 2}}
RUN = {"num_envs": 2, "eval_episodes": 2, "summaries": "none", "progress": False}
BOUNDED = spaces.Box(np.float32([0, -0.01]), np.float32([500, 0.01]))


def is_member(action, space):
    if isinstance(space, spaces.Dict):
        return action.keys() == space.keys() and all(is_member(action[key], part) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        return type(action) is tuple and len(action) == len(space) and all(map(is_member, action, space))
    return action.dtype == space.dtype and np.asarray(action) in space


class Strict(gym.Env):
    """Shows random observations for three steps, and asserts that each action is a member of its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert is_member(action, self.action_space)
        self.time += 1
        return self.observation_space.sample(), np.array([1.0]), False, self.time == 3, {}


shapes = st.sampled_from([(), (1,), (3,), (2, 3)])
integers = st.sampled_from([np.int64, np.int32, np.int8])
boxes = st.one_of(
    st.builds(spaces.Box, st.sampled_from([-np.inf, -3, 0.1]), st.sampled_from([np.inf, 0.1, 7]), shapes,
              st.sampled_from([np.float16, np.float32, np.float64])),
    st.builds(spaces.Box, st.just(0), st.just(1), shapes, st.sampled_from([bool, np.uint8, np.int64])),
)  # fmt: skip
discretes = st.builds(spaces.Discrete, st.sampled_from([1, 3, 100]), start=st.integers(-5, 10), dtype=integers)
multiples = st.one_of(
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(spaces.MultiDiscrete, st.just([[2, 3], [1, 70]]), integers, start=st.just([[0, -1], [5, 1]])),
    st.builds(spaces.MultiDiscrete, st.just([2, 3]), integers),
)
images = st.builds(
    spaces.Box, st.just(0), st.sampled_from([1, 255]), st.sampled_from([(16, 16), (7, 7, 3), (2, 5, 9)]),
    st.sampled_from([np.uint8, np.float64]),
)  # fmt: skip
texts = st.builds(spaces.Text, st.just(4))


def nested(parts):
    dicts = st.dictionaries(st.sampled_from(["b", "a", "a/b", "image"]), parts, min_size=1)
    return st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple) | dicts.map(spaces.Dict)


observation_spaces = st.recursive(boxes | discretes | multiples | images | texts, nested, max_leaves=4)
plain_actions = boxes | discretes | multiples
action_spaces = plain_actions | nested(st.recursive(plain_actions, nested, max_leaves=3))


def refusal(name, observed, acted):
    try:
        fit_settings(registry.find(name), observed, acted, [])
    except SpaceError as error:
        return str(error)
    return None


@settings(max_examples=40)
@given(observation_spaces, action_spaces)
def test_each_agent_acts_within_the_space_or_refuses_at_once(observed, acted):
    refusals = {name: refusal(name, observed, acted) for name in QUICK}
    able = [name for name in QUICK if refusals[name] is None]
    for message in filter(None, refusals.values()):
        assert any(name in message for name in able) or not able, message
    assert {"a3c", "ppo"} <= set(able) or "nothing that rlkit can encode" in refusals["a3c"]
    for name in able:
        agent = registry.find(name)(observed, acted, **QUICK[name], normalize_obs=True)
        envs = EnvSource(lambda: Strict(observed, acted)).make_batch(2, 0)
        agent.trainer.source.start(2, 1, 1)
        agent.trainer.store(Collector(envs, agent.trainer.policy.model, agent.plan.exploration, 0).collect(8, 0)[0])
        envs.envs[0].step(agent.policy.act(observed.sample()))
        assert agent.steps == 16
        if isinstance(acted, spaces.Dict | spaces.Tuple):
            agent.policy.save("policy.safetensors")
            assert is_member(rlkit.load_policy("policy.safetensors").act(observed.sample(), None, False), acted)
            assert envs.rebuild(envs.get_state())  # which takes the recorded actions again


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
@pytest.mark.parametrize("name", ["ddpg", "td3", "sac"])
def test_agents_that_squash_refuse_actions_without_bounds(name, bound, tmp_path):
    with pytest.raises(SpaceError, match="finite bounds, or use a3c"):
        rlkit.train(name, lambda: Strict(BOUNDED, spaces.Box(-bound, bound, (2,))))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("shape", [(84, 84), (84, 84, 4), (4, 84, 84), (7, 7, 3)])
def test_the_default_convolutions_fit_and_pixels_are_scaled_once(name, shape):
    outputs = []
    for high, dtype in [(255, np.uint8), (1, np.float32)]:
        chosen = {key: value for key, value in QUICK[name].items() if key != "cnn"} | {"normalize_obs": False}
        acted = BOUNDED if name in ("ddpg", "sac") else spaces.Discrete(2)
        agent = registry.find(name)(spaces.Box(0, high, shape, dtype), acted, **chosen)
        outputs.append(agent.policy.outputs((np.random.default_rng(0).integers(2, size=shape) * high).astype(dtype)))
    for key, output in outputs[0].items():
        np.testing.assert_allclose(output, outputs[1][key], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "acted", "more"),
    [
        ("dqn", spaces.Discrete(3, start=-1), {"frame_stack": 2}),
        ("ddpg", spaces.Box(0, 5, (2, 3)), {"noise": 5}),
        ("a3c", spaces.Box(-1, 3, (), np.float64), {"memory": "gru", "memory_size": 4}),
        ("sac", spaces.Box(0, 5, (2, 3)), {}),
        ("ppo", spaces.MultiDiscrete([2, 3], start=[-1, 5]), {"batch_size": 4}),
    ],
)
def test_compiled_updates_reach_every_part_of_a_mixed_observation(name, acted, more):
    observed = spaces.Dict(
        camera=spaces.Box(0, 255, (7, 7, 3), np.uint8),
        body=spaces.Tuple([spaces.Box(-1, 1, (3,), np.float64), spaces.Discrete(4, start=10)]),
        room=spaces.Discrete(500, start=1),
        mission=spaces.Text(1, charset="a"),
    )
    run = rlkit.train(name, lambda: Strict(observed, acted), steps=64, out="run", **QUICK[name], **RUN, **more)
    start = type(run.agent)(
        run.policy.make_env(lambda: Strict(observed, acted)).observation_space, acted, **vars(run.agent.settings)
    ).policy.weights
    learnt = run.policy.weights
    moved = {path.split("/")[-2] for path in start if not np.array_equal(start[path], learnt[path])}
    assert moved >= {"conv1", "embedding", "dense1", "head"}
    assert all(np.isfinite(weight).all() for weight in learnt.values())


class Aim(gym.Env):
    """One step, which costs the mean squared distance from the action that the cue calls for."""

    observation_space = spaces.Discrete(2)

    def __init__(self, action_space, targets):
        self.action_space, self.targets = action_space, np.array(targets)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        return self.cue, -np.square(action - self.targets[self.cue]).mean(), True, False, {}


@pytest.mark.parametrize(
    ("acted", "targets"),
    [
        (spaces.MultiDiscrete([3, 2], start=[-1, 5]), [[-1, 6], [1, 5]]),
        (spaces.MultiBinary(3), [[1, 0, 1], [0, 0, 1]]),
        (spaces.Box(0, 4, (2, 3)), [[[1, 2, 3], [3, 3, 1]], [[3, 2, 1], [1, 3, 2]]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a3c_learns_compound_actions(acted, targets):
    chosen = {"lr": "linear:0.02,0,100%", "entropy": 0, "log_std": -1, "hidden": [16], "rollout_length": 8}
    chosen |= {"optimizer": "adam", "clip_norm": 0.5, "init": "orthogonal", "activation": "tanh"}
    chosen |= {"normalize_reward": True, "shared": False}
    run = rlkit.train("a3c", lambda: Aim(acted, targets), steps=8000, eval_every=0, **RUN | chosen | {"num_envs": 4})
    np.testing.assert_allclose([run.policy.act(cue) for cue in (0, 1)], targets, atol=0.4)


class Tempting(gym.Env):
    """Two steps. Action 2 is legal only in the first, and action 0 only in the second."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {"action_mask": np.int8([0, 1, 1])}

    def step(self, action):
        assert action != 2 * self.time
        self.time += 1
        return 1, float(action), self.time == 2, False, {"action_mask": np.int8([1, 1, 0])}


def test_dqns_targets_leave_out_illegal_actions():
    chosen = {"lr": 0.0, "gamma": 0.5, "dueling": False, "hidden": [], "normalize_reward": False, "clip_reward": False}
    for double in (True, False):
        seen = []

        def note(batch, outputs, seen=seen):
            first = batch.obs["vector"].numpy()[:, 0] == 1
            q = outputs["q"].numpy()[np.arange(len(first)), batch.action.numpy()[:, 0]]
            seen.extend((np.abs(outputs["td_error"].numpy()) + q - batch.reward.numpy())[first])
            return outputs["td_error"]

        env = Tempting()
        agent = registry.find("dqn")(
            env.observation_space, env.action_space, metrics={"note": note}, eager=True, double=double,
            **QUICK["dqn"] | chosen,
        )  # fmt: skip
        for path, variable in rlkit.scope_vars(agent, "q").items():
            variable.assign([[0, 0, 0], [2, 4, 100]] if path.endswith("kernel") else [0, 0, 0])
        play(agent, env, 32)
        assert seen and seen == pytest.approx([0.5 * 4] * len(seen))


def play(agent, env, steps):
    """The user's own loop. Gives the last metrics."""
    metrics = {}
    obs, info = env.reset()
    for _ in range(steps):
        action = agent.act(obs, mask=info["action_mask"])
        next_obs, reward, terminated, truncated, info = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated, next_mask=info["action_mask"])
        metrics = agent.update() or metrics
        obs, info = env.reset() if terminated else (next_obs, info)
    return metrics


@pytest.mark.parametrize("memory", [None, "gru"])
@pytest.mark.parametrize("name", ["a3c", "ppo"])
def test_a_policys_loss_sees_only_legal_actions(name, memory):
    """With all logits 0, each of two legal actions has probability 1/2."""
    env, terms = Tempting(), {"log_prob": lambda batch, outputs: outputs["log_prob"]}
    chosen = QUICK[name] | {"lr": 0.0, "memory": memory, "memory_size": 4}
    agent = registry.find(name)(env.observation_space, env.action_space, metrics=terms, **chosen)
    for variable in rlkit.scope_vars(agent, "policy/head").values():
        variable.assign(np.zeros(variable.shape))
    metrics = play(agent, env, 16)
    assert (metrics["train/log_prob"], metrics["train/entropy"]) == pytest.approx((-np.log(2), np.log(2)))
    assert metrics.get("train/kl", 0) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("name", ["dqn", "a3c", "ppo"])
def test_training_and_its_evaluations_take_only_legal_actions(name):
    run = rlkit.train(name, Tempting, steps=64, eager=True, **QUICK[name], **RUN)
    assert run.agent.updates > 0 and 1 <= run.policy.info["return"] <= 3


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_users_vector_environment(name, mode):
    envs = gym.vector.SyncVectorEnv([lambda: Counting(continuous=name in ("ddpg", "sac"))] * 3, autoreset_mode=mode)
    run = rlkit.train(name, envs, steps=40, eager=True, **QUICK[name], **RUN)
    played = sum(sum(e % 6 + 1 for e in range(env.episode)) + env.time for env in envs.envs)
    episodes = [json.loads(line) for line in (run.path / "episodes.jsonl").read_text().splitlines()]
    assert run.agent.steps == played and run.agent.updates > 0 and not envs.closed
    assert [episode["return"] for episode in episodes[:9]] == [1, 1, 1, 3, 3, 3, 6, 6, 6]


def test_a_vector_environment_cannot_be_copied():
    envs = gym.vector.SyncVectorEnv([Counting])
    with pytest.raises(SettingError, match="workers=1"):
        rlkit.train("dqn", envs, workers=2)
    with pytest.raises(SettingError, match="eval_env"):
        rlkit.train("dqn", envs, stop_at=1)


@pytest.mark.parametrize("name", QUICK)
def test_broken_environments_stop_training_with_their_name(name, tmp_path):
    shared = Counting(continuous=name in ("ddpg", "sac"))
    with pytest.raises(EnvError, match=r"Counting: .* same object twice"):
        rlkit.train(name, lambda: shared, out="run", **QUICK[name], **RUN)
    assert not (tmp_path / "run").exists()

    def make():
        rewards = iter([0.0] * 499 + [np.nan])
        return gym.wrappers.TransformReward(Counting(continuous=name in ("ddpg", "sac")), lambda _: next(rewards))

    idle = {"rollout_length": 600} if name in ("a3c", "ppo") else {"warmup": 600}
    with pytest.raises(EnvError, match="at step 500, the reward must be finite"):
        rlkit.train(name, make, steps=600, eval_every=0, **QUICK[name] | RUN | idle | {"num_envs": 1})


class ThreeLives(EnvBatch):
    """Each step earns 7, and every second one costs a life."""

    name, num_envs, time = "game", 1, 0

    def reset(self):
        return Step([0], [0.0], None, ListInfos([{}]))

    def step(self, actions):
        self.time += 1
        is_last, is_terminal = self.time % 6 == 0, self.time % 2 == 0
        ends = Ends(np.array([is_last]), np.array([True]), np.array([True]), [0] if is_last else [], None)
        return Step([0], [7.0], None, ListInfos([{}]), ends if is_terminal else None)

    def close(self):
        pass


@pytest.mark.parametrize("name", ["dqn", "a3c", "ppo"])
def test_clipping_and_lost_lives_touch_only_learning(name):
    terms = {"reward": lambda batch, _: batch.reward, "discount": lambda batch, _: batch.discount}
    chosen = QUICK[name] | {"clip_reward": True, "normalize_reward": False, "gamma": 1, "eager": True}
    agent = registry.find(name)(spaces.Discrete(1), spaces.Discrete(2), metrics=terms, **chosen)
    agent.trainer.source.start(1, 1, 1)
    rollout, episodes = Collector(ThreeLives(), agent.trainer.policy.model, agent.plan.exploration, 0).collect(24, 0)
    agent.trainer.store(rollout)
    metrics = agent.update()
    assert list(zip(episodes.returns, episodes.lengths)) == [(42, 6)] * 4
    assert rollout.discounts.ravel().tolist() == [1, 0] * 12
    assert metrics["train/reward"] == 1 and 0 < metrics["train/discount"] < 1


@pytest.mark.parametrize("name", ["dqn", "a3c", "ppo"])
def test_the_atari_presets(name):
    fast, literature = (resolve(name, "ALE/Pong-v5", x, {}) for x in ({}, {"atari_preset": "Literature"}))
    assert (fast.spaces[0].shape[1:], fast.agent.cnn) == ((42, 42), None)
    assert (literature.spaces[0].shape, literature.agent.cnn) == ((4, 84, 84), "nature")


def test_a_replay_that_cannot_fit_is_refused_before_the_run_begins(monkeypatch, tmp_path):
    pytest.importorskip("ale_py")
    monkeypatch.setattr(ram, "available_bytes", lambda: 6 * 10**9)
    with pytest.raises(SettingError, match=r"1,000,000 transitions takes 7\.\d\d GB, and 6.00 GB is free"):
        rlkit.train("dqn", "ALE/Pong-v5", recipe="none", atari_size=84, replay_size="1M", **TINY)
    assert not list(tmp_path.iterdir())
