"""PPO-Lagrangian (Ray et al., 2019): maximises the return, and keeps each step's mean info["cost"] to a limit."""

import dataclasses

import gymnasium as gym

import rlkit
from rlkit.agents import PPO
from rlkit.parts import Dense, Loss, Objective, Schedule, losses, setting, tf


@dataclasses.dataclass(frozen=True)
class LagrangianSettings(PPO.Settings):
    cost_limit: float = setting(0.1, "The mean cost of a step that is allowed.")
    multiplier_lr: Schedule = setting(3e-3, "The learning rate of log λ, the Lagrange multiplier.", low=0)
    normalize_advantage: bool = setting(False, "Off, since the return's and the cost's are standardised together.")


class PPOLagrangian(PPO):
    Settings = LagrangianSettings

    def build(self):
        plan, self.log_multiplier = super().build(), self.variable("cost/log_multiplier", 0.0)
        self.cost_value = self.network("cost/value", [*self.torso(), Dense("head", 1)], {"value": "head"})
        critic = Objective(self.cost_value_loss, ("cost/value",), "cost")
        dual = Objective(self.multiplier_loss, ("cost/log_multiplier",), "dual", lr="multiplier_lr")
        return dataclasses.replace(plan, objectives=[*plan.objectives, critic, dual], info_keys=("cost",))

    def estimate(self, rollout):  # takes λ times the cost's advantages (GAE) off those of the return
        cost = tf.reshape(rollout.extras["info/cost"], rollout.reward.shape)
        value, after = (tf.reshape(self.cost_value(x)["value"], cost.shape) for x in (rollout.obs, rollout.next_obs))
        advantage = losses.advantages(value, after, cost, rollout.discount, rollout.reset, self.settings.gae_lambda)
        estimates, penalty = super().estimate(rollout), tf.exp(self.log_multiplier) * tf.reshape(advantage, [-1])
        combined = losses.standardised(estimates["advantage"] - penalty, rollout.weight)
        return estimates | {"advantage": combined, "cost_target": tf.reshape(value + advantage, [-1])}

    def cost_value_loss(self, batch):
        error = batch.extras["cost_target"] - self.cost_value(batch.obs, training=True)["value"][:, 0]
        return Loss({"value": losses.squared(error)}, weight=batch.weight)

    def multiplier_loss(self, batch):
        cost, limit = batch.extras["info/cost"], self.settings.cost_limit  # λ rises while the cost is above the limit
        return Loss({"dual": self.log_multiplier * (limit - cost)}, {"cost": cost}, weight=batch.weight)


class Drive(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, speed):  # it earns the speed and costs its square, so a limit of 0.1 allows a speed of 0.316
        return 0, speed[0], True, False, {"cost": speed[0] ** 2}


if __name__ == "__main__":
    run = rlkit.train(PPOLagrangian, Drive, steps=30_000, rollout_length=32, epochs=4, lr=1e-3, normalize_reward=False)
    print(f"Speed {rlkit.load_policy(run, last=True).act(0)[0]:.3f}, mean cost {run.metrics[-1]['train/cost']:.3f}")
