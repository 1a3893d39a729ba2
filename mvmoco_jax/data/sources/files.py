"""Image files, wherever they lie: in a folder, in archives, or in parquet files."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.decoding import FORMATS, Decoded, Reading, Unreadable, decode
from mvmoco_jax.data.decoding.memory import DECODING, Reserve, reserve_file
from mvmoco_jax.data.listing import Listing, is_image, list_images
from mvmoco_jax.data.names import TRAIN, split_in
from mvmoco_jax.data.sources.containers import Container, kind_of, open_containers
from mvmoco_jax.errors import UserError
from mvmoco_jax.terminal import first_few

_MOST_PREVIEWS = 10  # loose pictures beside shards, which then are the set
WHAT_IS_READ = "Give a folder of images, a .zip, .tar or .parquet file, or arrays in .npy or .npz."


class Files(NamedTuple):
    """Each list has an entry for each image.

    Attributes:
        root: the folder that they lie in.
        names: under it, or "split/row" for an image that has no file.
        places: the paths that say which split and class they belong to.
        read: gives one's bytes.
        stamp: gives a text that changes when it does.
        labels: those that the container holds.
        listing: of the folder.
        are_rows: they have no files.
        are_slow: reading one of them out of turn costs as much as reading many.
    """

    root: Path
    names: Sequence[str]
    places: Sequence[str]
    read: Callable[[int, Reserve], bytes]
    stamp: Callable[[int], str]
    listing: Listing
    labels: Sequence[str] | None = None
    are_rows: bool = False
    are_slow: bool = False

    @contextmanager
    def decoded(
        self, index: int, reading: Reading, shorter_side: int | None = None
    ) -> Iterator[tuple[bytes, Decoded]]:
        """The bytes and the image. Inside this block, they count against the bound on memory."""
        with DECODING.claim() as reserve:
            content = self.read(index, reserve)
            yield content, decode(content, reading, shorter_side, reserve)


def open_files(path: Path, options: ReadOptions) -> Files:
    """Those of a folder, or of one container, or one image."""
    root = path if path.is_dir() else path.parent
    if path.is_dir():
        listing = list_images(path)
    elif is_image(path):
        listing = Listing([path.name], {}, [])
    elif kind_of(path.name):
        listing = Listing([], {}, [path.name])
    else:
        kind = f"a {path.suffix} file" if path.suffix else "a file of an unknown kind"
        raise UserError(f"{path} is {kind}, which is not read. {WHAT_IS_READ}")
    loose = len(listing.names)
    packed = [n for n in listing.others if kind_of(n) and not (loose and kind_of(n) == "zip")]
    if packed and loose <= _MOST_PREVIEWS and not options.format1:
        containers = open_containers(root, packed, options, alone=not path.is_dir())
        if sum(len(each.members) for each in containers.values()) > loose:
            others = [name for name in listing.others if name not in containers]
            return _packed(root, containers, Listing([], listing.skipped, others))
    if not loose:
        raise UserError(
            f"{path} holds no images, and no CIFAR-10 or CIFAR-100. Give {FORMATS} files."
            + describe_others(listing.others)
        )
    names = listing.names
    return Files(
        root,
        names,
        names,
        lambda i, reserve: read_file(root / names[i], reserve),
        lambda i: _stamp(f"{root}/{names[i]}"),
        listing,
    )


def describe_others(others: Sequence[str]) -> str:
    """By their endings, since those of a kind that is not read may be what the user came for."""
    endings = sorted({os.path.splitext(name)[1].lower() for name in others} - {""})  # noqa: PTH122
    kinds = f" ({first_few(endings)})" * bool(endings)
    return f" Ignored {len(others):,} files of kinds that are not read{kinds}." * bool(others)


def read_file(path: Path, reserve: Reserve) -> bytes:
    try:
        reserve_file(path.stat().st_size, reserve)
        if not path.is_file():
            raise Unreadable("it is no regular file")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(str(error.strerror)) from None


def _packed(root: Path, containers: Mapping[str, Container], listing: Listing) -> Files:
    names, places, labels, rows = [], [], [], dict[str, int]()
    for name, container in containers.items():
        if container.are_rows:
            split = container.split or TRAIN
            first, count = rows.get(split, 0), len(container.members)
            rows[split], own = first + count, [f"{split}/{first + i}" for i in range(count)]
            names += own
            folder = split_in(split)
            members = zip(container.members, own, strict=True)
            places += [f"{folder}/{member or row.partition('/')[2]}" for member, row in members]
        else:
            names += [f"{name}/{member}" for member in container.members]
            places += [container.folder + member for member in container.members]
        labels += container.labels or [""] * len(container.members)
    parts, files = list(containers.values()), [str(root / name) for name in containers]
    starts = [0, *accumulate(len(each.members) for each in parts)]

    def read(index: int, reserve: Reserve) -> bytes:
        part = bisect_right(starts, index) - 1
        try:
            return parts[part].read(index - starts[part], reserve)
        except (Unreadable, MemoryError):
            raise
        except Exception as error:  # damage surfaces as nearly any type
            raise Unreadable(getattr(error, "strerror", "") or f"it is damaged ({error})") from None

    def stamp(index: int) -> str:
        return _stamp(files[bisect_right(starts, index) - 1])

    is_slow = any(each.is_slow for each in parts)
    return Files(
        root,
        names,
        places,
        read,
        stamp,
        listing,
        labels if any(labels) else None,
        bool(rows),
        is_slow,
    )


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 (which costs a third as much)
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
