"""What an agent's file can count on: its Plan is carried out as written."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

import rlkit
from rlkit import parts
from rlkit.agents import A3C, DDPG, DQN, PPO, TD3
from rlkit.config.recipes import recipes
from rlkit.envs.probes import Constant, Counting
from rlkit.errors import ScopeError, SettingError
from rlkit.parts import Dense, Loss, Objective, Plan, keras, losses, tf
from rlkit.training.resolving import resolve

CONSTANT = "rlkit.envs.probes:Probe/Constant-v0"


def make(lab, cls, name, env=None, **settings):
    """An agent of a subclass, with the lab's plain settings for `name`."""
    env = env or Constant(lab.continuous(name))
    return cls(env.observation_space, env.action_space, **vars(lab.make(name, env, **settings).settings))


@pytest.mark.parametrize(("name", "draws"), [("td3", (16, 1, 1)), ("ddpg", None)])
def test_the_setting_noise_and_the_batchs_noise_are_apart(lab, name, draws):
    seen = []

    def look(batch, outputs):
        seen.append((float(batch.scheduled["noise"]), batch.noise if batch.noise is None else batch.noise.shape))
        return 0.0

    lab.play(lab.make(name, eager=True, metrics={"look": look}), Constant(True), 1)
    assert seen == [(approx(0.3), draws)]


class Evaluates(parts.Agent):
    """TD(0) under an output that is not called value."""

    Settings = parts.OnPolicySettings
    actions = ("discrete",)
    source = parts.Rollouts

    def build(self):
        self.net = self.network("net", [Dense("head", 2), Dense("v", 1, inputs=("vector",))], {"q": "head", "v": "v"})
        source = self.source and self.source(self.settings.rollout_length)
        return Plan(("net",), parts.QValues(), [Objective(self.loss, ("net",))], experience=source)

    def loss(self, batch):
        value, next_value = (self.net(obs)["v"][:, 0] for obs in (batch.obs, batch.next_obs))
        reward, discount = (tf.reshape(x, [-1]) for x in (batch.reward, batch.discount))
        return Loss({"td": losses.squared(losses.td_error(value, reward, discount, next_value))})


class Forgets(Evaluates):
    def loss(self, batch):
        value = tf.reshape(self.net(batch.obs)["v"], batch.reward.shape)
        next_value = batch.next_values(value, self.net(batch.last_obs)["v"][:, 0])
        return Loss({"td": losses.squared(losses.td_error(value, batch.reward, batch.discount, next_value))})


def test_any_agent_can_value_a_truncation(lab):
    env = Constant()
    agent = Evaluates(env.observation_space, env.action_space, gamma=0.9, lr=0.3, optimizer="sgd")
    lab.play(agent, env, 1500)
    assert agent.policy.outputs([1])["v"] == approx([10], abs=0.1)


def test_an_agent_that_cannot_value_a_truncation_is_told(lab):
    env = Constant()
    with pytest.raises(SettingError, match=r"your value of batch\.next_obs"):
        lab.play(Forgets(env.observation_space, env.action_space, eager=True), env, 5)


def test_a_plan_without_an_experience_source_is_refused():
    class Sourceless(Evaluates):
        source = None

    with pytest.raises(SettingError, match="no experience source"):
        Sourceless(spaces.Box(0, 1, (1,)), spaces.Discrete(2))


@pytest.mark.parametrize("name", ["a3c", "ppo"])
def test_next_obs_is_the_true_successor_and_final_state_reads_it(lab, name):
    batches, env = [], Counting()
    settings = {"memory": "gru", "memory_size": 2, "rollout_length": 6, "lr": 0, "eager": True}
    agent = lab.make(name, env, metrics={"look": lambda batch, _: batches.append(batch) or 0.0}, **settings)
    lab.play(agent, env, 6)
    batch = batches[0]
    assert np.array_equal(batch.next_obs["vector"], batch.obs["vector"] + [0, 1])
    value = agent.networks["value"](batch.next_obs, state=batch.final_state[:, 2:])["value"][:, 0]
    assert np.ravel(batch.final_value).tolist() == approx([0, 0, float(value[2]), 0, 0, 0], abs=1e-6) and value[2]


