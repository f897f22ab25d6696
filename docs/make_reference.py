"""Writes reference.md from the settings' dataclasses."""

import dataclasses
from pathlib import Path

from rlkit.agent.actor_critic import ActorCriticSettings
from rlkit.agent.critics import CriticSettings
from rlkit.agent.settings import AgentSettings, OffPolicySettings
from rlkit.agents.ddpg import DDPGSettings
from rlkit.agents.dqn import DQNSettings
from rlkit.agents.ppo import PPOSettings
from rlkit.agents.sac import SACSettings
from rlkit.config import fields, registry
from rlkit.config.run_settings import RunSettings

# Each section shows the fields of a class that its bases in earlier sections lack.
SECTIONS = {
    "The run": RunSettings,
    "Every agent": AgentSettings,
    "A3C and PPO": ActorCriticSettings,
    "PPO": PPOSettings,
    "DQN, DDPG, TD3 and SAC": OffPolicySettings,
    "DQN": DQNSettings,
    "DDPG, TD3 and SAC": CriticSettings,
    "DDPG and TD3": DDPGSettings,
    "SAC": SACSettings,
}
OPENING = """\
# Reference of the settings

`python docs/make_reference.py` writes this page from the code. [Settings](settings.md) explains how values are written.
An agent [changes some defaults](#what-each-agent-changes) to suit the spaces, and a recipe goes on top of that.
"""


def reference() -> str:
    lines = [OPENING]
    for title, cls in SECTIONS.items():
        inherited = {name for base in cls.__mro__[1:] if base in SECTIONS.values() for name in fields.hints(base)}
        defaults = fields.plain(fields.build(cls, {}, title))
        lines += [f"## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        for field in dataclasses.fields(cls):
            if field.name not in inherited:
                lines.append(f"| `{field.name}` | `{defaults[field.name]}` | {field.metadata['help']} |")
        lines.append("")
    lines += ["## What each agent changes\n", "| Agent | Observations | Actions | Defaults |", "|---|---|---|---|"]
    for name in ("a3c", "ppo", "dqn", "ddpg", "td3", "sac"):
        agent = registry.find(name)
        for images in (False, True):
            for kind in [kind for kind in ("discrete", "box") if kind in agent.actions]:
                changed = ", ".join(f"`{k}={v}`" for k, v in sorted(agent.defaults(images, kind == "box").items()))
                lines.append(f"| {name} | {'images' if images else 'others'} | {kind} | {changed} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
