"""Marks the TD targets within a loss, so that the learner can compute them apart from the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from rlkit.system.backend import Tensor, tf

_handler: ContextVar[Callable[[Tensor], Tensor] | None] = ContextVar("td_target_handler", default=None)


def td_target(target: Tensor) -> Tensor:
    """Returns a TD target with no gradient. Under `parallel_objectives`, the learner computes it one burst ahead.

    `td_error`, `categorical_projection` and `quantile` call this. A loss that uses none of them can call it in place
    of `tf.stop_gradient`.

    Args:
        target: What a value is to be fitted to, of any shape.
    """
    target, handler = tf.stop_gradient(target), _handler.get()
    return target if handler is None else handler(target)


@contextlib.contextmanager
def intercepting_td_targets(handler: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Passes each TD target to `handler`, and gives the loss what that returns.

    It leaves out a target whose shape is not fixed, and one inside a `tf.cond` or a loop, which cannot be read from
    outside it.
    """
    graph = tf.compat.v1.get_default_graph()

    def handle(target: Tensor) -> Tensor:
        if tf.compat.v1.get_default_graph() is graph and target.shape.is_fully_defined():
            return handler(target)
        return target

    token = _handler.set(handle)
    try:
        yield
    finally:
        _handler.reset(token)
