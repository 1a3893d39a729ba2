"""Keeps compiled programs on disk, so that a second start does not wait for the compiler."""

import jax

from mvmoco_jax.files import cache_folder


def keep_compiled_programs() -> None:
    """A folder that the user has given JAX stays, with its settings."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
