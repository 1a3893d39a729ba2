"""Files as people have them, against the pixels that went into them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from mvmoco_jax.data.decoding import Reading, Unreadable, decode, to_pixels
from tests.support.files import profile, tiff

RGB = np.random.default_rng(0).integers(0, 4, (12, 20, 3), np.uint8) * 85
GREY = RGB[..., :1].repeat(3, axis=-1)


def saved(pixels, kind, mode="RGB", **options):
    image = Image.fromarray(pixels)
    (image.quantize() if mode == "P" else image.convert(mode)).save(
        file := io.BytesIO(), kind, **options
    )
    return file.getvalue()


def read(content, version=2, **options):
    reading = Reading(version=version, **options)
    return np.asarray(to_pixels(decode(content, reading), reading))


def deep(pixels, full=65535):
    return np.round(pixels * (full / 255)).astype(np.uint16)


FILES = {
    "png": (saved(RGB, "PNG"), RGB),
    "webp": (saved(RGB, "WEBP", lossless=True), RGB),
    "bmp": (saved(RGB, "BMP"), RGB),
    "tiff": (saved(RGB, "TIFF", compression="tiff_lzw"), RGB),
    "gif": (saved(RGB, "GIF", "P"), RGB),
    "palette": (saved(RGB, "PNG", "P"), RGB),
    "alpha": (saved(RGB, "PNG", "RGBA"), RGB),
    "cmyk": (saved(RGB, "TIFF", "CMYK"), RGB),
    "grey": (saved(GREY, "PNG", "L"), GREY),
    "grey and alpha": (saved(GREY, "PNG", "LA"), GREY),
    "16-bit grey": (imagecodecs.png_encode(deep(GREY[..., 0])), GREY),
    "16-bit colour": (imagecodecs.png_encode(deep(RGB)), RGB),
    "12 bits in 16": (imagecodecs.png_encode(deep(RGB, 4095)), RGB),
    "12 bits and alpha": (
        imagecodecs.png_encode(np.dstack([deep(RGB, 4095), np.full((12, 20), 65535, np.uint16)])),
        RGB,
    ),
    "big-endian": (tiff(deep(GREY[..., 0], 4095), byteorder=">", compression="lzw"), GREY),
    "white is zero": (tiff(deep(255 - GREY[..., 0]), photometric="miniswhite"), GREY),
    "planes": (tiff(deep(RGB).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "floats": (tiff(np.float32(RGB / 255), photometric="rgb"), RGB),
    "kelvins": (tiff(np.float32(GREY[..., 0] / 10 + 290)), GREY),
    "a display palette": (
        tiff(deep(GREY[..., 0], 4095), imagej=True, colormap=np.zeros((3, 256), np.uint16)),
        GREY,
    ),
    "palette tiff": (saved(RGB, "TIFF", "P"), RGB),
    "one bit": (saved(GREY // 200 * 255, "TIFF", "1", compression="group4"), GREY // 200 * 255),
    "alpha tiff": (saved(RGB, "TIFF", "RGBA"), RGB),
    "alpha left at zero": (saved(np.dstack([RGB, 0 * RGB[..., 0]]), "PNG", "RGBA"), RGB),
    "the same in a tiff": (tiff(np.dstack([deep(RGB), 0 * deep(RGB)[..., 0]])), RGB),
    "three bands tagged as grey": (tiff(RGB, photometric="minisblack", planarconfig="contig"), RGB),
    "the same in planes": (
        tiff(RGB.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        RGB,
    ),
    "a damaged profile": (saved(RGB, "PNG", icc_profile=b"none"), RGB),
    "signed": (tiff(GREY[..., 0].astype(np.int16) * 8 - 1000), GREY),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_pixels_of_a_clean_copy(name):
    content, expected = FILES[name]
    np.testing.assert_array_equal(read(content), expected, strict=True)


def test_a_cmyk_jpeg_is_not_inverted():
    flat = np.full((16, 16, 3), (200, 90, 30), np.uint8)
    np.testing.assert_allclose(read(saved(flat, "JPEG", "CMYK", quality=100)), flat, atol=2)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "deep"])
def test_what_is_transparent_is_white(kind):
    alpha = np.full((12, 20, 1), 255, np.uint8)
    alpha[:4] = 0
    pixels = np.dstack([RGB, alpha])
    content = tiff(deep(pixels)) if kind == "deep" else saved(pixels, kind, "RGBA")
    np.testing.assert_array_equal(read(content), np.where(alpha, RGB, 255))


@pytest.mark.parametrize("kind", ["AVIF", "HEIC"])
def test_a_phones_photo_is_upright(kind):
    stored, exif = np.zeros((64, 96, 3), np.uint8), Image.Exif()
    stored[:32, :48], exif[274] = (200, 90, 30), 6
    if kind == "HEIC":
        file, tags = io.BytesIO(), exif.tobytes()
        pillow_heif.encode("RGB", (96, 64), stored.tobytes(), file, quality=95, exif=tags)
    content = file.getvalue() if kind == "HEIC" else saved(stored, kind, exif=exif, quality=95)
    assert np.abs(np.int32(read(content)) - np.rot90(stored, -1)).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "deep"])
def test_a_colour_profile_is_followed(kind):
    """The profile says that the first channel is blue and the last red."""
    stored, icc = np.ascontiguousarray(RGB[..., ::-1]), profile()
    if kind == "deep":
        content = tiff(deep(stored), iccprofile=icc)
    else:
        content = saved(stored, kind, icc_profile=icc, lossless=True)
    np.testing.assert_allclose(np.int32(read(content)), RGB, atol=1)
    np.testing.assert_array_equal(read(content, version=1), stored)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_every_format_upright(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(RGB, "PNG", exif=exif))))
    files = [saved(RGB, kind, exif=exif, lossless=True) for kind in ("PNG", "WEBP", "TIFF")]
    files.append(tiff(deep(RGB), photometric="rgb", extratags=[(274, "H", 1, orientation)]))
    for content in files:
        np.testing.assert_array_equal(read(content), expected)
    jpeg = saved(RGB, "JPEG", exif=exif)
    np.testing.assert_array_equal(read(jpeg), ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg))))


def claiming(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    return (
        FILES["png"][0][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["png"][0][33:]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no JPEG"),
        (b"<html>", "no JPEG"),
        (saved(np.tile(RGB, (9, 9, 1)), "JPEG")[:2000], "damaged"),
        (FILES["png"][0][:100], "damaged"),
        (FILES["floats"][0][:300], "damaged"),
        (tiff(np.zeros((4, 4), np.complex64)), "no real numbers"),
        (claiming(11_000), "limit of 120,000,000 pixels"),
        (claiming(60_000), "limit of 120,000,000 pixels"),
    ],
    ids=range(8),
)
def test_an_unreadable_file_has_a_cause(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(content)
