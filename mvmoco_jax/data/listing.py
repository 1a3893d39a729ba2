"""Finds the image files under a folder."""

import os
import unicodedata
from collections import deque
from pathlib import Path
from typing import NamedTuple

from mvmoco_jax.cache import cache_folder
from mvmoco_jax.data.decoding import looks_like_image

# A file with one of these endings that gives no image is counted as unreadable.
ENDINGS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif",
    ".heic", ".heif", ".avif", ".jxl",
)  # fmt: skip
# These begin like images. Raw files would give their thumbnails, and drafts are not finished.
_NEVER = (
    ".dng", ".cr2", ".nef", ".arw", ".pef", ".srw", ".thm", ".ovr", ".part", ".crdownload",
)  # fmt: skip
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


class Listing(NamedTuple):
    names: list[str]  # under the folder, with "/" between their parts
    skipped: dict[str, str]  # folders that cannot be entered, and why
    others: list[str]  # the files that are no images


def list_images(root: Path) -> Listing:
    """Follows links, enters each folder once, and sorts the same way on every system."""
    names, skipped, others = [], {}, []
    # A link that leads up would bring in all that lies beside the folder, and our cache has copies.
    barred = filter(os.path.isdir, [*root.resolve().parents, cache_folder()])
    entered = set(map(_identity, barred))
    waiting, links = deque([""]), deque[str]()  # links last, so a folder keeps its own name
    while waiting or links:
        folder = (waiting or links).popleft()
        try:
            if (identity := _identity(root / folder)) in entered:
                continue
            entered.add(identity)
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except OSError as error:
            if not folder:
                raise
            skipped[folder] = str(error.strerror)
            continue
        plots = _sweep_plots(entries)
        for entry in entries:
            if is_litter(entry.name) or entry.name in plots:
                continue
            if entry.is_symlink() and Path(entry).is_dir():
                links.append(f"{folder}{entry.name}/")
            elif entry.is_dir(follow_symlinks=False):
                waiting.append(f"{folder}{entry.name}/")
            elif is_image(entry):
                names.append(folder + entry.name)
            else:
                others.append(folder + entry.name)
    return Listing(sorted(names, key=composed), skipped, sorted(others))


def is_image(file: os.DirEntry[str] | Path) -> bool:
    """Whether a listing takes it, by its name or else by its content."""
    return file.name.lower().endswith(ENDINGS) or _is_misnamed_image(file)


def is_litter(name: str) -> bool:
    """Of a file or a folder."""
    return name.startswith(".") or name.lower() in _LITTER


def composed(name: str) -> str:
    """macOS stores "é" as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _sweep_plots(entries: list[os.DirEntry[str]]) -> set[str]:
    """The only pictures that we write, each known by the table beside it."""
    tables = (entry.name for entry in entries if entry.name.endswith("-runs.csv"))
    return {f"{table.removesuffix('-runs.csv')}.png" for table in tables}


def _is_misnamed_image(entry: os.DirEntry[str] | Path) -> bool:
    try:
        if entry.name.lower().endswith(_NEVER) or not entry.is_file():
            return False
        with Path(entry).open("rb") as file:
            return looks_like_image(file.read(16))
    except OSError:
        return False
