"""PettingZoo environments, whose agents share one policy."""

import json
import pickle
import sys

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

import rlkit
from rlkit.config import registry
from rlkit.envs.source import EnvSource, Wrapping
from rlkit.envs.team_probes import STAYS, Shifts
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.experience.collector import Collector
from rlkit.experience.sampling import NStep, Windows, read_transitions
from rlkit.system.backend import tf
from rlkit.training.resolving import resolve

SHIFTS, SCORE = "rlkit.envs.team_probes:Shifts", (4 + 12 + 9) / 3
RUN = {"num_envs": 2, "eval_episodes": 3, "summaries": "none", "progress": False, "hidden": [4], "eager": True}
REPLAY = {"warmup": 8, "update_every": 24, "updates": 1, "batch_size": 4, "replay_size": 200}
BOX = REPLAY | {"env_kwargs": {"continuous": True}}
ROLLOUTS = {"rollout_length": 5, "memory": "gru", "memory_size": 3}
AGENTS = {"dqn": REPLAY, "ddpg": BOX, "td3": BOX, "sac": BOX, "a3c": ROLLOUTS, "ppo": ROLLOUTS | {"epochs": 1}}


def stay_of(agent, time):
    return next(stay for stay in list(STAYS.values())[int(agent)] if stay[0] <= time < stay[1])


def on_shifts(name, wrapping=None, **settings):
    """An agent, and a function that has it store a rollout of some length from two copies of `Shifts`."""
    envs = EnvSource(Shifts, wrapping, ()).make_batch(2, 0)
    agent = registry.find(name)(envs.observation_space, envs.action_space, hidden=[4], eager=True, **settings)
    agent.trainer.source.start(envs.num_envs, 1, 1)
    collector = Collector(envs, agent.trainer.policy.model, agent.plan.exploration, 0)
    return agent, lambda length: agent.trainer.store(collector.collect(length, 0)[0])


def test_no_stored_transition_or_n_step_return_crosses_agents_or_episodes():
    agent, collect = on_shifts("dqn", replay_size=100)
    for length in (1, 4, 2, 5):
        collect(length)
    assert agent.steps == len(agent.replay) == 2 * 2 * (4 + 6 + 3)
    windows, columns = Windows(agent.replay, np.array(agent.replay.live), 0, 2), np.zeros((agent.steps, 1), int)
    rows, _ = read_transitions(windows, agent.replay.keys, columns, NStep(3, 0.5, lambda rewards: rewards))
    assert len({tuple(obs) for obs in rows["obs/vector"]}) == agent.steps
    for index, (episode, who, time) in enumerate(rows["obs/vector"].tolist()):
        _, end, kind = stay_of(who, time)
        steps = min(3, end - time)
        assert rows["next/obs/vector"][index].tolist() == [episode, who, time + steps]
        assert rows["reward"][index] == (who + 1) * (2 - 2 * 0.5**steps)
        assert rows["discount"][index] == (0 if time + steps == end and kind == "terminated" else 0.5**steps)
        assert rows["next/mask"][index].argmin() == (who + time + steps) % 3


@pytest.mark.parametrize("global_state", [False, True])
def test_each_agents_return_ends_with_its_own_stay(global_state):
    """The value is the time, in the observation or else in the state, and λ is 1."""
    seen = []

    def note(batch, outputs):
        seen.extend(np.c_[batch.obs["vector"], outputs["advantage"]][batch.weight.numpy() > 0].tolist())
        return outputs["advantage"]

    chosen = {"gamma": 0.5, "gae_lambda": 1, "normalize_obs": False, "normalize_reward": False, "critic_hidden": []}
    agent, collect = on_shifts("a3c", Wrapping(global_state=global_state), metrics={"note": note}, **chosen)
    kernel = [0, 0, 0, 0, 1] if global_state else [0, 0, 1]
    rlkit.scope_vars(agent, "value")["value/head/kernel"].assign(np.float32(kernel)[:, None])
    agent.trainer.refresh()
    collect(12)
    agent.update()
    assert len(seen) == 52
    for _, who, time, advantage in seen:
        _, end, kind = stay_of(who, time)
        fade = 0.5 ** (end - time)
        assert advantage == pytest.approx((who + 1) * (2 - 2 * fade) + fade * end * (kind == "truncated") - time)


