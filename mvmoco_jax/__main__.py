"""`python -m mvmoco_jax`, which is `mvmoco`."""

from mvmoco_jax import cli

cli.console_script()
