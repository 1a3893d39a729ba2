"""Every TIFF, by the series and the axes that tifffile finds in it."""

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from mvmoco_jax.data.decoding.bands import MAX_BANDS, Bands, Decoded, Unreadable, is_mask, upright
from mvmoco_jax.data.decoding.memory import Reserve, reserve_image
from mvmoco_jax.data.decoding.photos import decode_photo, to_srgb

TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES_AS_BANDS = 64

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6  # of PhotometricInterpretation
_PREMULTIPLIED, _ALPHA = 1, 2  # of ExtraSamples
_JPEG, _NO_DATA = 7, 42113  # a compression, and GDAL's tag
_BAND_AXES, _UNNAMED_AXES = "CES", "QI"  # channel, wavelength and sample; unknown and sequence
_STACKS = {"Z": "the middle depth plane", "T": "the first time point"}


def decode_tiff(content: bytes, reserve: Reserve) -> Decoded:
    import tifffile  # slow to import

    # The other files of a multi-file OME set are images of their own.
    # Unless the stream is closed, tifffile's cycles keep the content until they are collected.
    with io.BytesIO(content) as stream, tifffile.TiffFile(stream, _multifile=False) as file:
        alike = _main_series(file)
        series, page = alike[0], alike[0].keyframe
        _require_readable(page, tifffile.TIFF.DECOMPRESSORS)
        if _is_rendered(series):
            picture = decode_photo(content, None, reserve)
            several = len(file.pages) > 1
            return Bands(np.asarray(picture), True, rule="the first page") if several else picture
        as_pages = len(alike) > 1 and series.axes == "YX" and not file.is_ome
        pixels = page.imagewidth * page.imagelength
        reserve_image(pixels, series.nbytes * (len(alike) if as_pages else 1), reserve)
        if as_pages:
            array, axes = np.stack([each.asarray(maxworkers=1) for each in alike]), "IYX"
        else:
            array, axes = series.asarray(maxworkers=1), series.axes
        samples, rules = _plane(array, axes)
        rules += ["the first of the file's images"] * (len(alike) > 1 and not as_pages)
        return _described(samples, page, interleaved="C" not in axes, rule=" and ".join(rules))


def _main_series(file: Any) -> list[Any]:
    """Those of the largest shape. Others are thumbnails, labels and masks."""
    images = [each for each in file.series if not each.keyframe.is_mask] or file.series
    largest = max(images, key=lambda each: each.size)
    return [each for each in images if each.shape == largest.shape]


def _require_readable(page: Any, decompressors: Any) -> None:
    if page.dtype is None or page.dtype.kind not in "buif":
        raise Unreadable("it is a TIFF whose values are no real numbers, and those are not read")
    if page.compression not in decompressors and page.bitspersample != 1:
        name = getattr(page.compression, "name", page.compression)
        raise Unreadable(f"it is a TIFF with the compression {name}, which is not read")


def _is_rendered(series: Any) -> bool:
    """Whether the values mean something only as colours: by a palette, as inks, and so on."""
    page = series.keyframe
    if isinstance(page.bitspersample, tuple):  # as 5, 6 and 5
        return True
    is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    is_plain |= page.photometric == _YCBCR and page.compression == _JPEG
    # A microscope's palette is only for display.
    is_plain |= page.colormap is not None and (page.bitspersample > 8 or series.axes[0] in "CZT")
    is_premultiplied = page.bitspersample == 8 and page.extrasamples == (_PREMULTIPLIED,)
    return bool(not is_plain or page.bitspersample < 8 or is_premultiplied)


def _plane(array: np.ndarray, axes: str) -> tuple[np.ndarray, list[str]]:
    """`[height, width, bands]`, and the rules by which it was taken."""
    single = tuple(i for i, axis in enumerate(axes) if array.shape[i] == 1 and axis not in "YX")
    array, axes = array.squeeze(single), "".join(np.delete(list(axes), single))
    if len(axes) == 3 and axes[0] == "Q" and array.shape[2] < min(array.shape[:2]):
        axes = "YXS"  # an array with its bands last, saved without a word about them
    unnamed = [axis for axis in axes if axis in _UNNAMED_AXES]
    rules = []
    if unnamed and not set(axes) & set(_BAND_AXES):
        if len(axes) > 3 or len(array) > MAX_PAGES_AS_BANDS:
            raise Unreadable(
                f"it is a stack of shape {list(array.shape)}, and does not say of what. Save it "
                "with its axes, as ImageJ and OME-TIFF do, or as single planes"
            )
        axes, rules = "CYX", ["their pages as bands"]
    index: list[int | slice] = []
    for axis, length in zip(axes, array.shape, strict=True):
        is_kept = axis in f"YX{_BAND_AXES}"
        index.append(slice(None) if is_kept else length // 2 if axis == "Z" else 0)
        rules += [_STACKS.get(axis, "the first page")] * (not is_kept and length > 1)
    kept = [axis for axis in axes if axis in f"YX{_BAND_AXES}"]
    samples = np.moveaxis(array[tuple(index)], (kept.index("Y"), kept.index("X")), (0, 1))
    if (bands := math.prod(samples.shape[2:])) > MAX_BANDS:
        raise Unreadable(f"it has {bands} bands, which is more than the limit of {MAX_BANDS}")
    return samples.reshape(*samples.shape[:2], bands), rules


def _described(samples: np.ndarray, page: Any, interleaved: bool, rule: str) -> Decoded:
    if page.photometric == _WHITE_IS_ZERO and samples.dtype.kind == "u":
        samples = 2**page.bitspersample - 1 - samples
    samples, count = upright(samples, page.tags.valueof("Orientation")), samples.shape[-1]
    is_tagged = count > 1 and page.extrasamples[-1:] in ((_ALPHA,), (_PREMULTIPLIED,))
    may_be_mask = is_tagged or (interleaved and count in (2, 4) and page.samplesperpixel > 1)
    has_mask = may_be_mask and is_mask(samples[..., -1])
    is_colour = page.photometric in (_RGB, _YCBCR) and count - has_mask == 3
    profile = page.iccprofile if is_colour else None
    if samples.dtype == np.uint8 and not rule and count == (3 if is_colour else 1):
        return to_srgb(Image.fromarray(samples if is_colour else samples[..., 0]), profile)
    no_data = None
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof(_NO_DATA))
    return Bands(samples, is_colour, has_mask, no_data, profile, rule)
