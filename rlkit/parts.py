"""What an agent is made of. rlkit's own agents import nothing else, and nor need yours."""

from rlkit import losses
from rlkit.agent.actor_critic import ActorCritic, ActorCriticSettings
from rlkit.agent.agent import Plan
from rlkit.agent.critics import Critics, CriticSettings
from rlkit.agent.epochs import EpochAgent, EpochSettings
from rlkit.agent.off_policy import Hard, OffPolicyAgent, OffPolicySettings, Soft, Transitions
from rlkit.agent.on_policy import OnPolicyAgent, Sequences
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.learner.objective import Loss, Objective
from rlkit.losses.distributions import squashed_sample
from rlkit.networks.layers import Constant, Dense, Dueling, Layer, Mean
from rlkit.policy.exploration import ActionNoise, AfterWarmup, EpsilonGreedy, Recorded
from rlkit.policy.heads import Deterministic, QValues, Squashed
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, tf

__all__ = [
    "ILLEGAL",
    "ActionNoise",
    "ActorCritic",
    "ActorCriticSettings",
    "AfterWarmup",
    "Constant",
    "CriticSettings",
    "Critics",
    "Dense",
    "Deterministic",
    "Dueling",
    "EpochAgent",
    "EpochSettings",
    "EpsilonGreedy",
    "Hard",
    "Layer",
    "Loss",
    "Mean",
    "Objective",
    "OffPolicyAgent",
    "OffPolicySettings",
    "OnPolicyAgent",
    "Plan",
    "QValues",
    "Recorded",
    "Schedule",
    "Sequences",
    "Soft",
    "Squashed",
    "Tensor",
    "Transitions",
    "losses",
    "setting",
    "squashed_sample",
    "tf",
]
