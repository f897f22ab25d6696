"""A new agent in a package of its own.

pip install ./examples/new_agent
rlkit train soft-q CartPole-v1 --temperature 0.05
"""

from dataclasses import dataclass

from rlkit.parts import (
    ILLEGAL,
    Agent,
    Dense,
    EpsilonGreedy,
    Loss,
    Objective,
    OffPolicySettings,
    Plan,
    Polyak,
    QValues,
    Replay,
    Schedule,
    losses,
    setting,
    tf,
)


@dataclass(frozen=True)
class SoftQSettings(OffPolicySettings):
    temperature: float = setting(0.1, "How soft the maximum over next actions is.", above=0)
    epsilon: Schedule = setting("linear:1,0.05,20%", "ε of ε-greedy exploration.", low=0, high=1)
    tau: float = setting(0.01, "τ of the Polyak target update.", above=0, high=1)


class SoftQ(Agent):
    """Q-learning that bootstraps from a soft maximum."""

    Settings = SoftQSettings
    actions = ("discrete",)
    widths = (64, 64)

    def build(self):
        layers = [*self.torso(), Dense("head", self.num_actions)]
        self.q = self.network("q/online", layers, {"q": "head"})
        self.q_target = self.target("q/target", follows="q/online")
        return Plan(
            acting=("q/online",),
            head=QValues(noise=0.05),
            objectives=[Objective(self.loss, scopes=("q/online",))],
            exploration=EpsilonGreedy(self.settings.epsilon, self.settings.warmup),
            experience=Replay.from_settings(self.settings),
            target_update=Polyak(self.settings.tau),
        )

    def loss(self, batch):
        temperature = self.settings.temperature
        next_q = self.q_target(batch.next_obs)["q"]
        if batch.next_mask is not None:
            next_q = tf.where(batch.next_mask, next_q, ILLEGAL)
        next_value = temperature * tf.reduce_logsumexp(next_q / temperature, axis=1)
        value = losses.select(self.q(batch.obs, training=True)["q"], batch.action[:, 0])
        error = losses.td_error(value, batch.reward, batch.discount, next_value)
        return Loss({"td": losses.huber(error)}, metrics={"q": value}, weight=batch.weight, error=error)
