"""Starts Ray on this machine or joins a cluster, or says within seconds why not."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import shutil
import site
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from rlkit.errors import SettingError, install_hint
from rlkit.system.internals import ray_on_loopback
from rlkit.system.process import environment

_SECONDS_TO_ANSWER = 3
_SECONDS_TO_JOIN = 20
_REAL_HOME = "RLKIT_HOME"
_HTTP2_OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_HTTP2_SETTINGS = b"\4"  # the type of the frame with which a server such as Ray's answers
_QUIET = {"logging_level": "error", "log_to_driver": False}
# Ray reads these as it is imported. They keep it on loopback, and stop it from reporting its usage.
_LOCAL_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextlib.contextmanager
def connected(address: str, cpus: int) -> Iterator[ModuleType]:
    """Connects to Ray, and yields the module `ray`. A connection that the caller has made is used, and left open.

    Args:
        address: `local` to start Ray on loopback, `auto` for this machine's cluster, or the HOST:PORT of a head.
        cpus: How many CPUs must be free. A local Ray is started with so many.
    """
    with environment(_LOCAL_ONLY if address == "local" else {}):
        try:
            ray = importlib.import_module("ray")
        except ImportError:
            raise SettingError(f"ray needs Ray, which is missing. {install_hint('ray', 'ray')}") from None
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            if address == "local":
                if not stack.enter_context(ray_on_loopback()):
                    raise SettingError(
                        "rlkit cannot keep this version of Ray on loopback. Upgrade rlkit, or call ray.init yourself."
                    )
                _start_local(ray, cpus)
            else:
                _join(ray, address)
            stack.callback(ray.shutdown)
        _check_free_cpus(ray, cpus)
        yield ray


def real_home() -> dict[str, str]:
    """Returns, in an actor or a task, the variable that restores HOME if a local Ray was started with a stand-in."""
    home = os.environ.get(_REAL_HOME)
    return {"HOME": home} if home else {}


def _check_free_cpus(ray: ModuleType, cpus: int) -> None:
    deadline = time.monotonic() + _SECONDS_TO_ANSWER  # an earlier run's workers may be just ending
    while (free := int(ray.available_resources().get("CPU", 0))) < cpus:
        if time.monotonic() >= deadline:
            raise SettingError(
                f"Each of {cpus} workers needs a CPU, and the Ray cluster has {free} free. "
                "Use fewer workers, or add nodes."
            )
        time.sleep(0.1)


@functools.cache
def _stand_in_home() -> tempfile.TemporaryDirectory[str]:
    """Makes a home folder with the file that stops Ray from querying cloud providers' metadata services.

    Ray keeps its token there too, and a process reads that only once. So there is one such folder for each process.
    """
    home = tempfile.TemporaryDirectory(prefix="rlkit-")
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    if (token := Path.home() / ".ray/auth_token").is_file():
        Path(home.name, ".ray").mkdir()
        shutil.copy(token, Path(home.name, ".ray"))
    return home


def _start_local(ray: ModuleType, cpus: int) -> None:
    # Python looks for what `pip install --user` installed under HOME, unless PYTHONUSERBASE says where.
    homes = {"HOME": _stand_in_home().name, _REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    with environment(_LOCAL_ONLY | homes):
        ray.init("local", num_cpus=cpus, include_dashboard=False, **_QUIET)


def _join(ray: ModuleType, address: str) -> None:
    """Joins a cluster in a thread that can be given up on, since Ray itself would retry for many minutes."""
    if address != "auto":
        _check_answers(address)
    faults: list[Exception] = []

    def init() -> None:
        try:
            ray.init(address, **_QUIET)
        except Exception as error:
            faults.append(error)

    thread = threading.Thread(target=init, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_JOIN)
    if faults or thread.is_alive():
        cause = f"no answer in {_SECONDS_TO_JOIN} seconds"
        if faults:
            cause = str(faults[0]).partition("\n")[0].rstrip(".")
        raise SettingError(
            f"Cannot join the Ray cluster at {address}: {cause}. Run rlkit on one of its nodes, with the same "
            "versions of Python and Ray and the same token; `ray status` shows whether it is up."
        )


def _check_answers(address: str) -> None:
    """Refuses an address at which no HTTP/2 server answers. Ray's head speaks gRPC, which runs on HTTP/2."""
    host, _, port = address.rpartition(":")
    if "/" in address or not host or not (port.isdecimal() and 0 < int(port) < 2**16):
        raise SettingError(f"ray is {address!r}, but must be local, auto, or the HOST:PORT of a cluster's head.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER) as connection:
            connection.sendall(_HTTP2_OPENING)
            if connection.recv(4, socket.MSG_WAITALL)[3:] != _HTTP2_SETTINGS:
                raise OSError("something else listens there")
    except (OSError, UnicodeError) as error:
        raise SettingError(
            f"No Ray cluster answers at {address} ({error}). Give the address that `ray start --head` printed, "
            "or local to start Ray on this machine."
        ) from None
