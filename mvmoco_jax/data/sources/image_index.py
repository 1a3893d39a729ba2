"""Reads each file of a set once, and caches what it learned and a copy of what is slow to read."""

import hashlib
import io
import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mvmoco_jax import cache
from mvmoco_jax.data.dataset import ReadOptions, SharedIndex, digest_of
from mvmoco_jax.data.decoding import (
    Bands,
    Decoded,
    Reading,
    Unreadable,
    decode,
    decode_jpeg,
    ranges,
    to_pixels,
)
from mvmoco_jax.data.pixels import Pixels, Resizable, resize, shape_of
from mvmoco_jax.data.sources.files import Files
from mvmoco_jax.data.threads import in_threads
from mvmoco_jax.files import write_atomically
from mvmoco_jax.terminal import say, tracked

MAX_OTHER_BYTES = 10 * 10**9  # of the sets' copies that stay beside those in use
_SECONDS_BETWEEN_SAVES = 30  # as much reading as a killed start loses
_COMPARED_SIDE = 128  # of the pixels by which copies of an image are known


class ImageInfo(NamedTuple):
    stamp: str  # changes when the file does
    problem: str = ""
    digest: str = ""  # of the file
    likeness: int = 0  # the digest of its pixels
    height: int = 0  # of the copy, if there is one
    width: int = 0
    shrunk: bool = False
    # The rest is as in `Bands`, and is left as it is for an ordinary picture.
    values: int = 0  # how many it has
    bands: int = 3
    has_mask: bool = False
    is_deep: bool = False
    rule: str = ""


