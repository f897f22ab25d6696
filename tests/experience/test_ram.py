import re
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rlkit.agents import DQN
from rlkit.errors import SettingError
from rlkit.experience import ram

STAT = "anon 400\nactive_file 100\ninactive_file 150\nslab_reclaimable 50\n"


@pytest.mark.parametrize(
    ("limit", "current", "free"), [(1000, 700, 600), (300, 700, 0), (1000, None, 1000), ("max", 700, 5000)]
)
def test_what_a_container_holds_is_not_free(limit, current, free, tmp_path, monkeypatch):
    monkeypatch.setattr(ram, "_CGROUP", tmp_path)
    monkeypatch.setattr(ram.psutil, "virtual_memory", lambda: SimpleNamespace(available=5000))
    for name, content in {"max": limit, "current": current, "stat": STAT}.items():
        if content is not None:
            (tmp_path / f"memory.{name}").write_text(str(content))
    assert ram.available_bytes() == free


def test_the_estimate_takes_in_masks_and_short_episodes_and_refuses_them_in_time(monkeypatch):
    def estimates(agent):
        return [float(re.search(r"takes (\S+) GB", x)[1]) for x in agent.notices if "GB" in x]

    def masked(**settings):
        agent = DQN(spaces.Box(0, 1, (1,)), spaces.Discrete(1000), hidden=[], update_every=1, **settings)
        agent.observe([0], 0, 0, [0], False, False, np.ones(1000, np.int8))
        return agent

    assert estimates(masked(replay_size=100_000)) == [0, 0.03]  # two masks of 125 bytes each
    pixels = spaces.Box(0, 255, (1, 32, 32), np.uint8)
    agent = DQN(pixels, spaces.Discrete(2), replay_size=100_000, update_every=100, warmup=10**6)
    for _ in range(1100):  # episodes of one step keep two frames for each
        agent.observe(pixels.low, 0, 0, pixels.high, True, False)
    assert estimates(agent) == [0.1, 0.21]
    monkeypatch.setattr(ram, "available_bytes", lambda: 10**8)
    with pytest.raises(SettingError, match=r"0\.28 GB.*Set replay_size"):
        masked()


def test_counts_that_are_absurd_only_together_are_refused():
    agent = DQN(spaces.Box(0, 1, (1,)), spaces.Discrete(2), batch_size=10**6, updates=10**5)
    with pytest.raises(SettingError, match=r"burst would hold 100,000,000,000.*Lower updates"):
        agent.act([0])