def test_each_agent_has_its_own_memory_in_learning_and_in_the_loaded_policy():
    seen = {}

    def note(batch, outputs):
        rows = zip(batch.obs["vector"].numpy()[:, -3:].tolist(), outputs["value"].numpy(), batch.weight.numpy())
        seen.update({tuple(obs): value for obs, value, weight in rows if weight})
        return tf.abs(outputs["log_ratio"]) * batch.weight

    make = variant(episode=property(lambda self: 0, lambda self, value: None))  # so that all episodes are alike
    chosen = RUN | AGENTS["ppo"] | {"lr": 0.0, "normalize_obs": False, "agent_id": True, "batch_size": 30}
    run = rlkit.train("ppo", make, steps=60, metrics={"gap": note}, **chosen)
    assert json.loads((run.path / "metrics.jsonl").read_text().splitlines()[-1])["train/gap"] < 1e-6
    policy, env = rlkit.load_policy(run.path), make()
    obs, infos = env.reset()
    while env.agents:
        obs = {agent: obs[agent] for agent in reversed(env.agents)}
        for agent, outputs in policy.outputs(obs).items():
            assert outputs["value"] == pytest.approx(seen.pop(tuple(obs[agent].tolist())), abs=1e-5)
        obs, _, _, _, infos = env.step(policy.act(obs, {agent: infos[agent]["action_mask"] for agent in obs}))
        policy = pickle.loads(pickle.dumps(policy))
    assert not seen


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_trains_evaluates_and_resumes_exactly(name):
    chosen = RUN | AGENTS[name] | {"agent_id": True, "frame_stack": 2, "info_keys": ["time"], "lr": 0.01}
    chosen |= {"global_state": name == "ppo", "eval_every": 40} | ({"epsilon": 0.5} if name == "dqn" else {})
    whole = rlkit.train(name, SHIFTS, steps=80, **chosen)
    resumed = rlkit.resume(rlkit.train(name, SHIFTS, steps=40, **chosen).path, steps=80)
    assert whole.agent.updates > 0
    for path, weight in whole.agent.policy.weights.items():
        np.testing.assert_array_equal(weight, resumed.agent.policy.weights[path])
    episodes = [json.loads(line) for line in (resumed.path / "episodes.jsonl").read_text().splitlines()]
    assert [(each["return"], each["length"]) for each in episodes] == [(pytest.approx(SCORE), 6)] * len(episodes)
    assert 13 * len(episodes) <= whole.agent.steps < 13 * (len(episodes) + 2)
    last = json.loads((whole.path / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["eval/return"], last["eval/info/time"]) == pytest.approx((SCORE, (6 + 6 + 4) / 3))


@pytest.mark.parametrize("name", ["a3c", "ppo"])
def test_workers_and_the_commands(name, cli):
    chosen = RUN | AGENTS[name] | {"global_state": True, "agent_id": True}
    run = rlkit.train(name, SHIFTS, steps=100, workers=2, **chosen)
    assert run.agent.updates > 0 and run.policy.info["return"] == pytest.approx(SCORE)
    assert "8.33" in cli("eval", run.path).out and "8.33" in cli("play", run.path, "--video", "team.gif").out
    assert "value/head" in cli("describe", run.path).out


def test_a_box_observation_with_a_global_state_and_no_identities_is_evaluated_and_acted_on():
    run = rlkit.train("ppo", SHIFTS, steps=30, global_state=True, **RUN | AGENTS["ppo"])
    policy, env = rlkit.load_policy(run), Shifts()
    assert (run.score, rlkit.evaluate(policy).mean) == pytest.approx((SCORE, SCORE))
    obs, infos = env.reset()
    masks = {agent: infos[agent]["action_mask"] for agent in obs}
    actions = policy.act(obs, masks)
    assert actions.keys() == obs.keys() and all(masks[agent][action] for agent, action in actions.items())


class Roles(ParallelEnv):
    """One step, in which all see the same. Agent i earns 1 for action i, and a coin that only `state()` shows."""

    possible_agents, metadata, state_space = (0, 1, 2), {}, spaces.Discrete(2)

    def observation_space(self, agent):
        return spaces.Dict(view=spaces.Discrete(1), action_mask=spaces.MultiBinary(4))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, self.coin = list(self.possible_agents), np.random.default_rng(seed).integers(2)
        return {agent: {"view": 0, "action_mask": np.int8([1, 1, 1, 0])} for agent in self.agents}, {}

    def step(self, actions):
        assert 3 not in actions.values()
        self.agents, rewards = [], {agent: self.coin + (action == agent) for agent, action in actions.items()}
        return {}, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}

    def state(self):
        return self.coin


