"""DQN with an auxiliary loss: a Keras head predicts the next observation from the torso's features and the action."""

import dataclasses

import rlkit
from rlkit.agents import DQN
from rlkit.parts import Objective, keras, tf


class PredictingDQN(DQN):
    def build(self):
        plan = super().build()
        width, size = (self.settings.hidden or self.widths)[-1], self.encoder.shapes["vector"][0]
        layers = [keras.Input((width + self.num_actions,)), keras.layers.Dense(64, "gelu"), keras.layers.Dense(size)]
        self.predictor = self.network("predictor", keras.Sequential(layers))
        return dataclasses.replace(plan, objectives=[Objective(self.loss, scopes=("q/online", "predictor"))])

    def loss(self, batch):
        loss = super().loss(batch)
        features = self.q.features(batch.obs, training=True)
        action = tf.one_hot(batch.action[:, 0], self.num_actions)
        predicted = self.predictor(tf.concat([features, action], 1), training=True)
        error = tf.reduce_mean(tf.square(predicted - batch.next_obs["vector"]), 1)
        return dataclasses.replace(loss, terms=loss.terms | {"prediction": error})


if __name__ == "__main__":
    lines = []
    run = rlkit.train(PredictingDQN, "CartPole-v1", steps=12_000, callback=lines.append)  # on DQN's recipe
    print(f"Prediction error {lines[-1]['loss/prediction']:.3f}, of observations with variance 1")
    print(f"Mean return {rlkit.evaluate(rlkit.load_policy(run.path, last=True)).mean:.1f}")
