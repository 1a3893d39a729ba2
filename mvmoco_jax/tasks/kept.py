"""A set's embeddings in the user's cache, brought up to date file by file."""

import hashlib
import json
import os
import uuid
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mvmoco_jax import cache
from mvmoco_jax.data.dataset import Images, digest_of
from mvmoco_jax.data.decoding import Unreadable
from mvmoco_jax.data.sources import absolute
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.embedder import Embedded, Embedder, encode_named, readable
from mvmoco_jax.inference.encoder import Features
from mvmoco_jax.terminal import say

MAX_OTHER_BYTES = 5 * 10**9  # of the embeddings that stay beside those in use
_PART = 2048  # images in a file, and so as many as an interruption loses


class _Part(NamedTuple):
    file: Path
    names: list[str]
    stamps: list[str]
    features: Features


class _Store:
    """The rows of the images that are as they were, in parts that are never changed."""

    def __init__(self, entry: Path, stamps: dict[str, str]) -> None:
        self.rows: dict[str, Features] = {}
        self._entry, self._stamps, self._is_writable = entry, stamps, True
        loose, left, is_stale = [], list[str](), False
        for part in _read(entry):
            rows = zip(part.names, part.stamps, part.features, strict=True)
            current = {x: row for x, at, row in rows if stamps.get(x) == at and x not in self.rows}
            self.rows |= current
            has_stale = len(current) < len(part.names)
            if has_stale or len(current) < _PART // 2:
                loose.append(part.file)
                left += current
                is_stale |= has_stale
        if is_stale or len(loose) > 1:  # nothing stays of a picture that has gone
            for start in range(0, len(left), _PART):
                names = left[start : start + _PART]
                self.add(names, np.array([self.rows[name] for name in names]))
            for file in loose if self._is_writable else ():
                file.unlink(missing_ok=True)

    def add(self, names: list[str], features: Features) -> None:
        self.rows.update(zip(names, features, strict=True))
        try:
            if names and self._is_writable:
                _write(self._entry, names, [self._stamps[name] for name in names], features)
        except OSError as error:
            self._is_writable = False
            say(f"Cannot keep the embeddings ({error.strerror}). {cache.ELSEWHERE}")


def kept_embeddings(embedder: Embedder, source: PathLike) -> Embedded:
    """What `embedder.embed` gives, for which it encodes only new and changed images."""
    splits, entry = embedder.images(source), Path("embeddings", _key(embedder, source))
    stamps = {x.name(i): _stamp(x, i) for x in splits for i in x.ids.tolist()}
    skipped = {name: cause for images in splits for name, cause in images.failed.items()}
    store = _Store(entry, stamps)
    if missing := len(stamps) - len(store.rows):
        say(f"Encoding {missing:,} new or changed images.")
        new = [x.take([x.name(i) not in store.rows for i in x.ids.tolist()]) for x in splits]
        images = readable(new, skipped)
        while (first := next(images, None)) is not None:
            part = chain([first], islice(images, _PART - 1))
            store.add(*encode_named(embedder.encoder, part, min(missing, _PART)))
    with suppress(OSError):
        os.utime(folder := cache.private_folder(entry))
        cache.prune(folder.parent, MAX_OTHER_BYTES, keep=folder.name)
    names = [name for name in stamps if name in store.rows]
    features = np.array([store.rows[name] for name in names])
    return embedder.checked(Embedded(names, features, skipped), source)


def _key(embedder: Embedder, source: PathLike) -> str:
    """Of all that decides an image's vector, but for the image."""
    encoder, options = embedder.encoder, embedder.options
    facts = absolute(str(source)), options.reading, encoder.inputs, encoder.backbone
    digest = hashlib.sha256(ascii(facts).encode())
    for leaf in jax.tree.leaves(encoder.variables):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()[:32]


def _stamp(images: Images, index: int) -> str:
    """Rows have no file, and reading one takes far less than encoding it."""
    if images.stamp:
        return images.stamp(index)
    try:
        return str(digest_of(np.ascontiguousarray(images.read(index))))
    except Unreadable:
        return ""


def _read(entry: Path) -> list[_Part]:
    parts = []
    for file in sorted((cache.cache_folder() / entry).glob("*.npz")):
        try:
            with np.load(file) as arrays:
                names, stamps = json.loads(arrays["index"].tobytes())
                parts.append(_Part(file, names, stamps, arrays["features"]))
        except Exception:  # damage surfaces as nearly any type, and another search may merge it
            with suppress(OSError):
                file.unlink()
    return parts


def _write(entry: Path, names: list[str], stamps: list[str], features: Features) -> None:
    index = np.frombuffer(json.dumps([names, stamps]).encode(), np.uint8)
    path = cache.private_folder(entry) / f"{uuid.uuid4().hex}.npz"
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, index=index, features=features)
