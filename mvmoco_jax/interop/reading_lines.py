"""The printed lines that turn an image file into an encoder's pixels, without mvmoco."""

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.data.pixels import resized_side


def reading_lines(inputs: InputFormat) -> list[str]:
    """They define `read(file)`, and `fit(image)`, which gives a uint8 square of what that read."""
    size, crop = inputs.size, []
    if inputs.crop == "centre":
        crop = [
            "    (w, h), side = image.size, min(image.size)",
            f"    side *= 1 if w == h == {size} else {size} / {resized_side(size)}",
            "    box = (w - side) / 2, (h - side) / 2, (w + side) / 2, (h + side) / 2",
        ]
    arguments = f"({size}, {size}), Image.BILINEAR{', box' * bool(crop)}"
    resize = ["def resize(image):", *crop, f"    return numpy.asarray(image.resize({arguments}))"]
    is_ordinary = inputs.channels == 3 and not (inputs.bands or inputs.ranges)
    return [*(_picture_lines() if is_ordinary else _band_lines(inputs)), *resize]


def rounded(values: tuple[float, ...], scale: float = 1) -> list[float]:
    return [float(f"{value * scale:.7g}") for value in values]


def _picture_lines() -> list[str]:
    return [
        "import io, numpy",
        "from PIL import Image, ImageCms, ImageOps",
        "read = Image.open",
        "def fit(image):",
        "    image, icc = ImageOps.exif_transpose(image), image.info.get('icc_profile')",
        "    if image.mode != 'CMYK':",
        "        white = Image.new('RGBA', image.size, 'white')",
        "        image = Image.alpha_composite(white, image.convert('RGBA')).convert('RGB')",
        "    if icc and icc[16:20].decode().strip() == image.mode:",
        "        srgb = ImageCms.createProfile('sRGB')",
        "        image = ImageCms.profileToProfile(image, io.BytesIO(icc), srgb, outputMode='RGB')",
        "    return resize(image.convert('RGB'))",
    ]


def _band_lines(inputs: InputFormat) -> list[str]:
    chosen = [band - 1 for band in inputs.bands] or f":{inputs.channels}"
    scaling = [
        f"    low, high = numpy.transpose({list(inputs.ranges)})",
        "    if x.dtype != numpy.uint8:",
        "        x = (numpy.float32(x) - numpy.float32(low)) * numpy.float32(255 / (high - low))",
        "        x = numpy.uint8(numpy.nan_to_num(x).clip(0, 255).round())",
    ]
    return [
        "import imagecodecs, numpy, tifffile",
        "from PIL import Image",
        "def read(file):  # [height, width, bands]",
        "    is_tiff = str(file).lower().endswith(('.tif', '.tiff'))",
        "    x = numpy.atleast_3d((tifffile if is_tiff else imagecodecs).imread(file))",
        "    return numpy.moveaxis(x, numpy.argmin(x.shape), -1)",
        "def fit(image):",
        f"    x = numpy.atleast_3d(image)[..., {chosen}]",
        *(scaling if inputs.ranges else []),
        f"    x = numpy.broadcast_to(x, (*x.shape[:2], {inputs.channels}))",
        "    return numpy.dstack([resize(Image.fromarray(band)) for band in x.transpose(2, 0, 1)])",
    ]
