"""`parallel_objectives`: the pipelined update is the plain one with a fixed lag."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

import rlkit
from rlkit.agents import DQN, SAC
from rlkit.learner import pipeline
from rlkit.learner.stages import core_of, member_groups
from rlkit.parts import Burst, Objective, keras, losses, tf

PIPELINED = {"parallel_objectives": True}


def burst(seed, updates=2, rows=4, discrete=False, **changes):
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.normal(size=(updates, rows, *shape)).astype("f")

    action = rng.integers(2, size=(updates, rows, 1)) if discrete else np.tanh(normal(1))
    fields = {"obs": {"vector": normal(2)}, "next_obs": {"vector": normal(2)}, "action": action, "noise": normal(2, 1)}
    return Burst(updates, fields | {"reward": normal(), "discount": np.full((updates, rows), 0.9, "f")}, **changes)


def learn(agent, *bursts):
    for each in bursts:
        agent.trainer.start_burst(each, agent.trainer.learner)
        agent.trainer.finish()
    return agent


@pytest.mark.parametrize("eager", [True, False])
def test_q_learning_is_a_burst_behind_with_targets_from_the_burst_before_that(bench, eager):
    """The reference is linear Q-learning in NumPy. Each burst has a normalisation of its own, and must keep it."""
    agent = bench.make(hidden=(), double=True, eager=eager, **PIPELINED)
    scales = [1.0, 2.0, 0.5, 1.5]
    statistics = [{"vector/shift": np.zeros(2, "f"), "vector/scale": np.full(2, x, "f")} for x in scales]
    bursts = [burst(seed, discrete=True, statistics=x) for seed, x in enumerate(statistics)]
    online = np.vstack(list(bench.weights(agent, "q/online").values()))  # the kernel, and under it the bias
    target, rows = online.copy(), np.arange(4)

    def inputs(number, name):
        return np.concatenate([scales[number] * bursts[number].per_update[name]["vector"], np.ones((2, 4, 1))], 2)

    def td_targets(number):
        after = inputs(number, "next_obs")
        best = (after @ online).argmax(2)[..., None]
        return bursts[number].per_update["reward"] + 0.9 * np.take_along_axis(after @ target, best, 2)[..., 0]

    waiting = (0, td_targets(0))
    for given in range(4):
        (number, ready), waiting = waiting, (given, td_targets(given))
        for x, action, wanted in zip(inputs(number, "obs"), bursts[number].per_update["action"][..., 0], ready):
            error = wanted - (x @ online)[rows, action]
            online = online + 0.1 * x.T @ (np.eye(2)[action] * error[:, None]) / 4
            target = target + 0.5 * (online - target)
        learn(agent, bursts[given])
        for scope, expected in (("q/online", online), ("q/target", target)):
            assert np.vstack(list(bench.weights(agent, scope).values())) == approx(expected, abs=1e-5)
    assert agent.updates == 8


class Lagging(SAC):
    """This is SAC in turn, whose TD targets read a third agent, and so stay as they are through a burst."""

    def most_bonus(self):
        return None  # its temperature is frozen only because another agent learns it

    def critic_loss(self, batch):
        action, log_prob = rlkit.parts.squashed_sample(**self.earlier.actor(batch.next_obs), noise=batch.noise[:, 0])
        next_q = self.earlier.critics.target_value(batch.next_obs, action)
        return self.critics.loss(batch, next_q - tf.exp(self.earlier.log_alpha(batch)) * log_prob)


@pytest.mark.parametrize(("atoms", "eager"), [(None, True), (5, False)])
def test_sac_is_the_plain_update_with_the_stated_lags(bench, atoms, eager):
    """Each side learns against the other as it was at the call's start. TD targets are from one call earlier."""
    settings = {"atoms": atoms, "policy_delay": 2, "optimizer": "adam", "optimizer_args": {"epsilon": 1e-3}}
    settings["losses"] = {"small": lambda batch, outputs: 0.1 * tf.square(outputs["q"])}
    agent = bench.make("sac", eager=eager, **settings | PIPELINED)
    assert len(agent.trainer.learner.shares) == 3
    actor = bench.make("sac", freeze="critic", **settings)
    fixed = vars(actor.settings) | {"freeze": ("actor", "temperature"), "losses": settings["losses"]}
    critics = Lagging(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,)), **fixed)
    critics.earlier = bench.make("sac", **settings)

    def assign(to, weights, *scopes):
        for path, variable in rlkit.scope_vars(to).items():
            if path.startswith(scopes):
                variable.assign(weights[path])

    expected = before = bench.weights(agent)
    for given, learnt in [(0, 0), (1, 0), (2, 1), (3, 2)]:
        assign(critics.earlier, before, "")
        assign(actor, expected, "critic")
        before = expected
        of_critics, of_actor = (bench.weights(learn(x, burst(learnt))) for x in (critics, actor))
        expected = {path: (of_critics if path.startswith("critic") else of_actor)[path] for path in expected}
        for path, weight in bench.weights(learn(agent, burst(given))).items():
            assert weight == approx(expected[path], abs=2e-5), (given, path)


