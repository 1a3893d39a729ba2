"""An image file, however it was saved, as upright 8-bit RGB."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.errors import UserError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
MAX_PIXELS, MAX_FILE_BYTES = 120_000_000, 2 * 2**30

ValueRange = tuple[float, float]  # the values that become black and white

_PNG, _TIFF = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = (_PNG, *_TIFF, b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"


class Unreadable(UserError):
    """A file that gives no image. The message is the cause."""


class Deep(NamedTuple):
    """An image of more than 8 bits, which only its whole set's range can scale."""

    samples: np.ndarray  # [height, width, channels]
    orientation: int = 1

    def extremes(self) -> ValueRange:
        """Its darkest and brightest values, but for a few dead or hot pixels."""
        colour = self.samples[..., : 1 if self.samples.shape[-1] < 3 else 3]
        stride = math.ceil(math.sqrt(colour.size / 1e6))
        values = colour[::stride, ::stride][np.isfinite(colour[::stride, ::stride])]
        low, high = np.quantile(values if values.size else [0], [0.001, 0.999], method="nearest")
        return float(low), float(high)

    def scaled(self, value_range: ValueRange) -> Image.Image:
        (low, high), samples = value_range, self.samples
        values = (samples.astype(np.float32) - low) * np.float32(255 / (high - low))
        if samples.shape[-1] in (2, 4) and samples.dtype == np.uint16:
            values[..., -1] = samples[..., -1] / 257  # alpha has its own scale
        pixels = np.nan_to_num(values, copy=False).clip(0, 255).round().astype(np.uint8)
        return _upright(from_channels(pixels), self.orientation)


def looks_like_image(start: bytes) -> bool:
    """Judges by a file's first 16 bytes."""
    is_bmp = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or start[8:12] == b"WEBP" or is_bmp


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable("it is larger than the limit of 2 GiB")
        if not path.is_file():
            raise Unreadable("it is no regular file")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(str(error.strerror)) from None


def decode(content: bytes, shorter_side: int | None = None) -> Image.Image | Deep:
    """Reads a file's first frame. Given a `shorter_side`, a JPEG may come shrunk toward it."""
    with _as_unreadable():
        if content.startswith(_TIFF) and (deep := _deep_tiff(content)):
            return deep
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Unreadable(_TOO_LARGE)
        if shorter_side:
            image.draft("RGB", (shorter_side, shorter_side))
        image.load()  # which turns a TIFF upright, and drops its tag
        orientation = 1
        with suppress(Exception):  # damaged tags leave the pixels sound
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if content.startswith(_PNG) and content[24] == 16:
            import imagecodecs  # Pillow keeps only the high byte of colours

            return Deep(np.atleast_3d(imagecodecs.png_decode(content)), orientation)
        return _upright(_opaque_rgb(image), orientation)


def to_rgb(image: Image.Image | Deep, value_range: ValueRange | None) -> Image.Image:
    if isinstance(image, Deep):
        return image.scaled(value_range or common_range([image.extremes()]))
    return image


def to_pixels(image: Image.Image | Deep, value_range: ValueRange | None = None) -> Pixels:
    return np.asarray(to_rgb(image, value_range))


def common_range(extremes: Iterable[ValueRange]) -> ValueRange:
    """One range for a set: the usual scale that its values fill, or else their own extremes."""
    lows, highs = zip(*extremes, strict=True)
    low, high = min(lows), max(highs)
    for full in (1, *(2**bits - 1 for bits in range(8, 17))):
        if 0 <= low <= full / 2 < high <= full:
            return 0.0, float(full)
    return (low, high) if low < high else (low, low + max(abs(low), 1))


def from_channels(pixels: np.ndarray) -> Image.Image:
    """From uint8 `[height, width, channels]`: grey or RGB, with or without alpha."""
    return _opaque_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels))


def _opaque_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image, orientation: Any) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def _deep_tiff(content: bytes) -> Deep | None:
    import tifffile  # Pillow reads no colours of more than 8 bits

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.dtype is None or page.dtype.itemsize == 1 or page.colormap is not None:
            return None
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Unreadable(_TOO_LARGE)
        if page.samplesperpixel > 4 or page.imagedepth > 1:
            raise Unreadable("it has more than four channels")
        samples = page.asarray()
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
            samples = 2**page.bitspersample - 1 - samples
        samples = np.moveaxis(samples, 0, -1) if page.axes == "SYX" else np.atleast_3d(samples)
        if samples.shape[-1] in (2, 4) and not any(page.extrasamples):
            raise Unreadable(f"it has {samples.shape[-1]} channels, and none of them is alpha")
        return Deep(samples, page.tags.valueof("Orientation", 1))


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise Unreadable("it is no JPEG, PNG, WebP, BMP, TIFF or GIF") from None
    except Exception as error:  # damage surfaces as nearly any type
        raise Unreadable(f"it is damaged ({error})") from None
