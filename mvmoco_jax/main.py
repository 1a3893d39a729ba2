"""`python -m mvmoco_jax.main --config=...`, which is `mvmoco train`."""

from mvmoco_jax import cli

if __name__ == "__main__":
    cli.console_script("train")
