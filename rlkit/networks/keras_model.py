"""This module wraps a live Keras model as a whole network that only learns, such as a critic or an auxiliary head.

A Keras model that the policy acts with must be saved in the policy's file. That is a torso: see `keras_torso`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlkit.errors import SettingError
from rlkit.networks.keras_backend import BuiltNetwork
from rlkit.networks.keras_batch_norm import mask_batch_norms
from rlkit.scopes import scope_vars
from rlkit.system.backend import kept_random_state, keras


class ModelNetwork(BuiltNetwork):
    """A model network trains the user's own Keras model in place, and calling it calls that model.

    Unlike a `KerasModel` layer, it has no description, so it cannot be part of a policy.

    Args:
        scope: The path under which its variables go.
        model: A built Keras model.
        outputs: For each name, the key or position of one of the model's outputs. A call then returns a dict with those
            names. A lone tensor matches any key. With None, a call returns what the model does.
    """

    def __init__(self, scope: str, model: Any, outputs: Mapping[str, Any] | None) -> None:
        super().__init__(["keras"])
        if not model.built or not model.weights:
            raise SettingError(
                f"The Keras model for {scope!r} has no weights yet. Give it a keras.Input, or call it once on zeros."
            )
        self._scope, self.model, self._outputs = scope, model, outputs
        self.layers, self.variables = {"model": model}, scope_vars(model)
        mask_batch_norms(self.all_layers())

    def __call__(self, inputs: Any, training: bool = False) -> Any:
        result = self.model(inputs, training=training)
        if training:
            self.added_losses = list(self.model.losses)
        if self._outputs is None:
            return result
        return {name: result[key] if keras.tree.is_nested(result) else result for name, key in self._outputs.items()}

    def rebuilt(self, seed: int) -> ModelNetwork:
        try:
            # The config is that of a model in this process, so its classes and Lambda layers are the user's own.
            with kept_random_state(seed), keras.saving.custom_object_scope(self._classes()):
                copy = keras.saving.deserialize_keras_object(
                    keras.saving.serialize_keras_object(self.model), safe_mode=False
                )
        except (NotImplementedError, TypeError, ValueError) as error:
            raise SettingError(
                f"Keras cannot make another model like that of {self._scope!r}: {str(error)[-300:]} "
                "Give its classes a get_config() that returns their constructors' arguments."
            ) from None
        return ModelNetwork(self._scope, copy, self._outputs)

    def _classes(self) -> dict[str, type]:
        classes = {type(layer) for layer in self.all_layers()}
        return {cls.__name__: cls for cls in classes if not cls.__module__.startswith("keras.")}
