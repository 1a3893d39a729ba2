"""Muon (Jordan and others, 2024): a layer moves equally far in every direction of its gradient."""

from collections.abc import Collection
from functools import partial

import jax
import jax.numpy as jnp
import optax

# Stored runs depend on these values.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAM_SHARE = 0.4  # of the rate, for biases and norms
_EPSILON = 1e-6


@jax.jit  # so that layers of one shape are traced once
def orthogonalise(kernel: jax.Array) -> jax.Array:
    """Brings the singular values of `[inputs, outputs]` near 1, by Newton-Schulz iteration.

    A layer that has more outputs than inputs is scaled up, to move each as much as any other's.
    """
    matrix, (a, b, c) = kernel.reshape(-1, kernel.shape[-1]), _POLYNOMIAL
    inputs, outputs = matrix.shape
    x = matrix.T if inputs > outputs else matrix
    x /= jnp.linalg.norm(x) + 1e-8
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    result: jax.Array = x.T if inputs > outputs else x * (outputs / inputs) ** 0.5
    return result.reshape(kernel.shape)


def scale_by_muon(
    momentum: float, cancelled: Collection[tuple[str, ...]]
) -> optax.GradientTransformation:
    """Orthogonalised Nesterov momentum for kernels, and Adam for the rest.

    The `cancelled` offsets have only rounding for a gradient, which Adam would turn into full
    steps. Keys and features would drift with them.
    """

    def kind(path: tuple[jax.tree_util.DictKey, ...], weight: jax.Array) -> str:
        if weight.ndim > 1:
            return "kernels"
        return "cancelled" if tuple(entry.key for entry in path) in cancelled else "rest"

    kernels = optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: orthogonalise(update)),
    )
    rest = optax.chain(optax.scale_by_adam(b1=momentum, eps=_EPSILON), optax.scale(_ADAM_SHARE))
    return optax.partition(
        {"kernels": kernels, "rest": rest, "cancelled": optax.set_to_zero()},
        partial(jax.tree.map_with_path, kind),
    )
