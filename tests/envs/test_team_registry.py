"""Ids in PettingZoo's own registry."""

import cloudpickle
import pettingzoo
import pytest

from rlkit.envs.source import EnvSource, Wrapping
from rlkit.errors import EnvError

pytestmark = pytest.mark.skipif(not hasattr(pettingzoo, "parallel_registry"), reason="this PettingZoo has no registry")


@pytest.mark.parametrize(
    ("text", "stored", "agents"),
    [
        ("pettingzoo:classic/rps-v2", "pettingzoo:classic/rps-v2", 2),
        ("classic/rps", "classic/rps-v2", 2),
        ("mpe2:mpe/simple_spread_v4", "mpe2:mpe/simple_spread-v4", 3),
    ],
)
def test_an_id_is_found_and_stored_with_its_version(text, stored, agents):
    source = cloudpickle.loads(cloudpickle.dumps(EnvSource(text, Wrapping({"max_cycles": 1}))))
    batch = source.make_batch(1, 0)
    batch.reset()
    assert source.id == stored and batch.step([0] * agents).ends.is_last.tolist() == [True] * agents


@pytest.mark.parametrize(
    ("text", "kwargs", "message"),
    [
        ("pettingzoo:classic/rps-v0", {}, "Did you mean classic/rps-v2"),
        ("classic/rps", {"rounds": 3}, "Check env_kwargs"),
    ],
)
def test_what_cannot_be_made_is_explained(text, kwargs, message):
    with pytest.raises(EnvError, match=message):
        EnvSource(text, Wrapping(kwargs)).make_batch(1, 0)
