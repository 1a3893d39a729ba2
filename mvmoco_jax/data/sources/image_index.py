"""Reads each file of a folder once, and caches what it learned and a copy of large pictures."""

import hashlib
import io
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mvmoco_jax import cache
from mvmoco_jax.data.decoding import (
    Deep,
    Unreadable,
    ValueRange,
    common_range,
    decode,
    read_file,
    to_pixels,
    to_rgb,
)
from mvmoco_jax.data.pixels import Pixels, resize
from mvmoco_jax.data.threads import in_threads
from mvmoco_jax.terminal import say, tracked

MAX_OTHER_BYTES = 10 * 10**9  # of the folders' copies that stay beside those in use


class ImageInfo(NamedTuple):
    stamp: str  # changes when the file does
    problem: str = ""
    digest: str = ""
    height: int = 0  # of the copy, if there is one
    width: int = 0
    shrunk: bool = False
    extremes: ValueRange | None = None  # of an image with more than 8 bits


class ImageIndex:
    """Pictures whose shorter side exceeds `size` are read from a copy of that size.

    The pixels are the same whether a copy is in the cache, is lost, or cannot be written.
    """

    def __init__(self, root: Path, names: Sequence[str], size: int, workers: int) -> None:
        self._root, self._names, self._size, self._workers = root, names, size, workers
        self._entry = Path("images", f"{_digest(os.fsencode(root.resolve()))}-{size}")
        self._cache, self._writable = cache.cache_folder(), True
        self.value_range: ValueRange | None = None
        self.infos = self._gather()

    def make_copies(self, value_range: ValueRange | None) -> None:
        """Scales deep images by the given range, or their own, and replaces lost copies."""
        extremes = [info.extremes for info in self.infos if info.extremes]
        self.value_range = (value_range or common_range(extremes)) if extremes else None
        copies = map(self._copy, self.infos) if self._writable else ()
        missing = [i for i, copy in enumerate(copies) if copy and not (self._cache / copy).exists()]
        for _ in tracked(in_threads(self.read, missing, self._workers), len(missing), "Scaling"):
            pass

    def read(self, index: int) -> Pixels:
        info = self.infos[index]
        if copy := self._copy(info):
            with suppress(Unreadable):
                return to_pixels(decode(read_file(self._cache / copy)))
        path = self._root / self._names[index]
        content = read_file(path)
        if _stamp(path) != info.stamp and _digest(content) != info.digest:
            raise Unreadable("it changed during the run")
        image = to_rgb(decode(content, self._size + 1 if copy else None), self.value_range)
        return to_pixels(decode(self._make_copy(image, copy))) if copy else np.asarray(image)

    def _gather(self) -> list[ImageInfo]:
        stored = self._stored()
        # What failed is tried again, since the disk or the network may have been at fault.
        known = {
            name: info
            for name in self._names
            if (info := stored.get(name)) and not info.problem
            if info.stamp == _stamp(self._root / name)
        }
        unknown = [name for name in self._names if name not in known]
        try:
            examined = in_threads(self._examine, unknown, self._workers)
            known.update(zip(unknown, tracked(examined, len(unknown), "Reading"), strict=True))
        finally:  # after an interruption, the next start goes on from here
            if known != stored:
                self._store(self._entry / "index.json", json.dumps(known).encode())
        with suppress(OSError):
            folder = cache.private_folder(self._entry)
            os.utime(folder)
            if known != stored:
                _remove_copies(folder, unless={info.digest for info in known.values()})
                cache.prune(folder.parent, MAX_OTHER_BYTES, keep=folder.name)
        return [known[name] for name in self._names]

    def _stored(self) -> dict[str, ImageInfo]:
        try:
            rows = json.loads((self._cache / self._entry / "index.json").read_bytes())
            return {name: ImageInfo(*row) for name, row in rows.items()}
        except (OSError, ValueError, TypeError, AttributeError):  # lost, or cut short by a crash
            return {}

    def _examine(self, name: str) -> ImageInfo:
        stamp = _stamp(self._root / name)
        try:
            content = read_file(self._root / name)
            decoded = decode(content, self._size + 1)  # so that a large JPEG still shows it
        except Unreadable as error:
            return ImageInfo(stamp, problem=str(error))
        extremes = decoded.extremes() if isinstance(decoded, Deep) else None
        image = to_rgb(decoded, (0, 1))
        shrunk = min(image.size) > self._size
        info = ImageInfo(stamp, "", _digest(content), *self._fitted(image), shrunk, extremes)
        if not extremes and self._writable and (copy := self._copy(info)):
            self._make_copy(image, copy)
        return info

    def _fitted(self, image: Image.Image) -> tuple[int, int]:
        scale = min(self._size / min(image.size), 1)
        return round(image.height * scale), round(image.width * scale)

    def _copy(self, info: ImageInfo) -> Path | None:
        """Its name in the cache, if it has a copy."""
        if not (info.shrunk or info.extremes):
            return None
        scale = "-{}-{}".format(*self.value_range) if info.extremes and self.value_range else ""
        name = f"{info.digest}{scale}.{'jpg' if info.shrunk else 'png'}"
        return self._entry / info.digest[:2] / name

    def _make_copy(self, image: Image.Image, copy: Path) -> bytes:
        small, file = resize(image, self._fitted(image), "bicubic", reducing_gap=3), io.BytesIO()
        # JPEG holds no side above 65,500.
        kind = "JPEG" if copy.suffix == ".jpg" and max(small.shape) < 65_500 else "PNG"
        Image.fromarray(small).save(file, kind, quality=95, subsampling=0, compress_level=1)
        self._store(copy, file.getvalue())
        return file.getvalue()

    def _store(self, name: Path, content: bytes) -> None:
        try:
            cache.store(name, content)
        except OSError as error:
            first, self._writable = self._writable, False
            if first:
                say(
                    f"Cannot write the cache {self._cache} ({error.strerror}), so pictures are "
                    f"read from their own files, which is slower. {cache.ELSEWHERE}"
                )


def _remove_copies(folder: Path, unless: set[str]) -> None:
    """Those of pictures that have changed or gone."""
    for copy in folder.glob("*/[!.]*"):
        if copy.name[:32] not in unless:
            copy.unlink(missing_ok=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
