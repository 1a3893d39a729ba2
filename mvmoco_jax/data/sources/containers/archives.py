"""Zip files, and tar files such as WebDataset's shards."""

import hashlib
import json
import os
import tarfile
import threading
import zipfile
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from mvmoco_jax import cache
from mvmoco_jax.data.decoding import Unreadable
from mvmoco_jax.data.decoding.memory import Reserve, reserve_file
from mvmoco_jax.data.listing import ENDINGS, composed, is_litter
from mvmoco_jax.data.sources.containers.container import Container
from mvmoco_jax.errors import UserError

_ENCRYPTED, _UTF8 = 0x1, 0x800  # among a zip member's flags
_MAX_LABEL_BYTES, _MAX_LISTING_BYTES = 2**20, 10**9
_OPENING = threading.Lock()  # ZipFile counts its open members without one


def open_zip(path: Path) -> Container:
    status = path.stat()
    identity = path, status.st_size, status.st_mtime_ns
    entries = {_zip_name(entry): entry for entry in _zip_file(*identity).infolist()}
    members = sorted(filter(_is_image, entries), key=composed)
    if any(entries[member].flag_bits & _ENCRYPTED for member in members):
        raise UserError(f"{path} is encrypted, and so is not read. Unpack it.")
    return Container(members, partial(_read_zip, identity, [entries[name] for name in members]))


def _read_zip(identity: Any, entries: list[zipfile.ZipInfo], index: int, reserve: Reserve) -> bytes:
    entry = entries[index]
    reserve_file(entry.file_size, reserve)
    try:
        with _OPENING:
            file = _zip_file(*identity).open(entry)
    except NotImplementedError:
        raise Unreadable("it is packed by a method that is not read; unpack it") from None
    try:
        return file.read(entry.file_size)
    finally:
        with _OPENING:
            file.close()


def open_tar(path: Path) -> Container:
    members, places, labels = _tar_listing(path)

    def read(index: int, reserve: Reserve) -> bytes:
        offset, size = places[index]
        reserve_file(size, reserve)
        with path.open("rb") as file:  # each time, since a set may have thousands of shards
            file.seek(offset)
            return file.read(size)

    return Container(members, read, labels)


@lru_cache(maxsize=128)
def _zip_file(path: Path, *version: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """As a folder would have it. macOS writes UTF-8 without saying so."""
    name = entry.filename
    name = name if entry.flag_bits & _UTF8 else os.fsdecode(name.encode("cp437"))
    return name.replace("\\", "/").removeprefix("./")


def _is_image(member: str) -> bool:
    return member.lower().endswith(ENDINGS) and not any(map(is_litter, member.split("/")))


def _tar_listing(path: Path) -> Any:
    """A tar has no table of contents, so the cache keeps one."""
    status = path.stat()
    identity = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    name = Path("listings", f"{hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]}.json")
    with suppress(OSError, ValueError):  # lost, or cut short by a crash
        members, places, labels = json.loads((cache.cache_folder() / name).read_bytes())
        return members, places, labels
    listing = _scan(path)
    with suppress(OSError):  # without a cache, a start only takes longer
        cache.store(name, json.dumps(listing).encode())
        if name.name.startswith("0"):  # now and then, since a set may have thousands of shards
            cache.prune(cache.cache_folder() / name.parent, _MAX_LISTING_BYTES, keep=name.name)
    return listing


def _scan(path: Path) -> tuple[list[str], list[tuple[int, int]], list[str]]:
    places, labels = {}, dict[str, str]()
    with path.open("rb") as file:
        if file.read(3) == b"\x1f\x8b\x08":
            raise UserError(f"{path} is compressed, and so cannot be read in place. Unpack it.")
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if member.isfile() and _is_image(name):
                places[name] = member.offset_data, member.size
            elif name.endswith((".cls", ".json")) and member.size <= _MAX_LABEL_BYTES:
                content = archive.extractfile(member) if member.isfile() else None
                label = _label(content.read(), name) if content else ""
                labels[_sample(name)] = label or labels.get(_sample(name), "")
    members = sorted(places, key=composed)
    return members, [places[m] for m in members], [labels.get(_sample(m), "") for m in members]


def _sample(member: str) -> str:
    """In WebDataset, the files of one sample agree up to their names' first dot."""
    folder, _, name = member.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _label(content: bytes, name: str) -> str:
    label: Any = content.decode(errors="replace").strip()
    if name.endswith(".json"):
        try:
            label = json.loads(label).get("label")
        except (ValueError, AttributeError):
            return ""
    return str(label) if isinstance(label, str | int) and str(label) != "-1" else ""
