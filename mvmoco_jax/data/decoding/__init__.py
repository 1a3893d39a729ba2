"""An image file, however it was saved, as upright pixels.

`decode` gives what is in the file, and `to_pixels` makes of that what an encoder takes. Both depend
only on the file and a `Reading`, and never on the files beside it.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from mvmoco_jax.data.decoding import format1
from mvmoco_jax.data.decoding.bands import Bands, Decoded, Reading, Unreadable
from mvmoco_jax.data.decoding.memory import TOO_MANY_PIXELS, Reserve, unbounded
from mvmoco_jax.data.decoding.photos import decode_photo, is_heic
from mvmoco_jax.data.decoding.scaling import to_pixels
from mvmoco_jax.data.decoding.tiff import TIFF, decode_tiff

__all__ = [
    "Bands",
    "Decoded",
    "Reading",
    "Unreadable",
    "decode",
    "decode_jpeg",
    "looks_like_image",
    "to_pixels",
]

FORMATS = "JPEG, PNG, WebP, HEIC, AVIF, BMP, GIF or TIFF"
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", *TIFF, b"\xff\xd8\xff", b"GIF87a", b"GIF89a")


def looks_like_image(start: bytes) -> bool:
    """Judges by a file's first 16 bytes."""
    is_bmp = start[:2] == b"BM" and start[6:10] == bytes(4)
    in_boxes = start[8:12] == b"WEBP" or start[4:12] == b"ftypavif" or is_heic(start)
    return start.startswith(_SIGNATURES) or in_boxes or is_bmp


def decode(
    content: bytes, reading: Reading, shorter_side: int | None = None, reserve: Reserve = unbounded
) -> Decoded:
    """Given a `shorter_side`, a JPEG may come shrunk toward it."""
    with _as_unreadable():
        if reading.version == 1:
            return format1.decode(content, reading, shorter_side, reserve)
        if content.startswith(TIFF):
            return decode_tiff(content, reserve)
        return decode_photo(content, shorter_side, reserve)


def decode_jpeg(content: bytes) -> np.ndarray:
    """One that we wrote, which needs none of the care above."""
    with _as_unreadable():
        return np.asarray(Image.open(io.BytesIO(content), formats=("JPEG", "PNG")))


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Unreadable(TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise Unreadable(f"it is no {FORMATS}") from None
    except Exception as error:  # damage surfaces as nearly any type
        raise Unreadable(f"it is damaged ({error})") from None
