"""Lets the commands that read a run work while it trains."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@contextmanager
def sharing_accelerators() -> Iterator[None]:
    """If JAX starts in here, it takes a GPU's memory as needed, and not three quarters at once."""
    if _PREALLOCATE in os.environ:
        yield
        return
    os.environ[_PREALLOCATE] = "false"
    try:
        yield
    finally:
        os.environ.pop(_PREALLOCATE, None)
