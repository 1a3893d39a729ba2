"""`python -m mvmoco_jax.main --config=...`, which is `mvmoco train`."""

import sys

from mvmoco_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
