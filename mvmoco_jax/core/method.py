"""What stays fixed through a run. A method is a set of values for one step, not a subclass."""

from dataclasses import dataclass

import optax

from mvmoco_jax.core.pairing import Pairing
from mvmoco_jax.models.network import Network


@dataclass(frozen=True)
class Method:
    network: Network
    optimizer: optax.GradientTransformation
    rate: optax.Schedule  # the optimiser's, for the log
    targets: int
    chain: bool  # each target follows the one before; otherwise all follow the online network
    momentum: optax.Schedule
    queue_size: int | None  # None for no queues
    batch_negatives: bool  # the other images' keys of this step
    mask_own_image: bool
    pairing: Pairing
    temperature: float
    loss_scale: float
    shuffle_keys: bool