@pytest.mark.parametrize(
    "exploration",
    [parts.EpsilonGreedy(parts.Schedule.parse(1), 0), parts.AfterWarmup(99), parts.ActionNoise(None, 1, 99)],
)
def test_the_recurrent_state_advances_while_actions_are_random(lab, exploration):
    from rlkit.policy.exploration import Actor

    env = Constant(not isinstance(exploration, parts.EpsilonGreedy))
    policy = lab.make("a3c", env, memory="gru", memory_size=2).policy
    actor, inputs = Actor(policy.model, 1, 0), {"vector": np.ones((1, 1), "f")}
    exploration.choose(actor, inputs, None, 0)
    assert actor.state.any() and np.array_equal(actor.state, policy.act_batch([[1.0]])[1])


def test_hard_target_updates_keep_their_period_through_a_backlog(lab):
    agent = lab.make("dqn", tau=None, target_period=10, lr=1, batch_size=64, eager=True)
    for scope in ("q/online", "q/target"):
        lab.assign(agent, scope, [0, 0], [0, 0])
    for _ in range(45):
        agent.observe([0.0], 0, 1, [0.0], False, False)
    agent.update()
    # Each update reaches its target, 1 + γ · Q_target, so each of four copies takes one step of value iteration.
    assert agent.updates == 45 and agent.policy.outputs([0])["q"][0] == approx(1 + 0.5 + 0.25 + 0.125 + 0.0625)


class KerasCritic(DDPG):
    def build(self):
        plan = super().build()
        obs, action = keras.Input((1,), name="vector"), keras.Input((1,), name="action")
        joined = keras.layers.Lambda(lambda x: 2 * x)(keras.layers.Concatenate()([obs, action]))
        self.own = self.network(
            "own/online", keras.Model({"vector": obs, "action": action}, keras.layers.Dense(1)(joined)), {"q": 0}
        )
        self.own_target = self.target("own/target", follows="own/online")
        return dataclasses.replace(plan, objectives=[Objective(self.own_loss, ("own/online",))])

    def own_loss(self, batch):
        q = self.own(batch.obs | {"action": batch.action}, training=True)["q"][:, 0]
        next_q = self.own_target(batch.next_obs | {"action": batch.action})["q"][:, 0]
        return Loss({"td": losses.squared(losses.td_error(q, batch.reward, batch.discount, next_q))})


def test_a_keras_model_is_a_network_with_a_target_that_trains_resumes_and_resets(lab):
    run = lab.train("ddpg", "Constant", cls=KerasCritic, steps=200)
    agent = rlkit.resume(run.path, agent=KerasCritic).agent
    inputs = {"vector": tf.ones((1, 1)), "action": tf.zeros((1, 1))}
    assert [float(net(inputs)["q"][0, 0]) for net in (agent.own, agent.own_target)] == approx([2, 2], abs=0.05)
    assert "own/online/dense/kernel" in str(rlkit.describe_model(agent))
    rlkit.reset_vars(agent, "own/online")
    assert lab.flat(agent, "own/target/dense/bias") == 0


def test_a_keras_model_cannot_act_and_must_be_built():
    class Acts(DQN):
        def build(self):
            self.network("model", keras.Sequential([*self.first, keras.layers.Dense(2)]))
            return dataclasses.replace(super().build(), acting=("model",))

    for Acts.first, message in [([keras.Input((1,))], "only as the torso"), ([], r"keras\.Input")]:
        with pytest.raises(SettingError, match=message):
            Acts(spaces.Box(0, 1, (1,)), spaces.Discrete(2))


