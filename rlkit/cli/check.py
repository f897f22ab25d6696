"""`rlkit check` says what is wrong with an environment or with a run."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import rlkit
from rlkit.cli.flags import add_flag, as_keywords
from rlkit.cli.parsing import Parser
from rlkit.config import fields
from rlkit.errors import printable
from rlkit.tools.check import CheckSettings


def main(words: Sequence[str]) -> int:
    """Returns the exit code, which is 1 if there is a finding."""
    parser = Parser("check", "rlkit check ENV|RUN [--json] [--SETTING VALUE ...]")
    parser.add_argument("target", metavar="ENV|RUN", help="an environment as `train` takes it, or a run's folder")
    parser.add_argument("--json", action="store_true", help="print the findings and the facts as JSON")
    parser.add_argument("--env", metavar="ENV", help="for a run: the environment on which its policies play anew")
    group = parser.add_argument_group("for an environment, as in `rlkit train`")
    parser.add_argument("--config", metavar="FILE", group=group, help="settings in TOML; flags win over them")
    for field in dataclasses.fields(CheckSettings):
        add_flag(parser, group, field, fields.hints(CheckSettings)[field.name])
    values = vars(parser.parse(words))
    as_json = values.pop("json")
    report = rlkit.check(values.pop("target"), **as_keywords(values))
    print(json.dumps(dataclasses.asdict(report)) if as_json else "\n".join(map(printable, str(report).splitlines())))
    return 1 if report.findings else 0
