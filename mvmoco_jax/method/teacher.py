"""A target that is a frozen model. Its keys never change, so each image's is computed once."""

import jax
import jax.numpy as jnp

from mvmoco_jax.method.method import Encoded
from mvmoco_jax.method.state import Frozen, State

TEACHER = "teacher"  # among the frozen weights: `[images, dimensions]`, by the images' ids


def teacher_keys(state: State, frozen: Frozen, view: jax.Array, ids: jax.Array) -> Encoded:
    """Its `Target.encode`. The teacher saw each whole image, and needs no view."""
    return Encoded(jnp.asarray(frozen[TEACHER])[ids].astype(jnp.float32))