def test_identities_tell_agents_apart_and_only_the_value_reads_the_state():
    chosen = {"agent_id": True, "global_state": True, "obs_keys": ["view"], "lr": 0.02, "normalize_reward": False}
    run = rlkit.train("a3c", Roles, steps=4000, **RUN | chosen | {"eager": False, "hidden": [16], "entropy": 0})
    policy = rlkit.load_policy(run.path, last=True)
    assert policy.act(Roles().reset()[0]) == {0: 0, 1: 1, 2: 2}
    assert [best for ((best, _),) in policy.top_k(Roles().reset()[0], 1).values()] == [0, 1, 2]
    assert not any(path.startswith("value") for path in policy.weights)
    inputs = {"vector": np.float32([[0, 1, 0, 1]] * 2), "global_state": np.eye(2, dtype=np.float32)}
    np.testing.assert_allclose(run.agent.networks["value"](inputs)["value"], [[1], [2]], atol=0.1)
    stateless = type("Stateless", (Roles,), {"state_space": None, "state": None})
    assert 1 <= rlkit.evaluate(policy, stateless).mean <= 2
    obs = Roles().reset()[0][0]
    assert policy.act_batch([(2, obs), (0, obs)])[0].tolist() == [2, 0]
    for wrong, message in [({7: obs}, "knows no agent 7"), ([obs], "dicts by agent")]:
        with pytest.raises(SpaceError, match=message):
            policy.act(wrong)


def test_a_repeat_stops_when_the_team_changes_and_a_stack_starts_afresh():
    wrapping = Wrapping({"continuous": True}, frame_stack=2, max_episode_steps=5, action_repeat=3)
    env, seen = EnvSource(Shifts, wrapping).make_env(), []
    env.reset(seed=0)
    while env.agents:
        obs, rewards, terminated, truncated, _ = env.step(dict.fromkeys(STAYS, np.float32([0])))
        seen.append((rewards["steady"], obs["early"][:, 2].tolist() if "early" in obs else None))
    assert seen == [(2, [0, 1]), (2, [1, 2]), (4, [4, 4]), (2, [4, 5])]
    assert truncated == {"early": True, "steady": True} and not any(terminated.values())


