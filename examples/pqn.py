"""PQN (Gallici et al., 2025): Q-learning with λ-returns and layer norm, with no replay buffer and no target network."""

from dataclasses import dataclass

import rlkit
from rlkit import parts
from rlkit.parts import Dense, Loss, Objective, Plan, Schedule, losses, setting, tf


@dataclass(frozen=True)
class PQNSettings(parts.EpochSettings):
    td_lambda: float = setting(0.65, "λ of the Q(λ) returns.", low=0, high=1)
    epsilon: Schedule = setting("linear:1,0.05,20%", "ε of ε-greedy exploration.", low=0, high=1)


class PQN(parts.Agent):
    Settings = PQNSettings
    actions = ("discrete",)
    widths = (128, 128)

    @classmethod
    def defaults(cls, images, continuous):
        return {"num_envs": 16, "rollout_length": 32, "epochs": 4, "batch_size": 64, "lr": "linear:1e-3,0,100%"}

    def build(self):
        s = self.settings
        self.q = self.network("q", [*self.torso(norm="layer_norm"), Dense("head", self.num_actions)], {"q": "head"})
        return Plan(
            acting=("q",),
            head=parts.QValues(),
            exploration=parts.EpsilonGreedy(s.epsilon, warmup=0),
            experience=parts.Epochs(s.rollout_length, s.epochs, s.batch_size),
            estimate=self.returns,
            objectives=[Objective(self.loss, scopes=("q",))],
        )

    def returns(self, rollout):
        next_q = self.q(rollout.next_obs)["q"]  # of the true final observation, where an episode was truncated
        next_value = tf.reshape(losses.greedy_value(next_q, next_q, rollout.next_mask), rollout.reward.shape)
        g = losses.lambda_returns(rollout.reward, rollout.discount, next_value, rollout.reset, self.settings.td_lambda)
        return {"return": tf.reshape(g, [-1])}

    def loss(self, batch):
        q = losses.select(self.q(batch.obs, training=True)["q"], batch.action[:, 0])
        return Loss({"td": losses.squared(batch.extras["return"] - q)}, {"q": q}, weight=batch.weight)


if __name__ == "__main__":
    run = rlkit.train(PQN, "CartPole-v1", steps=80_000, eval_every=0)
    print(f"Mean return {rlkit.evaluate(run.policy).mean:.1f}")
