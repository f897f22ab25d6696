"""PPO with an exploration bonus from random network distillation, or RND (Burda et al., 2019)."""

import dataclasses

import rlkit
from rlkit.agents import PPO
from rlkit.parts import Dense, Loss, Objective, Schedule, setting, tf


@dataclasses.dataclass(frozen=True)
class RNDSettings(PPO.Settings):
    bonus: Schedule = setting("linear:0.1,0,60%", "The weight of the intrinsic reward.", low=0)


class RND(PPO):
    Settings = RNDSettings

    def build(self):
        plan = super().build()
        layers = [*self.torso(), Dense("head", 32, init="orthogonal")]
        self.fixed = self.network("rnd/fixed", layers, {"code": "head"})  # in no objective, so it stays random
        self.predictor = self.network("rnd/predictor", layers, {"code": "head"})
        distil = Objective(lambda batch: Loss({"error": self.novelty(batch.next_obs)}), ("rnd/predictor",), "rnd")
        return dataclasses.replace(plan, objectives=[*plan.objectives, distil])

    def novelty(self, obs):
        """The predictor's squared error [B], which is small for observations that it was often trained on."""
        return tf.reduce_mean(tf.square(self.predictor(obs)["code"] - self.fixed(obs)["code"]), 1)

    def estimate(self, rollout):
        novelty = tf.reshape(self.novelty(rollout.next_obs), rollout.reward.shape)
        bonus = rollout.scheduled["bonus"] * novelty / (tf.math.reduce_std(novelty) + 1e-8)
        return super().estimate(rollout._replace(reward=rollout.reward + bonus))


if __name__ == "__main__":
    # Every step costs the same until the car first reaches the flag, which random play does not.
    run = rlkit.train(RND, "MountainCar-v0", steps=100_000, lr=1e-3, batch_size=128, eval_every=0)
    print(f"Mean return {rlkit.evaluate(run.policy).mean:.1f}")
