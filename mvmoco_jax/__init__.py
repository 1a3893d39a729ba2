"""Self-supervised momentum contrast in JAX: multi-view MoCo joined with Fast-MoCo."""

from mvmoco_jax.config import load_config
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.command import evaluate_workdir
from mvmoco_jax.evaluate.stored import load_encoder
from mvmoco_jax.train import train

__all__ = ["UserError", "evaluate_workdir", "load_config", "load_encoder", "train"]