@pytest.mark.parametrize("eager", [False, True])
def test_a_variable_that_would_never_be_trained_is_refused_unless_it_is_meant_to_stay(lab, eager):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="stray")])

    def play(term):
        lab.play(agent := lab.make("dqn", eager=eager, losses={"own": term}), Constant(), 1)
        return agent.updates

    with pytest.raises(SettingError, match=r"stray/kernel, which no scope holds.*self\.network"):
        play(lambda batch, outputs: model(outputs["q"]))
    assert play(lambda batch, outputs: outputs["q"] - tf.stop_gradient(model(outputs["q"]))) == 1
    model.trainable = False
    assert play(lambda batch, outputs: model(outputs["q"])) == 1


def test_a_plain_variable_learns_by_its_scope_also_from_a_workers_gradients(lab):
    class Tuned(A3C):
        def build(self):
            plan, self.x = super().build(), self.variable("extra/x", [3.0])
            extra = Objective(lambda batch: Loss({"x": tf.square(self.x)}), ("extra",), "extra")
            return dataclasses.replace(plan, objectives=[*plan.objectives, extra])

    agent = lab.train("a3c", "Constant", cls=Tuned, steps=48, workers=2, max_staleness=0).agent
    assert agent.updates > 1 and agent.x.numpy() == approx([3 * 0.8**agent.updates])


def test_a_source_of_ones_own_gives_extras_and_is_saved(lab):
    class Counted(parts.Replay):
        drawn = 0

        def sample(self, indices):
            self.drawn += 1
            return super().sample(indices) | {"extras": {"draw": np.full(len(indices), self.drawn, "f")}}

        def get_state(self):
            return super().get_state() | {"drawn": self.drawn}

        def set_state(self, state):
            super().set_state(state)
            self.drawn = state["drawn"]

    class Mine(DQN):
        def build(self):
            return dataclasses.replace(super().build(), experience=Counted(100, 4, update_every=4))

    lines, metrics = [], {"draw": lambda batch, outputs: batch.extras["draw"]}
    run = lab.train("dqn", "Constant", cls=Mine, steps=12, overlap=False, metrics=metrics)
    rlkit.resume(run.path, agent=Mine, steps=16, metrics=metrics, callback=lines.append)
    assert lines[-1]["train/draw"] == 4


def test_a_subclass_inherits_recipes_and_a_package_ships_its_own():
    class Empty(DQN):
        pass

    class Slower(DQN):
        @classmethod
        def defaults(cls, images, continuous):
            return super().defaults(images, continuous) | {"lr": 1e-5}

    class Shipped(DQN):
        recipes = Path("own.toml").absolute()

    Shipped.recipes.write_text('[pole]\nenvs = ["CartPole-*"]\nn_step = 7\n[long]\nlike = "pole"\nsteps = 1_000')
    base, empty, slower, shipped = (resolve(cls, "CartPole-v1", {}, {}) for cls in (DQN, Empty, Slower, Shipped))
    assert empty.config() == base.config() and base.run.recipe == "cartpole"
    assert slower.config() == base.config() | {"lr": 1e-5}
    assert (shipped.run.recipe, shipped.agent.n_step, recipes(Shipped)["long"]["n_step"]) == ("pole", 7, 7)
    assert "pendulum" in recipes(DDPG).keys() - recipes(TD3).keys()


def test_a_misspelt_default_is_refused():
    class Misspelt(PPO):
        @classmethod
        def defaults(cls, images, continuous):
            return {"num_envs": 2, "clip_raito": 0.1}

    with pytest.raises(SettingError, match=r"Misspelt\.defaults.*clip_raito.*Did you mean clip_ratio"):
        rlkit.train(Misspelt, "CartPole-v1")


class Delayed(DQN):
    halt = None

    def build(self):
        objectives = [Objective(self.loss, ("q/online",), every=2, halt=self.halt)]
        return dataclasses.replace(super().build(), objectives=objectives)


