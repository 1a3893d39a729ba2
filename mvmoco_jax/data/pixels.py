"""An image, from decoding onward: uint8 `[height, width, channels]`, of any number of channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
# What `decoding` gives is taken too, which spares a large photo two copies before it shrinks.
Resizable = Pixels | Image.Image

_IMAGENET_SIZE, _IMAGENET_RESIZE = 224, 256
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def resize(image: Resizable, shape: tuple[int, int], interpolation: str, **options: Any) -> Pixels:
    """Antialiased, to this height and width. The options are those of Pillow's `resize`."""
    resized = (x.resize(shape[::-1], _FILTERS[interpolation], **options) for x in _planes(image))
    return np.dstack([np.asarray(plane) for plane in resized])


def shape_of(image: Resizable) -> tuple[int, int]:
    """Its height and width."""
    return (image.height, image.width) if isinstance(image, Image.Image) else image.shape[:2]


def resized_side(size: int) -> int:
    """The shorter side of an image whose centre of `size` is encoded."""
    return round(size * _IMAGENET_RESIZE / _IMAGENET_SIZE) if size >= _IMAGENET_SIZE else size


def fit(image: Resizable, size: int, crop: str = "centre") -> Pixels:
    """A square of the whole image, or of its centre.

    For the centre, the shorter side is resized to `size`, or to 256 for 224.
    """
    height, width = shape_of(image)
    if (height, width) == (size, size):
        return np.asarray(image)
    if crop == "whole":
        return resize(image, (size, size), "bilinear")
    side = min(height, width) * size / resized_side(size)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return resize(image, (size, size), "bilinear", box=box)


def histogram(pixels: Pixels) -> NDArray[np.int64]:
    """How often each channel has each value, `[channels, 256]`."""
    return np.reshape([plane.histogram() for plane in _planes(pixels)], (-1, 256))


def _planes(image: Resizable) -> list[Image.Image]:
    """Pillow works on three channels at once, and on any other number one by one."""
    if isinstance(image, Image.Image):
        return [image]
    parts = [image] if image.shape[-1] == 3 else np.moveaxis(image, -1, 0)
    return [Image.fromarray(np.ascontiguousarray(part)) for part in parts]
