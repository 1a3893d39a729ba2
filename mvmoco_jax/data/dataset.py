"""What every source returns."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Images = NDArray[np.uint8]


class Split(NamedTuple):
    images: Images  # [images, height, width, 3]
    labels: NDArray[np.int32]


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: int
    train: Split
    test: Split

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the pixels and labels, and not on where or how they are stored."""
        digest = hashlib.sha256()
        for array in (*self.train, *self.test):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and deviation over the training images, on the 0-1 scale."""
        # A histogram is exact, and needs no float copy of the images.
        counts = np.zeros((3, 256))
        for start in range(0, len(self.train.images), 1024):
            channels = self.train.images[start : start + 1024].reshape(-1, 3).T
            counts += [np.bincount(channel, minlength=256) for channel in channels]
        shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256) / 255
        mean = shares @ levels
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        return tuple(mean.tolist()), tuple(np.where(std > 0, std, 1).tolist())
