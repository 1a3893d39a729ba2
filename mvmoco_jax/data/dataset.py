"""What every source returns."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mvmoco_jax.data.decoding import Unreadable, ValueRange
from mvmoco_jax.data.pixels import Pixels, histogram
from mvmoco_jax.errors import UserError
from mvmoco_jax.terminal import describe_skipped

_STATISTICS_SAMPLE = 1000


class ReadOptions(NamedTuple):
    """How a source is to be read."""

    stored_size: int = 256
    labels: str = "auto"
    workers: int = 1
    value_range: ValueRange | None = None  # None finds the set's own


@dataclass(frozen=True)
class Images:
    """Each is read when it is asked for, as uint8 `[height, width, channels]`."""

    read: Callable[[int], Pixels]
    name: Callable[[int], str]
    ids: NDArray[np.int64]  # what `read` and `name` take
    sizes: NDArray[np.int32] | None  # [images, 2], height and width, where known without reading
    array: Pixels | None = None  # all of them, where they are in memory already
    failed: dict[str, str] = field(default_factory=dict)  # names and causes, as they are met

    @classmethod
    def of(cls, array: Pixels, name: str) -> Self:
        sizes = np.tile(np.array(array.shape[1:3], np.int32), (len(array), 1))
        ids = np.arange(len(array))
        return cls(array.__getitem__, lambda i: f"{name}/{i}", ids, sizes, array)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Pixels:
        """A file that has become unreadable must not end a run, so a neighbour stands in."""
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
        sizes, array = (None if part is None else part[chosen] for part in (self.sizes, self.array))
        return type(self)(self.read, self.name, self.ids[chosen], sizes, array, self.failed)


class Split(NamedTuple):
    images: Images
    labels: NDArray[np.int32] | None

    def take(self, chosen: Any) -> "Split":
        return Split(self.images.take(chosen), None if self.labels is None else self.labels[chosen])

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
    test: Split | None  # None without labels
    fingerprint: str  # depends on the images and labels, and not on where they are
    value_range: ValueRange | None = None  # of images with more than 8 bits
    skipped: Mapping[str, str] = field(default_factory=dict)  # names and causes
    notes: Sequence[str] = ()  # how the source was understood

    def describe(self) -> list[str]:
        lines = ["No labels, so no scores."]
        if self.test:
            lines = [f"{len(self.classes):,} classes; {len(self.test.images):,} images to test on."]
        if self.value_range:
            lines += ["Values from {:g} to {:g} become black to white.".format(*self.value_range)]
        return [*lines, *self.notes, *([describe_skipped(self.skipped)] if self.skipped else [])]

    def for_validation(self, share: float) -> Self:
        """Tests on this share of each class's training images instead, and trains on the rest."""
        if not share:
            return self
        train, held = hold_out(self.train, share)
        if held is None:
            raise UserError(f"data.holdout needs labelled images, and {self.name} has too few.")
        return replace(self, name=f"{self.name}, held out", train=train, test=held)

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and deviation on the 0-1 scale, over the training images.

        Of images that have to be decoded, a sample serves.
        """
        if (array := self.train.images.array) is not None:
            strips = (array[start : start + 1024] for start in range(0, len(array), 1024))
            images = (strip.reshape(-1, *array.shape[2:]) for strip in strips)
        else:
            sample = self.train.sample(_STATISTICS_SAMPLE).images
            images = (sample[i] for i in range(len(sample)))
        # A histogram is exact, and needs no float copy of the images.
        counts = np.sum([histogram(image) for image in images], axis=0)
        shares, levels = counts / counts[0].sum(), np.arange(256) / 255
        mean = shares @ levels
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        return tuple(mean.tolist()), tuple(np.where(std > 1e-6, std, 1).tolist())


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


def hold_out(split: Split, share: float = 0.1) -> tuple[Split, Split | None]:
    """Sets a share of each class aside for testing, the same whatever the run's seed."""
    count = len(split.images)
    if split.labels is None or count * share < 1 or np.ptp(split.labels) == 0:
        return split._replace(labels=None), None
    by_class = np.lexsort((np.random.RandomState(0).permutation(count), split.labels))
    held = np.zeros(count, bool)
    held[by_class] = np.diff(np.floor(np.arange(count + 1) * share + 1e-6)) > 0
    return split.take(~held), split.take(held)