def test_a_delayed_objective_halts_and_sets_priorities(lab, monkeypatch):
    agent = make(lab, Delayed, "dqn", prioritized=True, updates=6, lr=0, priority_alpha=1)
    for scope in ("q/online", "q/target"):
        lab.assign(agent, scope, [0, 0], [0, 0])
    agent.observe([1.0], 0, 7, [1.0], True, False)
    agent.update()
    assert agent.updates == 6 and agent.replay.get_state()["priorities"] == approx([7], abs=1e-4)
    monkeypatch.setattr(Delayed, "halt", ("td_error", -1))
    lab.play(agent := make(lab, Delayed, "dqn", updates=6), Constant(), 1)
    assert agent.updates == 2


@pytest.mark.parametrize("freeze", [(), "actor"])
def test_freezing_the_actor_leaves_the_targets_rate(lab, freeze):
    agent = lab.make("td3", lr=0, updates=4, freeze=freeze)
    lab.assign(agent, "critic/online/0/head/bias", 1)
    lab.play(agent, Constant(True), 1)
    assert lab.flat(agent, "critic/target/0/head/bias") == approx(0.75)  # two moves by τ = 0.5


@pytest.mark.parametrize(
    ("target_update", "moves"), [(None, 2), (parts.Polyak(0.5, after="critic"), 4), (parts.Polyak(0.5), 1)]
)
def test_targets_keep_the_pace_of_their_named_objective_when_another_is_appended(lab, target_update, moves):
    class Extended(TD3):
        def build(self):
            plan, x = super().build(), self.variable("extra/x", [3.0])
            extra = Objective(lambda batch: Loss({"x": tf.square(x)}), ("extra",), "extra", every=4)
            objectives = [*plan.objectives, extra]
            return dataclasses.replace(plan, objectives=objectives, target_update=target_update or plan.target_update)

    agent = make(lab, Extended, "td3", lr=0, updates=4, eager=True)
    lab.assign(agent, "critic/online/0/head/bias", 1)
    lab.play(agent, Constant(True), 1)
    assert lab.flat(agent, "critic/target/0/head/bias") == approx(1 - 0.5**moves)


def test_a_target_update_after_an_unknown_objective_is_refused(lab):
    class Misspelt(TD3):
        def build(self):
            return dataclasses.replace(super().build(), target_update=parts.Polyak(0.5, after="actr"))

    with pytest.raises(SettingError, match="follows the objective 'actr', and the Plan has none of that name"):
        make(lab, Misspelt, "td3")


@pytest.mark.parametrize(
    ("name", "actor", "critic"), [("sac", "actor/online", "critic/target/1"), ("ppo", "policy", "value")]
)
def test_actor_and_critics_can_have_different_torsos(lab, name, actor, critic):
    def kernels(agent, scope):
        return [x.shape for x in lab.weights(agent, f"{scope}/torso/**/kernel").values()]

    inputs = 1 + lab.continuous(name)
    agent = lab.make(name, hidden=[3], critic_hidden=[5, 6])
    assert (kernels(agent, actor), kernels(agent, critic)) == ([(1, 3)], [(inputs, 5), (5, 6)])
    layers = [{"name": "stem", "kind": "dense", "units": 4}, {"name": "block", "kind": "residual", "units": 8}]
    agent = lab.make(name, hidden=[3], critic_layers=layers, eager=True)
    lab.play(agent, Constant(lab.continuous(name)), 3)
    assert agent.updates and (kernels(agent, actor), kernels(agent, critic)) == (
        [(1, 3)],
        [(inputs, 4), (4, 8), (8, 4)],
    )