class Doubled(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {agent: 2 * reward for agent, reward in rewards.items()}, *rest


def test_wrappers_change_what_is_learnt_from_and_not_the_score(monkeypatch):
    monkeypatch.setattr(sys.modules[Shifts.__module__], "Doubled", Doubled, raising=False)
    doubled = ["rlkit.envs.team_probes:Doubled"]
    run = rlkit.train("dqn", SHIFTS, steps=30, train_wrappers=doubled, **RUN, **REPLAY)
    assert set(run.agent.replay.rows(run.agent.replay.live)["reward"]) == {2, 4, 6}
    assert json.loads((run.path / "episodes.jsonl").read_text().splitlines()[0])["return"] == pytest.approx(SCORE)
    policy = rlkit.train("dqn", SHIFTS, steps=8, wrappers=doubled, **RUN, **REPLAY).policy
    assert rlkit.evaluate(policy).mean == pytest.approx(SCORE)
    with pytest.warns(UserWarning, match="stopped at the cap of 2 steps"):
        assert rlkit.evaluate(policy, max_steps=2).mean == pytest.approx((2 + 4 + 3) / 3)


def test_a_team_that_the_policy_made_has_the_same_score(monkeypatch):
    monkeypatch.setattr(sys.modules[Shifts.__module__], "Doubled", Doubled, raising=False)
    wrapping = {"wrappers": ["rlkit.envs.team_probes:Doubled"], "frame_stack": 2}
    policy = rlkit.train("dqn", SHIFTS, steps=8, **wrapping, **RUN, **REPLAY).policy
    assert rlkit.evaluate(policy, policy.make_env).mean == pytest.approx(SCORE)


def test_simple_spread_runs_by_either_interface_and_has_a_recipe():
    for factory in ("env", "parallel_env"):
        envs = EnvSource(f"mpe2.simple_spread_v4:{factory}").make_batch(2, 0)
        envs.reset()
        ends = [envs.step([0] * 6).ends for _ in range(25)]
        assert [len(each.team_episodes) if each else 0 for each in ends] == [0] * 24 + [2]
    assert resolve("ppo", "mpe2.simple_spread_v4:parallel_env", {}, {}).run.recipe != "none"


def test_auto_picks_by_one_agents_spaces_and_ppo_for_a_centralised_critic():
    cases = [{}, {"env_kwargs": {"continuous": True}}, {"global_state": True}]
    assert [resolve("auto", SHIFTS, values, {}).agent_name for values in cases] == ["dqn", "sac", "ppo"]


def variant(**members):
    return type("Variant", (Shifts,), members)


def altered(change):
    return variant(step=lambda self, actions: change(*Shifts.step(self, actions)))


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        ("mpe2.simple_adversary_v3:parallel_env", {}, EnvError, "one observation_space.*Pad them with"),
        (variant(action_space=lambda self, a: spaces.Discrete(len(a))), {}, EnvError, "'early' has Discrete.5"),
        (Shifts(), {}, EnvError, "pass something that makes one"),
        (SHIFTS, {"wrappers": ["ClipReward(0, 1)"]}, EnvError, "PettingZoo wrapper"),
        ("CartPole-v1", {"agent_id": True}, EnvError, "are for PettingZoo"),
        (type("No", (Roles,), {"state_space": None}), {"global_state": True}, EnvError, "no state_space"),
        (type("No", (Roles,), {"possible_agents": ()}), {}, EnvError, "no possible_agents"),
        (SHIFTS, {"global_state": True, "shared": True}, SettingError, "shared to false"),
        (SHIFTS, {"global_state": True, "agent": "dqn"}, SettingError, "Use ppo or a3c"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(env, settings, error, message, tmp_path):
    settings = dict(settings)
    with pytest.raises(error, match=message):
        rlkit.train(settings.pop("agent", "ppo"), env, out="run", **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (altered(lambda *result: result[:4]), r"Variant: step\(\) must return \(observations, rewards, terminations"),
        (altered(lambda obs, *rest: ({}, *rest)), "no observation for 'early'"),
        (altered(lambda obs, *rest: ({a: x[:2] for a, x in obs.items()}, *rest)), r"observation must be .* \(3,\)"),
        (altered(lambda obs, r, *rest: (obs, r | {"steady": np.nan}, *rest)), "at step 4, the reward must be finite"),
        (altered(lambda obs, r, *rest: (obs, r | {"steady": [1, 2]}, *rest)), "'steady' one number"),
        (variant(state=lambda self: [np.nan, 0]), r"state\(\) must be finite"),
    ],
)
def test_a_broken_contract_is_named(env, message):
    with pytest.raises(EnvError, match=message):
        rlkit.train("a3c", env, steps=20, global_state=True, agent_id=True, **RUN)
