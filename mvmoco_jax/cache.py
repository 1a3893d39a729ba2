"""The user's cache. It may be deleted at any time, and what it holds may be private."""

import shutil
from contextlib import suppress
from pathlib import Path

import pooch

from mvmoco_jax.files import write_atomically

ELSEWHERE = "Set XDG_CACHE_HOME to a folder that you can write."


def cache_folder() -> Path:
    return Path(pooch.os_cache("mvmoco"))


def private_folder(name: str | Path) -> Path:
    """Makes this folder of the cache, which only its owner can enter."""
    first = cache_folder() / Path(name).parts[0]
    first.mkdir(mode=0o700, parents=True, exist_ok=True)
    first.chmod(0o700)
    folder = cache_folder() / name
    for part in reversed([folder, *folder.parents][: len(Path(name).parts) - 1]):
        part.mkdir(mode=0o700, exist_ok=True)  # `parents=True` would make them readable
    return folder


def store(name: Path, content: bytes) -> None:
    write_atomically(private_folder(name.parent) / name.name, content)


def prune(folder: Path, most_bytes: int, keep: str = "") -> None:
    """Removes the least recently used entries, until those other than `keep` fit."""
    entries = []
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):  # another process may be pruning too
            if entry.name != keep:
                entries.append((*_use_and_size(entry), entry))
    total = 0
    for _, size, entry in sorted(entries, reverse=True):
        if (total := total + size) <= most_bytes:
            continue
        if entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)


def _use_and_size(entry: Path) -> tuple[float, int]:
    """A folder counts as used when it is touched, since this very listing reads it."""
    status = entry.stat()
    if entry.is_dir():
        return status.st_mtime, sum(file.stat().st_size for file in entry.rglob("*"))
    return max(status.st_atime, status.st_mtime), status.st_size
