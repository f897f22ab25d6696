"""A local Ray, with a mock in its place."""

import os
import sys
import types
from unittest import mock

import pytest

from rlkit.errors import SettingError
from rlkit.workers.runtimes.ray_connection import connected


def test_a_ray_that_the_program_imported_first_stays_on_loopback_or_is_refused(monkeypatch):
    constants, seen = types.SimpleNamespace(ENABLE_RAY_CLUSTER=True, RAY_ENABLE_UV_RUN_RUNTIME_ENV=True), []
    ray = mock.Mock(is_initialized=lambda: False, available_resources=lambda: {"CPU": 1})
    ray.init = lambda *_, **__: seen.append([*vars(constants).values(), os.environ["RAY_USAGE_STATS_ENABLED"]])
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "ray._private.ray_constants", constants)
    with connected("local", 1):
        assert seen == [[False, False, "0"]] and not constants.ENABLE_RAY_CLUSTER
    assert constants.ENABLE_RAY_CLUSTER and ray.shutdown.called
    del constants.ENABLE_RAY_CLUSTER
    with pytest.raises(SettingError, match="loopback"), connected("local", 1):
        pass
    assert len(seen) == 1
