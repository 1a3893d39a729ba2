"""`python -m mvmoco_jax`, which is `mvmoco`."""

import sys

from mvmoco_jax import cli

sys.exit(cli.main())
