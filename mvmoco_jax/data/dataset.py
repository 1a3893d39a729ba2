"""What every source returns."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from mvmoco_jax.data.decoding import Decoded, Reading, Unreadable
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.terminal import describe_skipped, first_few

UNLABELLED = -1

Convert = Callable[[Decoded], Pixels]


class SharedIndex(Protocol):
    """Where hosts tell each other, and those after them, what they found in a set's files."""

    start: float  # the share of the way through the files at which this host begins

    def add(self, source: str, rows: dict[str, Any]) -> None: ...

    def news(self, source: str) -> list[bytes]:
        """The rows that others have added since the last call, as JSON."""


class ReadOptions(NamedTuple):
    """How a source is to be read. The first five are the `data` settings of the same names."""

    stored_size: int = 256
    labels: str = "auto"
    image_column: str = ""
    label_column: str = ""
    workers: int = 1
    reading: Reading = Reading()  # what it leaves open is measured on the set
    format1: bool = False  # find splits and classes as release 0.2.0 did, for one of its runs
    shared: SharedIndex | None = None


@dataclass(frozen=True)
class Images:
    """Each is read when it is asked for, as uint8 `[height, width, channels]`."""

    read: Callable[[int], Pixels]
    name: Callable[[int], str]
    ids: NDArray[np.int64]  # what `read` and `name` take
    sizes: NDArray[np.int32] | None  # [images, 2], height and width, where known without reading
    array: Pixels | None = None  # all of them, where they are in memory already
    digests: NDArray[np.int64] | None = None  # the same for copies of one image
    failed: dict[str, str] = field(default_factory=dict)  # names and causes, as they are met
    is_portable: bool = False  # it can be pickled for another process, without its pixels
    stamp: Callable[[int], str] | None = None  # of an image's file; it changes when that does

    @classmethod
    def of(cls, array: Pixels, name: str) -> Self:
        sizes = np.tile(np.array(array.shape[1:3], np.int32), (len(array), 1))
        ids = np.arange(len(array))
        return cls(array.__getitem__, lambda i: f"{name}/{i}", ids, sizes, array)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Pixels:
        """A file that has become unreadable must not end a run, so a neighbour stands in.

        Scores must then leave it out, by `still_readable`.
        """
        for neighbour in range(index, index + 100):
            picture = int(self.ids[neighbour % len(self)])
            try:
                return self.read(picture)
            except Unreadable as error:
                self.failed[self.name(picture)] = str(error)
        raise Unreadable(
            f"{self.name(picture)} and the 99 images before it can no longer be read "
            f"({self.failed[self.name(picture)]}). Put them back, then run the same command again."
        )

    @cached_property
    def channels(self) -> int:
        return int(self[0].shape[-1])

    def take(self, chosen: Any) -> Self:
        parts = {name: getattr(self, name) for name in ("ids", "sizes", "array", "digests")}
        return replace(self, **{name: x[chosen] for name, x in parts.items() if x is not None})

    def still_readable(self) -> NDArray[np.bool_]:
        """False for each image that a neighbour has stood in for."""
        if not self.failed:
            return np.ones(len(self), bool)
        return np.array([self.name(picture) not in self.failed for picture in self.ids.tolist()])


class Split(NamedTuple):
    images: Images
    labels: NDArray[np.int32] | None  # some may be `UNLABELLED`

    def take(self, chosen: Any) -> "Split":
        return Split(self.images.take(chosen), None if self.labels is None else self.labels[chosen])

    def labelled(self) -> "Split":
        if self.labels is None or UNLABELLED not in self.labels:
            return self
        return self.take(self.labels != UNLABELLED)

    def sample(self, most: int) -> "Split":
        """The same at most `most` images every time."""
        count = len(self.images)
        if count <= most:
            return self
        return self.take(np.sort(np.random.RandomState(0).permutation(count)[:most]))


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: Sequence[str]
    train: Split
    test: Split | None  # None without labels; each of its images has one
    fingerprint: str  # depends on the images and labels, and not on where they are
    reading: Reading = field(default_factory=Reading)  # with what was measured
    skipped: Mapping[str, str] = field(default_factory=dict)  # names and causes
    notes: Sequence[str] = ()  # how the source was understood

    def describe(self) -> list[str]:
        lines = ["No labels, so no scores."]
        if self.test:
            lines = [f"{len(self.classes):,} classes; {len(self.test.images):,} images to test on."]
            if list(self.classes) != [str(i) for i in range(len(self.classes))]:
                lines += [f"The classes are {first_few(self.classes)}."]
        if self.reading.channels not in (0, 3):
            lines += [f"Each image has {self.reading.channels} bands."]
        if ranges := [f"{low:g} to {high:g}" for low, high in self.reading.ranges]:
            each = ", band by band" * (len(ranges) > 1)
            lines += [f"Beyond 8 bits, black to white is {first_few(ranges)}{each}."]
        return [*lines, *self.notes, *([describe_skipped(self.skipped)] if self.skipped else [])]


def fingerprint(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        if array is not None:
            digest.update(repr(array.shape).encode())
            for start in range(0, len(array), 1024):  # it may be mapped from a large file
                digest.update(array[start : start + 1024].tobytes())
    return digest.hexdigest()


def from_arrays(name: str, classes: int, *arrays: Any) -> Dataset:
    """Takes the training images and labels, then the test images and labels."""
    train = Split(Images.of(arrays[0], "train"), arrays[1])
    test = Split(Images.of(arrays[2], "test"), arrays[3])
    return Dataset(name, [str(i) for i in range(classes)], train, test, fingerprint(*arrays))


def digest_of(content: Any) -> int:
    """An entry of `Images.digests`."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)
