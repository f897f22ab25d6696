"""Integers among a batch's extras are never rounded."""

import numpy as np
import pytest

from rlkit.envs.infos import ListInfos
from rlkit.errors import SpaceError
from rlkit.experience.collector import read_info
from rlkit.learner.compiled import Compiled, Feed
from rlkit.system.backend import find_device


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_they_enter_a_compiled_call_exactly(dtype):
    ids = np.array([2**24 + 1, np.iinfo(dtype).max], dtype)
    call = Compiled(lambda feed: feed.per_update["extras"]["id"], find_device("auto"), xla=False, eager=False)
    arrived = call(Feed({"extras": {"id": ids}, "reward": np.ones(2)}, {}, {}, {}, {})).numpy()
    assert arrived.dtype == dtype and arrived.tolist() == ids.tolist()


def test_one_in_an_info_that_float32_would_round_is_refused():
    def read(number):
        return read_info(ListInfos([{"id": number}]), ["id"], np.ones(1, bool))["extras/info/id"].item()

    assert read(2**24) == read(2.0**24 + 1) == 2**24
    with pytest.raises(SpaceError, match="would round 16777217"):
        read(2**24 + 1)
