"""Writing files atomically, and handing paths to libraries that cannot take every name."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

PathLike = str | os.PathLike[str]

_PLAIN = re.compile(r"(?!/(gs|s3|az|hf)/)[\w/. -]+", re.ASCII)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Gives a draft to write. Whenever the process dies, `path` is the old file or the new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(content)


@contextmanager
def plain_path(path: Path) -> Iterator[Path]:
    """The same place, through a link unless its path has only the simplest characters.

    Orbax takes brackets for a pattern, TensorStore takes a backslash for a slash, and `epath` takes
    /gs/ for a bucket. TensorStore and safetensors also need a path to be UTF-8.
    """
    if _PLAIN.fullmatch(str(path)):
        yield path
        return
    with TemporaryDirectory(dir=None if _PLAIN.fullmatch(gettempdir()) else "/tmp") as scratch:
        (link := Path(scratch, "link")).symlink_to(path.absolute())
        yield link
