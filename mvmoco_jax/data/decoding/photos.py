"""Ordinary pictures, through Pillow, as upright sRGB."""

import io
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from mvmoco_jax.data.decoding.bands import Bands, Decoded, Unreadable, upright
from mvmoco_jax.data.decoding.memory import MAX_PIXELS, TOO_MANY_PIXELS, Reserve, reserve_image

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_heic(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start[:64]


def decode_photo(content: bytes, shorter_side: int | None, reserve: Reserve) -> Decoded:
    image, orientation = load(content, shorter_side, reserve)
    profile = image.info.get("icc_profile")
    if image.format == "PNG" and content[24] == 16:
        samples = upright(deep_png(content), orientation)
        bands = samples.shape[-1]
        return Bands(samples, is_colour=bands >= 3, has_mask=bands in (2, 4), profile=profile)
    return _shown(image, orientation)


def from_pillow(image: Image.Image) -> Image.Image:
    """One that a user has opened, as its file would be read."""
    image.load()
    return _shown(image, _orientation(image))


def _shown(image: Image.Image, orientation: Any) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        # Some programs leave alpha at zero throughout, and mean nothing by it.
        image = on_white(image) if image.getchannel("A").getbbox() else image.convert("RGB")
    return turned(to_srgb(image, profile), orientation)


def load(content: bytes, shorter_side: int | None, reserve: Reserve) -> tuple[Image.Image, Any]:
    """The first frame as it is stored, and its EXIF orientation."""
    if is_heic(content):
        import pillow_heif  # slow to import

        file = pillow_heif.open_heif(io.BytesIO(content))
        reserve_image(file.size[0] * file.size[1], 4 * file.size[0] * file.size[1], reserve)
        return file.to_pillow(), 1  # libheif has turned it
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(TOO_MANY_PIXELS)
    if shorter_side:
        image.draft("RGB", (shorter_side, shorter_side))
    reserve_image(image.width * image.height, 4 * image.width * image.height, reserve)
    image.load()  # which turns a TIFF upright, and drops its tag
    return image, _orientation(image)


def _orientation(image: Image.Image) -> Any:
    with suppress(Exception):  # damaged tags leave the pixels sound
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def deep_png(content: bytes) -> np.ndarray:
    import imagecodecs  # Pillow keeps only the high byte of colours

    return np.atleast_3d(imagecodecs.png_decode(content))


def on_white(image: Image.Image) -> Image.Image:
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def turned(image: Image.Image, orientation: Any) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    image = image if image.mode in ("RGB", "CMYK") else image.convert("RGB")
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or made for grey."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
