import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import rlkit
import rlkit.envs.applied

IDS = [name for name in gym.registry if name.startswith("Applied/")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", IDS)
def test_a_tasks_reference_beats_its_naive_rule(name):
    task = gym.make(name).unwrapped
    lead = rlkit.compare({"reference": task.reference, "naive": task.naive}, name, episodes=20).differences["naive"]
    assert lead.low > 0
    if "Scheduling" not in name and "Tour" not in name:  # Gymnasium's check takes actions that are not legal there
        check_env(task, skip_render_check=True)