class ImageIndex:
    """Pictures whose shorter side exceeds `stored_size` are read from a copy of that size.

    The pixels are the same whether a copy is in the cache, is lost, or cannot be written.
    Images are numbered by their place in `used`.
    """

    def __init__(self, path: Path, files: Files, used: Sequence[int], options: ReadOptions) -> None:
        self._files, self._used, self._workers = files, used, options.workers
        self._size, self.reading = options.stored_size, options.reading
        # The first rules scale while they decode.
        rules = self.reading.ranges if self.reading.version == 1 else None
        source = _digest(os.fsencode(f"{path.resolve()} {rules} {options.image_column}"))
        self._entry = Path("images", f"{source}-{self._size}")
        self._cache, self._writable, self._variant = cache.cache_folder(), True, ""
        self.infos = self._gather(options.shared)

    def problems(self) -> dict[str, str]:
        infos = zip(self._used, self.infos, strict=True)
        return {self._files.names[i]: info.problem for i, info in infos if info.problem}

    def settle(self, title: str) -> None:
        """Completes `reading` from the images. Those that do not fit it get a problem."""
        kinds = Counter((info.bands, info.has_mask) for info in self.infos if not info.problem)
        bands: Counter[int] = Counter()
        for (count, has_mask), images in kinds.items():
            # Where a model takes so many, the last band is no mask.
            bands[count - (has_mask and count != self.reading.channels)] += images
        self.reading, misfits = self.reading.for_set(bands, title), {}
        for kind in kinds:
            try:
                self.reading.chosen(*kind)
            except Unreadable as error:
                misfits[kind] = str(error)
        for i, info in enumerate(self.infos if misfits else ()):
            cause = info.problem or misfits.get((info.bands, info.has_mask), "")
            self.infos[i] = info._replace(problem=cause)
        deep = [i for i, info in enumerate(self.infos) if info.is_deep and not info.problem]
        if deep and not self.reading.ranges:
            chosen = ranges.measured_on(deep, int(np.median([self.infos[i].values for i in deep])))
            samples = tracked(
                in_threads(self._sample, chosen, self._workers), len(chosen), "Measuring"
            )
            self.reading = self.reading._replace(ranges=ranges.set_ranges(samples))
        self._variant = f"-{_digest(repr(tuple(self.reading)).encode())[:12]}"

    def make_copies(self) -> None:
        """Those that depend on the reading, and any that were lost."""
        copies = map(self._copy, self.infos) if self._writable else ()
        missing = [i for i, copy in enumerate(copies) if copy and not (self._cache / copy).exists()]
        for _ in tracked(in_threads(self.read, missing, self._workers), len(missing), "Scaling"):
            pass

    def read(self, index: int) -> Pixels:
        info, file = self.infos[index], self._used[index]
        if copy := self._copy(info):
            with suppress(Unreadable, OSError, ValueError):
                return self._from_copy((self._cache / copy).read_bytes(), copy, info)
        side = self._size + 1 if info.shrunk else None
        with self._files.decoded(file, self.reading, side) as (content, image):
            if self._files.stamp(file) != info.stamp and _digest(content) != info.digest:
                raise Unreadable("it changed during the run")
            pixels = to_pixels(image, self.reading)
            if copy is None:
                return np.asarray(pixels)
            return self._from_copy(self._make_copy(content, pixels, copy, info), copy, info)

    def _sample(self, index: int) -> ranges.Sample:
        with self._files.decoded(self._used[index], self.reading) as (_, image):
            assert isinstance(image, Bands)
            return ranges.sample(image, self.reading)

    def _gather(self, shared: SharedIndex | None) -> list[ImageInfo]:
        stored, files = self._stored(), {self._files.names[i]: i for i in self._used}
        known: dict[str, ImageInfo] = {}
        fresh: dict[str, ImageInfo] = {}

        def learn(rows: Iterable[tuple[str, ImageInfo]]) -> None:
            # What failed is tried again, since the disk or the network may have been at fault.
            for name, info in rows:
                is_wanted = name in files and name not in known and not info.problem
                if is_wanted and info.stamp == self._files.stamp(files[name]):
                    known[name] = info

        def save() -> None:
            if shared:
                if sound := {name: info for name, info in fresh.items() if not info.problem}:
                    shared.add(self._entry.name, sound)
                fresh.clear()
                for content in shared.news(self._entry.name):
                    learn(_parse(content).items())
            if known != stored:
                self._store(self._entry / "index.json", json.dumps(known).encode())

        learn(stored.items())
        if shared:
            save()
        unknown = [name for name in files if name not in known]
        start = int(len(unknown) * shared.start) if shared else 0
        # Lazily, so that what other hosts have read meanwhile is left out.
        pending = (name for name in unknown[start:] + unknown[:start] if name not in known)
        examined = in_threads(
            lambda name: (name, self._examine(files[name])), pending, self._workers
        )
        saved = time.monotonic()
        try:
            for name, info in tracked(examined, len(unknown), "Reading"):
                known[name] = fresh[name] = info
                if time.monotonic() - saved >= _SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        finally:  # after an interruption, the next start goes on from here
            save()
        with suppress(OSError):
            folder = cache.private_folder(self._entry)
            os.utime(folder)
            if known != stored:
                _remove_copies(folder, unless={info.digest for info in known.values()})
                cache.prune(folder.parent, MAX_OTHER_BYTES, keep=folder.name)
        return [known[self._files.names[i]] for i in self._used]

    def _stored(self) -> dict[str, ImageInfo]:
        try:
            return _parse((self._cache / self._entry / "index.json").read_bytes())
        except OSError:
            return {}

    def _examine(self, file: int) -> ImageInfo:
        stamp = self._files.stamp(file)
        try:
            # One more, so that a large JPEG still shows that it is.
            with self._files.decoded(file, self.reading, self._size + 1) as (content, image):
                info = self._describe(stamp, content, image)
                is_final = not (info.values or self.reading.bands)
                if self._writable and is_final and (copy := self._copy(info)):
                    self._make_copy(content, to_pixels(image, Reading()), copy, info)
                return info
        except Unreadable as error:
            return ImageInfo(stamp, problem=str(error))

    def _describe(self, stamp: str, content: bytes, image: Decoded) -> ImageInfo:
        shape = shape_of(image.samples if isinstance(image, Bands) else image)
        scale = min(self._size / min(shape), 1)
        height, width = (round(side * scale) for side in shape)
        info = ImageInfo(stamp, "", _digest(content), _likeness(image), height, width, scale < 1)
        if not isinstance(image, Bands):
            return info
        return info._replace(
            values=image.samples.size,
            bands=image.band_count,
            has_mask=image.has_mask,
            is_deep=image.is_deep,
            rule=image.rule,
        )

    def _copy(self, info: ImageInfo) -> Path | None:
        """Its name in the cache, if it has a copy."""
        if info.problem or not (info.shrunk or info.values or self._files.are_slow):
            return None
        is_ordinary = not info.values and not self.reading.bands
        # JPEG would mix the bands of anything but a picture.
        is_picture = is_ordinary or (info.bands, self.reading.channels) == (1, 3)
        ending = "jpg" if info.shrunk and is_picture else "raw"
        ending = ending if info.shrunk or info.values else "file"  # as its container has it
        name = f"{info.digest}{'' if is_ordinary else self._variant}.{ending}"
        return self._entry / info.digest[:2] / name

    def _make_copy(self, content: bytes, image: Resizable, copy: Path, info: ImageInfo) -> bytes:
        shape = info.height, info.width
        image = resize(image, shape, "bicubic", reducing_gap=3) if info.shrunk else image
        if copy.suffix == ".raw":
            content = image.tobytes()
        elif copy.suffix == ".jpg":
            kind, file = "JPEG" if max(shape) < 65_500 else "PNG", io.BytesIO()  # JPEG's limit
            picture = Image.fromarray(np.asarray(image))
            picture.save(file, kind, quality=95, subsampling=0, compress_level=1)
            content = file.getvalue()
        self._store(copy, content)
        return content

    def _from_copy(self, content: bytes, copy: Path, info: ImageInfo) -> Pixels:
        if copy.suffix == ".jpg":
            return decode_jpeg(content)
        if copy.suffix == ".file":
            return np.asarray(to_pixels(decode(content, self.reading), self.reading))
        shape = info.height, info.width, self.reading.channels
        return np.frombuffer(content, np.uint8).reshape(shape)

    def _store(self, name: Path, content: bytes) -> None:
        try:
            with suppress(FileNotFoundError):  # a first try saves making its folders each time
                return write_atomically(self._cache / name, content)
            cache.store(name, content)
        except OSError as error:
            first, self._writable = self._writable, False
            if first:
                say(
                    f"Cannot write the cache {self._cache} ({error.strerror}), so pictures are "
                    f"read from their own files, which is slower. {cache.ELSEWHERE}"
                )


def _parse(content: bytes) -> dict[str, ImageInfo]:
    try:
        infos = {name: ImageInfo(*row) for name, row in json.loads(content).items()}
        # A digest becomes a path in the cache, and a workdir may come from anyone.
        return {name: x for name, x in infos.items() if re.fullmatch("[0-9a-f]*", x.digest)}
    except (ValueError, TypeError, AttributeError):  # cut short by a crash
        return {}


def _likeness(image: Decoded) -> int:
    """The same for one image in any lossless format, and with any tags."""
    if isinstance(image, Bands):
        return digest_of(np.ascontiguousarray(image.samples))
    return digest_of(image.reduce(max(min(image.size) // _COMPARED_SIDE, 1)).tobytes())


def _remove_copies(folder: Path, unless: set[str]) -> None:
    """Those of pictures that have changed or gone."""
    for copy in folder.glob("*/[!.]*"):
        if copy.name[:32] not in unless:
            copy.unlink(missing_ok=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
