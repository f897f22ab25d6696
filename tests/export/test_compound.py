"""Exports of policies with Dict and Tuple actions, and of teams' policies."""

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import PPO
from rlkit.export.runtimes import RUNTIMES

ACTED = spaces.Dict(
    {"tool": spaces.Discrete(3, start=-1), "Left arm": spaces.Tuple([spaces.Box(0, 10, (2,)), spaces.MultiBinary(2)])}
)


def exported(policy, format, inputs):
    pytest.importorskip({"onnx": "onnxruntime", "litert-micro": "tflite_micro"}.get(format, "tensorflow"))
    return RUNTIMES[format](rlkit.export_policy(policy, "model", format, mask="mask" in inputs))(inputs)


@pytest.mark.parametrize("format", RUNTIMES)
def test_each_part_matches_numpy(format):
    rng = np.random.default_rng(0)
    policy = PPO(spaces.Box(-1, 1, (3,)), ACTED, hidden=[4], memory="gru", memory_size=2).policy
    for weight in policy.weights.values():
        weight[...] = rng.normal(0, 0.3, weight.shape)
    obs, mask = np.float32(rng.normal(size=(8, 3))), rng.random((8, 7)) < 0.6
    found = exported(policy, format, {"observation": obs, "mask": mask, "state": np.zeros((8, 4), np.float32)})
    actions, state = policy.act_batch(obs, mask=mask)
    rows = [policy.outputs(*row) for row in zip(obs, mask)]
    expected = {k.lower().replace("/", "_").replace(" ", "_"): [row[k] for row in rows] for k in rows[0]}
    expected |= {f"action_left_arm_{index}": part for index, part in enumerate(actions["Left arm"])}
    expected |= {"action_tool": actions["tool"], "next_state": state}
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=1e-4, err_msg=name)


def test_a_teams_policy_takes_the_agents_place_and_no_global_state():
    chosen = {"agent_id": True, "global_state": True, "num_envs": 1, "hidden": [4], "eager": True, "eval_every": 0}
    policy = rlkit.train("a3c", "rlkit.envs.team_probes:Shifts", steps=10, summaries="none", **chosen).policy
    obs = np.float32([[7, 1, 2]] * 2)
    found = exported(policy, "onnx", {"observation": obs, "agent_id": np.int64([2, 0])})
    expected = [each["probs"] for each in policy.outputs({"late": obs[0], "early": obs[1]}).values()]
    np.testing.assert_allclose(found["probs"], expected, atol=1e-6)
    assert np.abs(expected[0] - expected[1]).max() > 1e-5
