"""Writing files so that they appear whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pooch

from mvmoco_jax.errors import UserError


def cache_folder() -> Path:
    return Path(pooch.os_cache("mvmoco"))


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Gives a draft to write. Whenever the process dies, `path` is the old file or the new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def output_path(name: Any) -> Path:
    """Where a command is to write, checked before the work that would be lost."""
    if "://" in str(name):
        raise UserError(f"--out must be a file on a mounted disk, and {name} is not.")
    path = Path(name).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise UserError(f"{name} is a folder or a device. Give the name of a file as --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
