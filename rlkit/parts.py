"""What an agent is made of. rlkit's own agents import nothing else, and nor need yours."""

from rlkit.acting.actions import ILLEGAL
from rlkit.acting.exploration import ActionNoise, AfterWarmup, EpsilonGreedy, Recorded
from rlkit.acting.heads import Deterministic, QValues, Squashed
from rlkit.acting.layers import Constant, Dense, Dueling, Layer, Mean
from rlkit.learning import losses
from rlkit.learning.actor_critic import ActorCritic, ActorCriticSettings
from rlkit.learning.agent import Plan
from rlkit.learning.backend import Tensor, tf
from rlkit.learning.critics import Critics, CriticSettings
from rlkit.learning.distributions import squashed_sample
from rlkit.learning.epochs import EpochAgent, EpochSettings
from rlkit.learning.objective import Loss, Objective
from rlkit.learning.off_policy import Hard, OffPolicyAgent, OffPolicySettings, Soft, Transitions
from rlkit.learning.on_policy import OnPolicyAgent, Sequences
from rlkit.schedules import Schedule
from rlkit.settings import setting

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
