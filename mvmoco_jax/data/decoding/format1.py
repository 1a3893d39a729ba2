"""How release 0.2.0 made pixels. Its runs keep these rules, so that their images stay the same."""

import io
from typing import Any

import numpy as np
from PIL import Image

from mvmoco_jax.data.decoding.bands import Bands, Reading, Unreadable
from mvmoco_jax.data.decoding.memory import Reserve, reserve_image
from mvmoco_jax.data.decoding.photos import deep_png, load, on_white, turned
from mvmoco_jax.data.decoding.ranges import lone_ranges
from mvmoco_jax.data.decoding.tiff import TIFF


def decode(
    content: bytes, reading: Reading, shorter_side: int | None, reserve: Reserve
) -> Image.Image:
    """A file's first frame, with any fourth band as alpha, and without its colour profile."""
    if content[4:8] == b"ftyp":
        raise Unreadable("runs that began before release 0.3.0 do not read HEIC or AVIF")
    if content.startswith(TIFF) and (deep := _deep_tiff(content, reserve)):
        return turned(from_array(deep[0], reading), deep[1])
    image, orientation = load(content, shorter_side, reserve)
    if image.format == "PNG" and content[24] == 16:
        image = from_array(deep_png(content), reading)
    return turned(_opaque_rgb(image), orientation)


def from_array(samples: np.ndarray, reading: Reading) -> Image.Image:
    """`[height, width, channels]`: grey or RGB, with or without alpha."""
    if samples.shape[-1] > 4:
        raise Unreadable("it has more than four channels")
    if samples.dtype != np.uint8:
        colour = Bands(samples[..., : 1 if samples.shape[-1] < 3 else 3], is_colour=True)
        ranges = reading.ranges or lone_ranges(colour, Reading())
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        with np.errstate(over="ignore"):
            values = (samples.astype(np.float32) - low) * np.float32(255 / (high - low))
        if samples.shape[-1] in (2, 4) and samples.dtype == np.uint16:
            values[..., -1] = samples[..., -1] / 257
        samples = np.nan_to_num(values, copy=False).clip(0, 255).round().astype(np.uint8)
    return _opaque_rgb(Image.fromarray(samples[..., 0] if samples.shape[-1] == 1 else samples))


def _opaque_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return on_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _deep_tiff(content: bytes, reserve: Reserve) -> tuple[np.ndarray, Any] | None:
    import tifffile  # slow to import

    with io.BytesIO(content) as stream, tifffile.TiffFile(stream) as file:
        page = file.pages.first
        if page.dtype is None or page.dtype.itemsize == 1 or page.colormap is not None:
            return None
        if page.samplesperpixel > 4 or page.imagedepth > 1:
            raise Unreadable("it has more than four channels")
        reserve_image(page.imagewidth * page.imagelength, page.nbytes, reserve)
        samples = page.asarray()
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
            samples = 2**page.bitspersample - 1 - samples
        samples = np.moveaxis(samples, 0, -1) if page.axes == "SYX" else np.atleast_3d(samples)
        if samples.shape[-1] in (2, 4) and not any(page.extrasamples):
            raise Unreadable(f"it has {samples.shape[-1]} channels, and none of them is alpha")
        return samples, page.tags.valueof("Orientation", 1)
