"""What stays fixed through a run. A method is a set of values for one step, not a subclass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import optax

from mvmoco_jax.method.objectives import Objective
from mvmoco_jax.method.pairing import Pairing
from mvmoco_jax.method.state import Frozen, State
from mvmoco_jax.models.network import Network


class Encoded(NamedTuple):
    keys: jax.Array  # [batch, dimensions]
    features: jax.Array | None = None  # before the projector, if it has the online backbone's


class Target(NamedTuple):
    """A source of keys. Target `i` has queue `i`, and the views that `Pairing.keys` gives it.

    Attributes:
        encode: from a view `[batch, height, width, channels]` and its images' ids to keys of any
            length. An EMA copy finds its weights in the state, and a teacher its keys among the
            frozen ones.
        objective: the loss between the queries and these keys.
        shuffled: it sees the batch in a random order, as batch-norm groups require.
        interleaved: instead, it takes a row from each of so many groups in turn. 0 for none.
        head: that of the online network's heads whose queries meet these keys.
        weight: of each of its terms.
    """

    encode: Callable[[State, Frozen, jax.Array, jax.Array], Encoded]
    objective: Objective
    shuffled: bool = False
    head: str = "predictor"
    weight: float = 1.0
    interleaved: int = 0


@dataclass(frozen=True)
class Method:
    network: Network
    optimizer: optax.GradientTransformation
    rate: optax.Schedule  # the optimiser's, for the log
    targets: tuple[Target, ...]
    ema_copies: int  # each follows the one before. Star targets never differ, so they share one
    momentum: optax.Schedule
    queue_size: int | None  # None for no queues
    batch_negatives: bool  # the other images' keys of this step
    mask_own_image: bool
    pairing: Pairing
    loss_scale: float
    feature_weight: optax.Schedule | None = None  # of the loss on the backbone's own features
