"""Trains with a Keras model of your own as the feature extractor, and loads the result again."""

import keras

import rlkit


@keras.saving.register_keras_serializable("examples")  # so that a saved policy can find it
class Waves(keras.Layer):
    def call(self, x):
        return keras.ops.concatenate([x, keras.ops.sin(x), keras.ops.cos(x)], axis=-1)


torso = keras.Sequential([keras.Input((4,)), Waves(), keras.layers.Dense(64, "relu", name="mix")])
run = rlkit.train("dqn", "CartPole-v1", torso=torso, steps=1500, recipe="none")

policy = rlkit.load_policy(run.path)
print(rlkit.describe_model(run.agent))
print(f"Mean return: {rlkit.evaluate(policy, 'CartPole-v1', episodes=3).mean:.1f}")
