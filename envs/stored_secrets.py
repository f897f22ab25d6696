"""Gives a stored record of an environment back the secrets that its file leaves out."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError, FileError
from rlkit.system.files import read_json
from rlkit.system.secrets import with_secrets
from rlkit.system.signatures import is_signed


def secrets_statement(secrets: dict[str, str]) -> list[Any]:
    """Returns what is signed for the `secrets` in a `run.json`. They become arguments, and so could name code."""
    return ["secrets", secrets]


def restore_secrets(wrapping: Wrapping, origin: Path | None) -> Wrapping:
    """Returns a wrapping with its secrets, which come from environment variables or else from the policy's run.

    Args:
        wrapping: As a policy file or a recording holds it.
        origin: The policy file, if it is from one.
    """
    secrets = (_secrets_of_run(origin) if origin else {}) | dict(os.environ)
    try:
        restored = with_secrets({"kwargs": wrapping.kwargs, "wrappers": wrapping.wrappers}, secrets)
    except KeyError as error:
        raise EnvError(
            "The environment needs a secret, which only its run's folder holds. Set the environment variable "
            f"{error.args[0]}, or load the policy from that folder."
        ) from None
    return dataclasses.replace(wrapping, **restored)


def _secrets_of_run(policy: Path) -> dict[str, str]:
    run = policy.parent.parent if policy.parent.name == "snapshots" else policy.parent
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, FileError):
        if is_signed(secrets_statement(secrets := read_json(run / "run.json")["secrets"])):
            return dict(secrets)
    return {}