def test_reset_vars_draws_new_weights_and_the_optimizer_and_targets_follow(lab):
    def trained():
        settings = {"hidden": [3, 3], "optimizer": "adam", "optimizer_args": {}, "freeze": "q/online/torso/dense1"}
        lab.play(agent := lab.make("dqn", eager=True, **settings), Constant(), 8)
        return agent

    agent, mixed = trained(), trained()
    before, q = lab.weights(agent), agent.policy.outputs([1])["q"]
    rlkit.reset_vars(agent, "q/online/head")
    rlkit.reset_vars(mixed, "q/online/head", keep=0.25)
    after = lab.weights(agent)
    assert {path for path in before if not np.array_equal(before[path], after[path])} == set(
        lab.weights(agent, "q/*/head")
    )
    assert not after["q/online/head/bias"].any() and agent.policy.outputs([1])["q"] != approx(q)
    for path, weight in lab.weights(mixed, "q/online/head").items():
        assert weight == approx(0.25 * before[path] + 0.75 * after[path])
        assert np.array_equal(weight, lab.flat(mixed, path.replace("online", "target")).reshape(weight.shape))
    slots = {name: x.any() for name, x in agent.trainer.learner.get_state().items() if "/q/online/" in name}
    assert len(slots) == 8 and all(used == ("torso" in name) for name, used in slots.items())
    rlkit.reset_vars(agent, "q")
    assert np.array_equal(
        lab.flat(agent, "q/online/torso/dense1/kernel"), before["q/online/torso/dense1/kernel"].ravel()
    )
    assert lab.flat(agent, "q/online/head/kernel") != approx(after["q/online/head/kernel"].ravel())
    with pytest.raises(ScopeError, match="frozen or a target"):
        rlkit.reset_vars(agent, "q/target")
    with pytest.raises(SettingError, match="keep"):
        rlkit.reset_vars(agent, "q/online", keep=2)


@pytest.mark.parametrize("name", ["dqn", "a3c", "sac"])
@pytest.mark.parametrize("stop", [48, 60])
def test_hooks_run_at_the_same_steps_and_to_the_same_end_across_a_resume(lab, name, stop):
    steps = []

    def reset(agent):
        steps.append(agent.steps)
        rlkit.reset_vars(agent, "**/head", keep=0.5)

    given = {"hooks": [rlkit.Every(23, reset)], "optimizer": "adam", "optimizer_args": {}, "eager": True}
    given |= {"update_every": 12} if lab.replays(name) else {}
    whole = lab.train(name, "Constant", steps=96, **given)
    first = lab.train(name, "Constant", steps=stop, **given)
    with pytest.raises(SettingError, match="hooks="):
        rlkit.resume(first.path, steps=96)
    resumed = rlkit.resume(first.path, steps=96, hooks=given["hooks"])
    assert steps == [24, 48, 72, 96] * 2
    assert np.array_equal(lab.flat(whole.agent), lab.flat(resumed.agent))


def test_a_hook_changes_how_the_workers_act_but_not_the_policy_of_its_own_step(lab):
    def zero(agent):
        for variable in rlkit.scope_vars(agent, "q/online").values():
            variable.assign(np.zeros(variable.shape))

    run = lab.train("dqn", "Constant", steps=8, hooks=[rlkit.Every(8, zero)], eager=True)
    assert run.policy.outputs([1])["q"].all() and not run.agent.trainer.parameters.any()
    with pytest.raises(SettingError, match=r"rlkit\.Every"):
        lab.train("dqn", "Constant", hooks=zero)


@pytest.mark.parametrize(
    ("agent", "flag", "meant"),
    [
        ("ddpg", "polyak", "tau"),
        ("sac", "alpha", "temperature"),
        ("dqn", "alpha", "priority-alpha"),
        ("ppo", "gae", "gae-lambda"),
    ],
)
def test_the_fields_words_lead_to_the_flag(cli, agent, flag, meant):
    assert f"Did you mean --{meant}?" in cli("train", agent, "CartPole-v1", f"--{flag}", 1).err


def test_the_help_has_the_fields_words(cli):
    text = " ".join((cli("train", "ppo", "--help").out + cli("train", "td3", "--help").out).split())
    assert all(word in text for word in ("GAE", "clip range", "Polyak", "replay buffer", "replay ratio"))
