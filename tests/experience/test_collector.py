"""Acting and storing, with models made by hand so that no TensorFlow is needed."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlkit.agent.own_loop import OwnLoop
from rlkit.config.schedules import Schedule
from rlkit.envs.probes import Counting
from rlkit.envs.source import EnvSource, Wrapping
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.collector import Collector
from rlkit.experience.episodes import Episodes
from rlkit.experience.rollout import ArraySpec
from rlkit.experience.sampling import NStep, Windows, read_transitions
from rlkit.networks.description import Network
from rlkit.networks.layers import Constant, Dense
from rlkit.policy.exploration import ActionNoise, EpsilonGreedy, Exploration, Greedy
from rlkit.policy.heads import Categorical, Deterministic, Gaussian, QValues
from rlkit.policy.model import ActingModel
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.observations import Encoder
from rlkit.spaces.settings import Reading

HALF = Schedule.parse(0.5)


def make_model(env, head=QValues()):  # noqa: B008
    """Its outputs are 0, 1, 2, ... whatever it sees, so it likes the last action best."""
    seen, acted = describe(env.observation_space), describe(env.action_space)
    width = action_encoder_for(acted).width
    layers = [Dense("head", width), Constant("log_std", width)]
    network = Network(Encoder(seen).shapes, layers, dict(zip(head.needs, ("head", "log_std"))))
    model = ActingModel(PolicySpec("test", seen, acted, Reading(), network, head))
    model.weights["head/bias"][:] = range(width)
    return model


def make_collector(env, count=1, head=QValues(), exploration=Greedy(), **wrapping):  # noqa: B008
    envs = EnvSource(env, Wrapping(**wrapping)).make_batch(count, 0)
    return Collector(envs, make_model(envs, head), exploration, 0)


def stored(rollouts, inputs=None, stack=1):
    """The one-step transitions that a replay buffer gives back. Only images need their `inputs` declared."""
    spec = {f"obs/{name}": ArraySpec(x.shape, x.dtype, x.is_image, x.stackable) for name, x in (inputs or {}).items()}
    replay = ReplayBuffer(1000, spec, stack)
    for rollout in rollouts:
        replay.add(rollout)
    windows, columns = Windows(replay, np.array(replay.live), 0, 0), np.zeros((len(replay), 1), int)
    return read_transitions(windows, replay.keys, columns, NStep(1, 1.0, lambda rewards: rewards))[0]


class Overwriting(gym.ObservationWrapper):
    """Writes each observation into one array, which it may hand out in a new dict."""

    def __init__(self, env, in_dict=False):
        super().__init__(env)
        self.array, self.in_dict = np.zeros(2, np.float32), in_dict
        if in_dict:
            self.observation_space = spaces.Dict(a=env.observation_space)

    def observation(self, observation):
        self.array[:] = observation
        return {"a": self.array} if self.in_dict else self.array


class Masked(Counting):
    """Of four actions, the last is never legal, and the one before it only at even steps."""

    def __init__(self, at_reset=True):
        super().__init__()
        self.action_space, self.at_reset, self.taken = spaces.Discrete(4, start=-1), at_reset, set()
        self.mask = np.zeros(4, np.int8)

    def info(self):
        self.mask[:] = [1, 1, self.time % 2 == 0, 0]
        return {"action_mask": self.mask}

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.info() if self.at_reset else {}

    def step(self, action):
        if self.time or self.at_reset:
            assert self.mask[action + 1]
            self.taken.add(int(action))
        return *super().step(action)[:4], self.info()


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("mode", ["plain", "NextStep", "SameStep", "Disabled"])
def test_no_transition_crosses_episodes_and_no_reset_is_a_step(mode, length):
    # In SameStep mode, Gymnasium itself lets a reset overwrite the final observation.
    make = Masked if mode == "SameStep" else lambda: Overwriting(Masked())
    env = make if mode == "plain" else gym.vector.SyncVectorEnv([make] * 3, copy=False, autoreset_mode=mode)
    collector = make_collector(env, 3)
    rollouts, episodes = zip(*(collector.collect(length, 0) for _ in range(42 // length)))
    batch = stored(rollouts)
    expected = [[episode, step] for episode in range(20) for step in range(episode % 6 + 1) for _ in range(3)]
    steps = sum(rollout.steps for rollout in rollouts)
    assert steps == (3 * 31 + 3 if mode == "NextStep" else 3 * 42)
    assert batch["obs/vector"].tolist() == expected[:steps]
    assert (batch["next/obs/vector"] - batch["obs/vector"] == [0, 1]).all()
    episode, step = batch["next/obs/vector"].T
    assert (batch["reward"] == step).all()
    assert (batch["discount"] == ~((step > episode % 6) & (episode % 2 == 0))).all()
    assert (batch["next/mask"][:, 2] == (step % 2 == 0)).all()
    ended = Episodes.join(episodes)
    scores = list(zip(ended.lengths[ended.env == 1], ended.returns[ended.env == 1]))
    assert scores[:7] == [(1, 1), (2, 3), (3, 6), (4, 10), (5, 15), (6, 21), (1, 1)]


@pytest.mark.parametrize("at_reset", [True, False])
@pytest.mark.parametrize(
    ("head", "exploration"),
    [(QValues(), EpsilonGreedy(HALF, 0)), (QValues(), EpsilonGreedy(HALF, 10**6)), (Categorical(), Exploration())],
    ids=["epsilon", "warm-up", "sampling"],
)
def test_exploring_tries_every_legal_action_and_no_other(head, exploration, at_reset):
    collector = make_collector(lambda: Masked(at_reset), 2, head, exploration)
    collector.collect(100, 0)
    assert collector.envs.envs[0].taken == {-1, 0, 1}


class Strict(Counting):
    def __init__(self):
        super().__init__()
        self.action_space, self.taken = spaces.Box(np.float32([0, -0.01]), np.float32([500, 0.01])), []

    def step(self, action):
        assert action in self.action_space and action.dtype == np.float32
        self.taken.append(action)
        return super().step(action)


@pytest.mark.parametrize(
    ("head", "exploration"),
    [
        (Deterministic(), ActionNoise(Schedule.parse(5), 1.0, 0)),
        (Deterministic(), ActionNoise(Schedule.parse(2), 0.15, 0)),
        (Deterministic(), ActionNoise(HALF, 1.0, 10**6)),
        (Gaussian(), Exploration()),
    ],
    ids=["gaussian", "ou", "warm-up", "sampling"],
)
def test_noisy_actions_fill_each_dimension_and_stay_within_it(head, exploration):
    collector = make_collector(Strict, 1, head, exploration)
    collector.collect(300, 0)
    taken = np.array(collector.envs.envs[0].taken)
    assert (np.ptp(taken, axis=0) > [450, 0.018]).all()


def test_every_episode_of_every_environment_has_its_own_seed():
    rollout, _ = make_collector("CartPole-v1", 4, max_episode_steps=1).collect(5, 0)
    starts = rollout.observations["vector"].reshape(-1, 4)
    assert len(np.unique(starts, axis=0)) == len(starts) == 24


@pytest.mark.parametrize("shape", [(8, 8), (16, 16), (6, 6, 3), (3, 6, 6)])
def test_replay_gives_back_stacked_frames_whichever_axis_is_read_as_channels(shape):
    space, rng = spaces.Box(0, 255, shape, np.uint8), np.random.default_rng(0)

    def make():
        return gym.wrappers.TransformObservation(Counting(), lambda _: rng.integers(256, size=shape), space)

    collector = make_collector(make, frame_stack=8)
    rollout, _ = collector.collect(20, 0)
    batch = stored([rollout], make_model(collector.envs).encoder.inputs, 8)
    np.testing.assert_array_equal(batch["obs/image"], rollout.observations["image"][:-1, 0])


@pytest.mark.parametrize("in_dict", [False, True])
def test_a_stack_of_one_overwritten_array_holds_distinct_frames(in_dict):
    rollout, _ = make_collector(lambda: Overwriting(Counting(), in_dict), frame_stack=3).collect(5, 0)
    assert rollout.observations["vector"][-1, 0].tolist() == [2, 0, 2, 1, 2, 2]


def test_a_wrong_shape_is_named_within_a_stack_too():
    with pytest.raises(EnvError, match=r"Counting: .* but one gave shape \(3,\)"):
        make_collector(lambda: Faulty(3, lambda o, *rest: (np.zeros(3), *rest)), frame_stack=2).collect(5, 0)


class Faulty(gym.Wrapper):
    def __init__(self, at, change):
        super().__init__(Counting())
        self.left, self.change = at, change

    def step(self, action):
        self.left -= 1
        result = self.env.step(action)
        return result if self.left else self.change(*result)


@pytest.mark.parametrize(
    ("at", "change", "message"),
    [
        (1, lambda o, r, a, b, i: (o, r, a, i), r"step\(\) must return \(observation, .*expected 5, got 4"),
        (3, lambda o, *rest: (np.zeros(3), *rest), r"step\(\) at step 3, .* shape \(2,\), but has shape \(3,\)"),
        (500, lambda o, *rest: (o + np.nan, *rest), "step 500, the observation must be finite, but holds nan"),
        (500, lambda o, *rest: (o + np.inf, *rest), "step 500, the observation must be finite, but holds inf"),
        (500, lambda o, r, *rest: (o, np.nan, *rest), "step 500, the reward must be finite, but is nan"),
        (500, lambda o, r, *rest: (o, -np.inf, *rest), "step 500, the reward must be finite, but is -inf"),
        (2, lambda o, r, *rest: (o, [1, 2], *rest), r"reward must be one number, but received \[1, 2\]"),
        (2, lambda *result: (*result[:4], {"action_mask": [1]}), "mask must have 2 entries, but has 1"),
        (1, lambda *result: (*result[:4], None), "must return a dict as its info"),
    ],
)
def test_a_broken_contract_is_named(at, change, message):
    with pytest.raises(EnvError, match=f"^Counting: .*{message}"):
        make_collector(lambda: Faulty(at, change)).collect(600, 0)


def test_rewards_may_be_arrays_of_one_in_some_environments():
    steps = iter([2, 99])
    rollout, _ = make_collector(lambda: Faulty(next(steps), lambda o, r, *x: (o, np.array([7]), *x)), 2).collect(3, 0)
    assert rollout.rewards.tolist() == [[1, 1], [7, 1], [2, 2]]


@pytest.mark.parametrize(
    "make",
    [Masked, lambda: Overwriting(Masked()), lambda: Overwriting(Masked(), in_dict=True)],
    ids=["fresh arrays", "one array", "one array in new dicts"],
)
def test_the_own_loop_stores_what_a_collector_does(make):
    exploration, env = EpsilonGreedy(HALF, 5), make()
    collector = make_collector(make, exploration=exploration)
    theirs = [collector.collect(4, step)[0] for step in range(0, 40, 4)]
    loop, ours = OwnLoop(make_model(env), exploration, 4, 0), []
    obs, info = env.reset()
    for step in range(40):
        action = loop.act(obs, info["action_mask"], False, step)
        next_obs, reward, terminated, truncated, info = env.step(action)
        ours.append(loop.observe(obs, action, reward, next_obs, terminated, truncated, info["action_mask"], info))
        obs, info = env.reset() if terminated or truncated else (next_obs, info)
    ours = list(filter(None, ours))
    np.testing.assert_equal(stored(ours), stored(theirs))
    np.testing.assert_equal([r.record["mask"] for r in ours], [r.record["mask"] for r in theirs])


def test_the_own_loop_ignores_unobserved_acts_and_takes_a_jump_for_a_truncation():
    env = Counting()
    env.observation_space = spaces.Discrete(100)
    loop = OwnLoop(make_model(env), Greedy(), 3, 0)
    loop.act(50, None, True, 0)
    for obs, next_obs in [(1, 1), (1, 2), (7, 8)]:
        rollout = loop.observe(obs, 0, 0.0, next_obs, False, False, None, None)
    batch = stored([rollout])
    assert batch["obs/index"].ravel().tolist() == [1, 1, 7] and batch["next/obs/index"].ravel().tolist() == [1, 2, 8]
    assert rollout.resets.ravel().tolist() == [False, True, False] and rollout.discounts.all()