def test_td_errors_go_to_the_rows_that_were_learnt_from_and_are_the_mean_over_the_critics(bench):
    def errors(**settings):
        agent, found = bench.make("sac", lr=0.0, **settings), []
        agent.trainer.source.feedback = lambda indices, errors: found.append((indices[0, 0], errors))
        learn(agent, *(burst(seed, indices=np.full((2, 4), seed)) for seed in range(3)))
        return found

    plain = errors()
    for (number, found), expected in zip(errors(**PIPELINED), [0, 0, 1], strict=True):
        assert number == expected and found == approx(plain[expected][1], abs=1e-6)


def test_a_reset_or_a_burst_of_another_shape_drops_the_waiting_one(bench):
    agent = learn(bench.make(**PIPELINED), burst(0, discrete=True))
    rlkit.reset_vars(agent, "q/online")
    assert agent.trainer.get_state()["waiting"] is None
    learn(agent, burst(1, discrete=True), burst(2, updates=3, discrete=True), burst(3, rows=2, discrete=True))
    assert agent.updates == 9


@pytest.mark.parametrize("marks", [True, False])
def test_a_loss_of_your_own_looks_ahead_if_it_marks_its_target(bench, marks):
    class Own(DQN):
        def loss(self, batch):
            wanted = batch.reward + batch.discount * tf.reduce_max(self.q_target(batch.next_obs)["q"], 1)
            wanted = losses.td_target(wanted) if marks else tf.stop_gradient(wanted)
            inner = tf.cond(wanted[0] > 0, lambda: losses.td_target(wanted), lambda: wanted)  # cannot be read outside
            return rlkit.parts.Loss({"td": tf.square(inner - self.q(batch.obs)["q"][:, 0])})

    def weights(**settings):
        values = vars(bench.make().settings) | {"eager": False} | settings
        agent = Own(spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2), **values)
        return learn(agent, burst(0, discrete=True), burst(1, discrete=True)).trainer.learner.published()

    assert (weights(**PIPELINED) == approx(weights(), abs=1e-6)) != marks


def test_what_a_loss_assigns_is_kept_once_however_many_stages_trace_it(bench):
    seen = keras.Variable(0.0, trainable=False)

    class Counting(SAC):
        def critic_loss(self, batch):
            seen.assign_add(1.0)
            return super().critic_loss(batch)

    values = vars(bench.make("sac").settings) | PIPELINED
    learn(Counting(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,)), **values), burst(0), burst(1))
    assert seen.numpy() == 4


def test_critics_that_learnt_together_go_on_apart_with_their_optimizer_and_back(bench):
    settings = {"optimizer": "adam", "optimizer_args": {}}
    together, apart = learn(bench.make("sac", **settings), burst(0)), bench.make("sac", **settings | PIPELINED)
    apart.trainer.set_state(together.trainer.get_state())
    before, state = together.trainer.learner.get_state(), apart.trainer.learner.get_state()
    np.testing.assert_equal({name: state[name] for name in before}, before)
    assert state["critic/0/adam/iteration@member1"] == 2
    together.trainer.set_state(learn(apart, burst(1)).trainer.get_state())
    assert together.trainer.learner.get_state()["critic/0/adam/iteration"] == 4
    assert not [text for text in together.notices + apart.notices if "afresh" in text]


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("ppo", dict, "one objective and no replay"),
        ("sac", lambda: {"torso": keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])}, "a Keras model"),
    ],
)
def test_it_says_where_it_has_no_effect(bench, name, settings, reason):
    agent = bench.make(name, **settings() | PIPELINED)
    assert reason in agent.notices[-1] and not isinstance(agent.trainer.learner, pipeline.PipelinedLearner)


def test_members_learn_apart_only_if_they_share_nothing_and_in_four_groups_at_most():
    ten = Objective(print, scopes := tuple("abcdefghij"), members=scopes)
    assert member_groups(ten) == [(0, 4, 8), (1, 5, 9), (2, 6), (3, 7)]
    assert member_groups(dataclasses.replace(ten, scopes=(*scopes, "encoder"))) == []


def test_each_critic_has_a_core_of_its_own_before_the_actor_and_the_targets_do():
    assert [[core_of(stage, cores) for stage in range(4)] for cores in (1, 2, 3, 4)] == [
        [0, 0, 0, 0], [0, 1, 1, 0], [0, 1, 2, 2], [0, 1, 2, 3],
    ]  # fmt: skip
