"""Learning rate and EMA momentum, as functions of the step."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

RATE_SCHEDULES = ("cosine", "cosine_by_epoch", "linear", "step", "constant")
MOMENTUM_SCHEDULES = ("constant", "cosine")


class RunLength(NamedTuple):
    epochs: int
    steps_per_epoch: int

    @classmethod
    def of(cls, epochs: int, images: int, batch_size: int) -> Self:
        """An epoch leaves out the images that do not fill a last batch."""
        return cls(epochs, images // batch_size)

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch


def peak_rate(rate: float, batch_size: int, base_batch_size: int) -> float:
    """The rate, scaled linearly from the batch size that it was given for, if there is one."""
    return rate * (batch_size / base_batch_size if base_batch_size else 1)


def _half_cosine(progress: ArrayLike) -> jax.Array:
    """Falls from 1 to 0."""
    return (1 + jnp.cos(jnp.pi * progress)) / 2


def rate_schedule(
    name: str,
    peak: float,
    length: RunLength,
    *,
    warmup_epochs: float = 0.0,
    warmup_from: float = 0.0,
    milestones: tuple[float, ...] = (),
    milestone_factor: float = 0.1,
) -> optax.Schedule:
    """A linear rise from `warmup_from * peak` to `peak`, then the named decay.

    `milestones` are shares of the whole run, so they follow a change of `epochs`.
    """
    total, warmup = length.total_steps, round(warmup_epochs * length.steps_per_epoch)
    drops = jnp.array([round(share * total) for share in milestones])

    def decay(step: jax.Array) -> ArrayLike:
        if name == "constant":
            return 1.0
        if name == "step":
            return milestone_factor ** jnp.sum(step >= drops)
        if name == "cosine_by_epoch":
            step = jnp.maximum(step - step % length.steps_per_epoch, warmup)
        progress = (step - warmup) / max(total - warmup, 1)
        return 1 - progress if name == "linear" else _half_cosine(progress)

    def schedule(count: ArrayLike) -> jax.Array:
        step = jnp.asarray(count)
        rise = warmup_from + (1 - warmup_from) * step / max(warmup, 1)
        return peak * jnp.where(step < warmup, rise, decay(step))

    return schedule


def momentum_schedule(name: str, start: float, total_steps: int) -> optax.Schedule:
    """Constant, or MoCo v3's cosine from `start` to 1."""
    if name == "constant":
        return optax.constant_schedule(start)
    return lambda step: 1 - (1 - start) * _half_cosine(jnp.asarray(step) / total_steps)
