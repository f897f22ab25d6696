"""This matmul has bfloat16 operands and a float32 result, which is the form that CPUs have instructions for."""

from __future__ import annotations

import functools
from typing import Any

from rlkit.system.backend import Tensor, tf

LEAST_SIDE = 32  # of a kernel; below it, the casts cost more than the matmul saves


def matmul(x: Tensor, kernel: Tensor) -> Tensor:
    """Returns x @ kernel in float32, from operands rounded to bfloat16. Its gradient's matmuls round theirs too.

    Args:
        x: The inputs [batch, in].
        kernel: The float32 weights [in, out].
    """

    @tf.custom_gradient
    def product(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        x, kernel = tf.cast(x, "bfloat16"), tf.cast(kernel, "bfloat16")

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            upstream = tf.cast(upstream, "bfloat16")
            return _compiled()(upstream, kernel, False, True), _compiled()(x, upstream, True, False)

        return _compiled()(x, kernel, False, False), gradient

    return product(tf.cast(x, "float32"), tf.convert_to_tensor(kernel))


@functools.cache
def _compiled() -> Any:
    """Returns the matmul compiled by XLA, since only XLA has a kernel for this combination of types."""

    def widening(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
        return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=tf.float32, adj_x=transpose_a, adj_y=transpose_b)

    return tf.function(widening, jit_compile=True, autograph=False, reduce_retracing=False)
