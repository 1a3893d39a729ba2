"""Batch norm with PyTorch's running statistics, over equal runs of the batch."""

import flax.linen as nn
import jax
import jax.numpy as jnp

EPSILON = 1e-5
KEEP = 0.9  # the share of a running statistic that survives a step


class BatchNorm(nn.Module):
    """Normalises each of `groups` consecutive runs of the batch by its own statistics.

    The running statistics follow the groups' average, with the unbiased variance. They are
    tracked only while "batch_stats" is mutable, so a target network needs none.
    """

    groups: int = 1
    affine: bool = True
    scale_init: nn.initializers.Initializer = nn.initializers.ones

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        channels = x.shape[-1]
        # With an axis of length 1 in front, the gradient's sums take a CPU eight times as long.
        groups = (self.groups,) if train and self.groups > 1 else ()
        grouped = x.astype(jnp.float32).reshape(*groups, -1, channels)
        if train:
            mean = grouped.mean(axis=-2, keepdims=True)
            var = jnp.maximum(jnp.square(grouped).mean(axis=-2, keepdims=True) - mean**2, 0)
            if self.is_mutable_collection("batch_stats"):
                count = grouped.shape[-2]
                self._track("mean", mean, start=0.0)
                self._track("var", var * (count / (count - 1)), start=1.0)
        else:
            mean = self.get_variable("batch_stats", "mean")
            var = self.get_variable("batch_stats", "var")

        gain = jax.lax.rsqrt(var + EPSILON)
        bias = jnp.zeros(channels)
        if self.affine:
            gain *= self.param("scale", self.scale_init, (channels,))
            bias = self.param("bias", nn.initializers.zeros, (channels,))
        # With the mean folded into the bias, the gradient makes fewer passes over the batch.
        return (grouped * gain + (bias - mean * gain)).reshape(x.shape).astype(x.dtype)

    def _track(self, name: str, of_groups: jax.Array, start: float) -> None:
        value = of_groups.reshape(-1, of_groups.shape[-1]).mean(axis=0)
        running = self.variable("batch_stats", name, jnp.full, value.shape, start, jnp.float32)
        if not self.is_initializing():
            running.value = KEEP * running.value + (1 - KEEP) * value
