"""What each kind of container gives."""

from collections.abc import Callable
from typing import NamedTuple

from mvmoco_jax.data.decoding.memory import Reserve


class Container(NamedTuple):
    members: list[str]  # the images' paths inside it
    read: Callable[[int, Reserve], bytes]
    labels: list[str] | None = None  # "" where an image has none
    are_rows: bool = False  # of a table, whose members may have no names
    is_slow: bool = False  # as in `Files`
    split: str = ""  # of its rows, as its name has it
    folder: str = ""  # in which its members count as lying
