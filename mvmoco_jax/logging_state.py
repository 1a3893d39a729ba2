"""Keeps other libraries from configuring the caller's logging."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_left_alone() -> Iterator[None]:
    """Orbax and Grain log through absl, which configures a root logger that has no handler.

    The caller's own `logging.basicConfig` would then do nothing.
    """
    stand_in = None if logging.root.handlers else logging.lastResort
    if stand_in:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        if stand_in:
            logging.root.removeHandler(stand_in)
