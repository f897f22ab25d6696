"""A real Ray cluster that cannot reach anything but loopback, for tests and benchmarks."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock


def require_loopback_alone() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Ray contacts outside addresses. Run this through `make test-ray` or `make bench-ray`.")


@contextlib.contextmanager
def cluster(cpus_a_node: int) -> Iterator[Any]:
    """A head without CPUs, and two nodes."""
    require_loopback_alone()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata services
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "", "HOME": home, "RAY_TMPDIR": home}
        quiet |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        with mock.patch.dict(os.environ, quiet):
            from ray.cluster_utils import Cluster

            made = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
            try:
                for _ in range(2):
                    made.add_node(num_cpus=cpus_a_node)
                yield made
            finally:
                made.shutdown()
