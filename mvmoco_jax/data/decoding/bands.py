"""An image as its file has it, and which of its bands an encoder takes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mvmoco_jax.errors import UserError

MAX_BANDS = 256

ValueRange = tuple[float, float]  # the values that become black and white


class Unreadable(UserError):
    """A file that gives no image. The message is the cause."""


class Reading(NamedTuple):
    """How files become pixels. A run stores its own.

    Attributes:
        bands: those to take, counted from 1; empty for all.
        channels: how many the encoder takes; 0 while that is open.
        ranges: of images with more than 8 bits, one for all channels or one for each. Without
            any, such an image is scaled by its own values.
        version: 1 for the rules of release 0.2.0, which its runs keep.
    """

    bands: tuple[int, ...] = ()
    channels: int = 0
    ranges: tuple[ValueRange, ...] = ()
    version: int = 2

    def chosen(self, bands: int, has_mask: bool) -> list[int]:
        """The indices of the bands to take, from an image that has so many."""
        if self.bands:
            if max(self.bands) > bands:
                raise Unreadable(f"it has {_count(bands)}, and so no band {max(self.bands)}")
            return [band - 1 for band in self.bands]
        if self.channels in (0, channels_for(bands - has_mask)):
            return list(range(bands - has_mask))
        if self.channels == bands:  # in this image alone, the last band looks like a mask
            return list(range(bands))
        raise Unreadable(f"it has {_count(bands - has_mask)}, where {self.channels} are wanted")

    def for_set(self, bands: Counter[int], name: str) -> "Reading":
        """With the number of channels that most images have, given how many have which bands."""
        channels: Counter[int] = Counter()
        for count, images in bands.items():
            channels[channels_for(len(self.bands) or count)] += images
        usual = max(channels, key=channels.__getitem__, default=3)
        if self.channels not in (0, usual):
            example = ",".join(map(str, range(1, self.channels + 1)))
            raise UserError(
                f"The model takes {self.channels} bands, and {name} gives {usual}. "
                + (f"Say which to use, as in data.bands={example}." * (usual > self.channels))
            )
        if len(self.ranges) not in (0, 1, usual):
            raise UserError(
                f"data.range has {len(self.ranges)} pairs, and {name} gives {usual} channels. "
                "Give one pair, or one for each."
            )
        return self._replace(channels=usual)


class Bands(NamedTuple):
    """Any image other than an ordinary 8-bit picture."""

    samples: np.ndarray  # upright, [height, width, bands]
    is_colour: bool = False  # the first three may be red, green and blue
    has_mask: bool = False  # the last band says which pixels count
    no_data: float | None = None
    profile: bytes | None = None  # ICC
    rule: str = ""  # how it was taken from a file that could be read in other ways

    @classmethod
    def of(cls, samples: np.ndarray) -> "Bands":
        """From an array, which says nothing about its bands."""
        has_mask = samples.shape[-1] in (2, 4) and is_mask(samples[..., -1])
        return cls(samples, is_colour=samples.shape[-1] - has_mask == 3, has_mask=has_mask)

    @property
    def band_count(self) -> int:
        return int(self.samples.shape[-1])

    @property
    def is_deep(self) -> bool:
        return bool(self.samples.dtype != np.uint8)


Decoded = Image.Image | Bands  # the first is upright RGB


def pairs(ends: Sequence[float]) -> tuple[ValueRange, ...]:
    """The ranges that `data.range` lists."""
    return tuple(zip(ends[::2], ends[1::2], strict=True))


def channels_for(bands: int) -> int:
    """Grey is repeated, so that it goes with colour images and pretrained models."""
    return 3 if bands == 1 else bands


def is_mask(band: np.ndarray) -> bool:
    """Whether a band is mostly either zero or full scale. Programs tag any fourth band as alpha."""
    step = max(max(band.shape) // 256, 1)
    values = band[::step, ::step]
    top = float(values.max())
    if top == 0:
        return not band.any()
    is_full_scale = top in (2.0**bits - 1 for bits in range(1, 17))
    opaque, shown = np.count_nonzero(values >= 0.97 * top), np.count_nonzero(values)
    return is_full_scale and bool(3 * opaque >= 2 * shown)


def upright(samples: np.ndarray, orientation: object) -> np.ndarray:
    """By EXIF's and TIFF's tag."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    rows, columns = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return samples[::rows, ::columns]


def _count(bands: int) -> str:
    return f"{bands} band{'s' * (bands != 1)}"
