"""Each test names an undocumented member of another library, and fails if that changes."""

import gymnasium as gym
import pytest
from gymnasium import wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rlkit.envs import inspection
from rlkit.envs.probes import Constant


def test_time_limit_has_max_episode_steps():
    def make():
        return wrappers.TimeLimit(wrappers.TimeLimit(Constant(), 3), 7)

    assert make()._max_episode_steps == 7
    assert (inspection.time_limit(make()), inspection.time_limit(Constant())) == (3, None)
    assert inspection.time_limit(SyncVectorEnv([lambda: wrappers.TimeLimit(Constant(), 3)])) == 3


def test_frame_stack_observation_has_obs_queue():
    env = wrappers.FrameStackObservation(Constant(), 2)
    assert hasattr(env, "obs_queue") and inspection.is_stacked(env) and not inspection.is_stacked(Constant())


def test_normalizers_have_obs_rms_return_rms_and_update_running_mean():
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(Constant()))
    assert {"mean", "count"} <= vars(env.return_rms).keys() & vars(env.env.obs_rms).keys()
    assert len(inspection.running_statistics(env)) == 2 and env.update_running_mean
    env.update_running_mean = False
    assert inspection.running_statistics(env) == {"NormalizeObservation": "normalize_obs"}


def test_transform_reward_has_reward_and_func():
    env = wrappers.ClipReward(Constant(), 0, 1)
    assert callable(env.reward) and callable(env.func)


def test_a_vector_environment_has_autoreset_mode():
    envs = [SyncVectorEnv([Constant], autoreset_mode=mode) for mode in AutoresetMode]
    assert [env.autoreset_mode for env in envs] == list(map(inspection.autoreset_mode, envs)) == list(AutoresetMode)


def test_pettingzoos_base_classes_are_in_pettingzoo_utils_env():
    pettingzoo = pytest.importorskip("pettingzoo")
    assert inspection.is_team(pettingzoo.ParallelEnv()) and inspection.is_team(pettingzoo.AECEnv())
    assert not inspection.is_team(Constant())


def test_atari_environments_have_ale_and_get_action_set():
    ale_py = pytest.importorskip("ale_py")
    assert inspection.runs_ale(gym.make("ALE/Pong-v5")) and not inspection.runs_ale(Constant())
    games = type("Games", (ale_py.AtariVectorEnv,), {"metadata": {}})("pong", 1)
    assert inspection.ale_actions(games)[:2] == [ale_py.Action.NOOP, ale_py.Action.FIRE]
    inspection.stop_ale_threads(games)
