"""What an agent is made of: rlkit's own are written with these names, and yours need no others."""

from rlkit import losses
from rlkit.agent.actor_critic import ActorCritic, ActorCriticSettings
from rlkit.agent.agent import Agent
from rlkit.agent.categorical_critics import RETURN_BOUND, CategoricalCritics
from rlkit.agent.critic_agent import CriticAgent
from rlkit.agent.critics import Critics, CriticSettings
from rlkit.agent.plan import Plan
from rlkit.agent.settings import AgentSettings, EpochSettings, OffPolicySettings, OnPolicySettings
from rlkit.agent.shared_encoder import SharedEncoder
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.experience.on_policy import AsyncGradients, Epochs, Rollouts
from rlkit.experience.replay import Replay
from rlkit.experience.source import Burst, Experience
from rlkit.learner.batches import Sequences, Transitions
from rlkit.learner.objective import Loss, Objective
from rlkit.learner.targets import PeriodicCopy, Polyak, TargetUpdate
from rlkit.losses.distributions import categorical, categorical_kl, gaussian, squashed_sample
from rlkit.losses.offline import dataset_weight
from rlkit.networks.layers import (
    GRU,
    Add,
    Append,
    Attention,
    AveragePool,
    BatchNorm,
    Constant,
    Conv,
    Dense,
    Dropout,
    Dueling,
    Embedding,
    Expectation,
    Flatten,
    Layer,
    LayerNorm,
    MaxPool,
    Mean,
    Pool,
    Residual,
    RMSNorm,
    Slots,
)
from rlkit.policy.exploration import (
    ActionNoise,
    AfterWarmup,
    EpsilonGreedy,
    Exploration,
    HeldEpsilonGreedy,
    HeldNoise,
    Recorded,
)
from rlkit.policy.heads import Categorical, Deterministic, Gaussian, Joint, QValues, Squashed
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, keras, tf

__all__ = [
    "GRU",
    "ILLEGAL",
    "RETURN_BOUND",
    "ActionNoise",
    "ActorCritic",
    "ActorCriticSettings",
    "Add",
    "AfterWarmup",
    "Agent",
    "AgentSettings",
    "Append",
    "AsyncGradients",
    "Attention",
    "AveragePool",
    "BatchNorm",
    "Burst",
    "Categorical",
    "CategoricalCritics",
    "Constant",
    "Conv",
    "CriticAgent",
    "CriticSettings",
    "Critics",
    "Dense",
    "Deterministic",
    "Dropout",
    "Dueling",
    "Embedding",
    "EpochSettings",
    "Epochs",
    "EpsilonGreedy",
    "Expectation",
    "Experience",
    "Exploration",
    "Flatten",
    "Gaussian",
    "HeldEpsilonGreedy",
    "HeldNoise",
    "Joint",
    "Layer",
    "LayerNorm",
    "Loss",
    "MaxPool",
    "Mean",
    "Objective",
    "OffPolicySettings",
    "OnPolicySettings",
    "PeriodicCopy",
    "Plan",
    "Polyak",
    "Pool",
    "QValues",
    "RMSNorm",
    "Recorded",
    "Replay",
    "Residual",
    "Rollouts",
    "Schedule",
    "Sequences",
    "SharedEncoder",
    "Slots",
    "Squashed",
    "TargetUpdate",
    "Tensor",
    "Transitions",
    "categorical",
    "categorical_kl",
    "dataset_weight",
    "gaussian",
    "keras",
    "losses",
    "setting",
    "squashed_sample",
    "tf",
]
