"""The limits of one image, and a bound on the memory of all that are being decoded at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mvmoco_jax.data.decoding.bands import Unreadable

MAX_PIXELS, MAX_BYTES = 120_000_000, 2 * 2**30
TOO_MANY_PIXELS = f"it has more than the limit of {MAX_PIXELS:,} pixels"
_UNCOUNTED = 2048

Reserve = Callable[[int], None]  # waits until so many more bytes may be used


class Budget:
    """The oldest claim never waits, so any image gets its turn, and none waits for ever."""

    def __init__(self, most: int) -> None:
        self._most, self._changed = most, threading.Condition()
        self._claims: dict[object, int] = {}  # oldest first

    @contextmanager
    def claim(self) -> Iterator[Reserve]:
        """For the work on one image, from reading its file to shrinking it."""
        own, claims = object(), self._claims

        def reserve(size: int) -> None:
            if size < self._most // _UNCOUNTED:  # for small images, the lock costs too much time
                return
            with self._changed:
                claims.setdefault(own, 0)
                self._changed.wait_for(
                    lambda: next(iter(claims)) is own or sum(claims.values()) + size <= self._most
                )
                claims[own] += size

        try:
            yield reserve
        finally:
            if own in claims:
                with self._changed:
                    del claims[own]
                    self._changed.notify_all()


DECODING = Budget(MAX_BYTES)


def unbounded(size: int) -> None:
    pass


def reserve_file(size: int, reserve: Reserve) -> None:
    if size > MAX_BYTES:
        raise Unreadable("it is larger than the limit of 2 GiB")
    reserve(size)


def reserve_image(pixels: int, size: int, reserve: Reserve) -> None:
    """For an image whose samples take `size` bytes, with the copies that converting it makes."""
    if pixels > MAX_PIXELS:
        raise Unreadable(TOO_MANY_PIXELS)
    if size > MAX_BYTES:
        raise Unreadable("decoded, it is larger than the limit of 2 GiB")
    reserve(3 * size)
