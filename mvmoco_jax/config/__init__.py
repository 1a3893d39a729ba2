"""Configs: their defaults, presets, files and checks."""

from mvmoco_jax.config.files import load_config
from mvmoco_jax.config.presets import everyday_config, paper_config

__all__ = ["everyday_config", "load_config", "paper_config"]
