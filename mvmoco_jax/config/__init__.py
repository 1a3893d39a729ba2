"""Settings: their schema, presets, files, checks and migrations."""

from mvmoco_jax.config.files import everyday_config, load_config, paper_config

__all__ = ["everyday_config", "load_config", "paper_config"]
