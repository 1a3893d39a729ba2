"""Reads each file of a folder once, and keeps what it learned and a copy of large pictures."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from mvmoco_jax.data.dataset import in_threads
from mvmoco_jax.data.pixels import Deep, Unreadable, ValueRange, common_range, decode, to_rgb
from mvmoco_jax.files import cache_folder, whole
from mvmoco_jax.terminal import tracked

MAX_FILE_BYTES = 2 * 2**30


class Facts(NamedTuple):
    stamp: str  # changes when the file does
    problem: str = ""
    digest: str = ""
    height: int = 0  # of the copy, if there is one
    width: int = 0
    shrunk: bool = False
    extremes: ValueRange | None = None  # of an image with more than 8 bits


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable("it is larger than the limit of 2 GiB")
        if not path.is_file():
            raise Unreadable("it is no regular file")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(str(error.strerror)) from None


class Survey:
    """Pictures whose shorter side exceeds `size` are read from a copy of that size."""

    def __init__(self, root: Path, names: Sequence[str], size: int, workers: int) -> None:
        self._root, self._names, self._size, self._workers = root, names, size, workers
        self._cache = cache_folder() / "images"
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # the pictures may be private
        self.value_range: ValueRange | None = None
        self.facts = self._gather()

    def make_copies(self, value_range: ValueRange | None) -> None:
        """Scales deep images by the given range, or their own, and replaces lost copies."""
        extremes = [facts.extremes for facts in self.facts if facts.extremes]
        self.value_range = (value_range or common_range(extremes)) if extremes else None
        copies = map(self._copy, self.facts)
        missing = [i for i, copy in enumerate(copies) if copy and not copy.exists()]
        for _ in tracked(in_threads(self.read, missing, self._workers), len(missing), "Scaling"):
            pass

    def read(self, index: int) -> Image.Image:
        facts = self.facts[index]
        if copy := self._copy(facts):
            try:
                return to_rgb(decode(read_file(copy)), None)
            except Unreadable:
                pass  # a cache may be emptied at any time
        path = self._root / self._names[index]
        content = read_file(path)
        if _stamp(path) != facts.stamp and _digest(content) != facts.digest:
            raise Unreadable("it changed during the run")
        image = to_rgb(decode(content, self._size + 1 if copy else None), self.value_range)
        return to_rgb(decode(self._keep(image, copy).read_bytes()), None) if copy else image

    def _gather(self) -> list[Facts]:
        index = self._cache / f"{_digest(os.fsencode(self._root.resolve()))}-{self._size}.json"
        stored = json.loads(index.read_bytes()) if index.exists() else {}
        known, unknown = {}, []
        for name in self._names:
            # What failed is tried again, since the disk or the network may have been at fault.
            stamp, problem, *_ = facts = stored.pop(name, ("", ""))
            if not problem and stamp == _stamp(self._root / name):
                known[name] = Facts(*facts)
            else:
                unknown.append(name)
        try:
            examined = in_threads(self._examine, unknown, self._workers)
            known.update(zip(unknown, tracked(examined, len(unknown), "Reading"), strict=True))
        finally:  # an interrupted survey goes on from here
            if unknown:
                with whole(index) as draft:
                    draft.write_text(json.dumps(known))
        return [known[name] for name in self._names]

    def _examine(self, name: str) -> Facts:
        stamp = _stamp(self._root / name)
        try:
            content = read_file(self._root / name)
            decoded = decode(content, self._size + 1)  # so that a large JPEG still shows it
        except Unreadable as error:
            return Facts(stamp, problem=str(error))
        extremes = decoded.extremes() if isinstance(decoded, Deep) else None
        image = to_rgb(decoded, (0, 1))
        width, height = self._fitted(image)
        shrunk = min(image.size) > self._size
        facts = Facts(stamp, "", _digest(content), height, width, shrunk, extremes)
        if not extremes and (copy := self._copy(facts)):
            self._keep(image, copy)
        return facts

    def _fitted(self, image: Image.Image) -> tuple[int, int]:
        scale = min(self._size / min(image.size), 1)
        return round(image.width * scale), round(image.height * scale)

    def _copy(self, facts: Facts) -> Path | None:
        if not (facts.shrunk or facts.extremes):
            return None
        scale = "-{}-{}".format(*self.value_range) if facts.extremes and self.value_range else ""
        name = f"{facts.digest}-{self._size}{scale}.{'jpg' if facts.shrunk else 'png'}"
        return self._cache / facts.digest[:2] / name

    def _keep(self, image: Image.Image, copy: Path) -> Path:
        small = image.resize(self._fitted(image), Image.Resampling.BICUBIC, reducing_gap=3)
        small.info = {}  # the original's tags would turn it a second time
        # JPEG holds no side above 65,500.
        kind = "JPEG" if copy.suffix == ".jpg" and max(small.size) < 65_500 else "PNG"
        copy.parent.mkdir(parents=True, exist_ok=True)
        with whole(copy) as draft:
            small.save(draft, kind, quality=95, subsampling=0, compress_level=1)
        return copy


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
