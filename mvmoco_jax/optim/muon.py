"""Muon (Jordan and others, 2024): a layer moves equally far in every direction of its gradient."""

from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

# Stored runs depend on these values.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAM_SHARE = 0.4  # of the rate, for biases and norms
_EPSILON = 1e-6


@jax.jit  # so that layers of one shape are traced once
def orthogonalise(kernel: jax.Array) -> jax.Array:
    """Brings the singular values of `[inputs, outputs]` near 1, by Newton-Schulz iteration."""
    return _shaped_like(kernel, _newton_schulz(_wide(kernel)))


@jax.jit
def orthogonalise_by_gram(kernel: jax.Array) -> jax.Array:
    """The same iteration on the small matrix X Xᵀ, which suits a CPU. It rounds more."""
    x = _wide(kernel)
    if x.shape[1] < 2 * len(x):
        return orthogonalise(kernel)  # type: ignore[no-any-return]
    (a, b, c), gram = _POLYNOMIAL, x @ x.T
    total = identity = jnp.eye(len(x))
    for i in range(_ROUNDS):
        factor = a * identity + b * gram + c * gram @ gram
        total, gram = factor @ total if i else factor, factor @ gram @ factor
    return _shaped_like(kernel, total @ x)


def orthogonalise_together(kernels: Any) -> Any:
    """The same for a tree of them, in bfloat16 and in few calls, which suits an accelerator.

    Those with as many rows are stacked. The columns of zeros that this needs change nothing.
    """
    leaves, tree = jax.tree.flatten(kernels)
    matrices = [_wide(leaf).astype(jnp.bfloat16) for leaf in leaves]
    for rows in sorted({len(matrix) for matrix in matrices}):
        group = {i: matrix for i, matrix in enumerate(matrices) if len(matrix) == rows}
        most = max(matrix.shape[1] for matrix in group.values())
        padded = [jnp.pad(x, [(0, 0), (0, most - x.shape[1])]) for x in group.values()]
        with jax.named_scope("orthogonalise"):
            stack = _newton_schulz(jnp.stack(padded))
        for (i, matrix), done in zip(group.items(), stack, strict=True):
            leaves[i] = _shaped_like(leaves[i], done[:, : matrix.shape[1]].astype(jnp.float32))
    return jax.tree.unflatten(tree, leaves)


def _wide(kernel: jax.Array) -> jax.Array:
    """As a matrix of norm 1, with no more rows than columns."""
    matrix = kernel.reshape(-1, kernel.shape[-1])
    x = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
    unit: jax.Array = x / (jnp.linalg.norm(x) + 1e-8)
    return unit


def _newton_schulz(x: jax.Array) -> jax.Array:
    """Products take the type of `x`. Sums stay float32, or the coefficients would be rounded."""

    def times(first: jax.Array, second: jax.Array) -> jax.Array:
        operands = first.astype(x.dtype), second.astype(x.dtype)
        return jnp.matmul(*operands, preferred_element_type=jnp.float32)

    a, b, c = _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = times(x, x.mT)
        x = (a * x.astype(jnp.float32) + times(b * gram + times(c * gram, gram), x)).astype(x.dtype)
    return x


def _shaped_like(kernel: jax.Array, wide: jax.Array) -> jax.Array:
    """A layer with more outputs than inputs is scaled up, to move each as much as any other's."""
    inputs, outputs = kernel.size // kernel.shape[-1], kernel.shape[-1]
    matrix: jax.Array = wide.T if inputs > outputs else wide * (outputs / inputs) ** 0.5
    return matrix.reshape(kernel.shape)


def scale_by_muon(
    momentum: float, cancelled: Collection[tuple[str, ...]], tokens_are_kernels: bool, exact: bool
) -> optax.GradientTransformation:
    """Orthogonalised Nesterov momentum for kernels, and Adam for the rest.

    The `cancelled` offsets have only rounding for a gradient, which Adam would turn into full
    steps. Keys and features would drift with them.
    """

    def kind(path: tuple[jax.tree_util.DictKey, ...], weight: jax.Array) -> str:
        if weight.ndim in (2, 4) or (weight.ndim == 3 and tokens_are_kernels):
            return "kernels"
        return "cancelled" if tuple(entry.key for entry in path) in cancelled else "rest"

    def orthogonalised(updates: Any, _: Any) -> Any:
        if exact:
            return jax.tree.map(orthogonalise, updates)
        by_gram = partial(jax.tree.map, orthogonalise_by_gram)
        return jax.lax.platform_dependent(updates, cpu=by_gram, default=orthogonalise_together)

    kernels = optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(orthogonalised),
    )
    rest = optax.chain(optax.scale_by_adam(b1=momentum, eps=_EPSILON), optax.scale(_ADAM_SHARE))
    return optax.partition(
        {"kernels": kernels, "rest": rest, "cancelled": optax.set_to_zero()},
        partial(jax.tree.map_with_path, kind),
    )
