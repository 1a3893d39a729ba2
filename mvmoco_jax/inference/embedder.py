"""An encoder with its way of reading files, as the commands use it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.data.dataset import Images, ReadOptions
from mvmoco_jax.data.decoding import Bands, Decoded, Reading, Unreadable, to_pixels
from mvmoco_jax.data.decoding.bands import channels_for, pairs
from mvmoco_jax.data.pixels import Pixels, fit
from mvmoco_jax.data.sources import every_image
from mvmoco_jax.data.sources.pictures import describe_rules
from mvmoco_jax.data.sources.tfds import SCHEME
from mvmoco_jax.data.threads import in_threads, usable_cores
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.inference.opening import Opened, open_encoder
from mvmoco_jax.inference.outputs import output_path
from mvmoco_jax.terminal import describe_skipped, say, tracked

_LONE_RULE = "values by the smallest usual scale that holds them. For one scale, give --range"
_BLANK = "only one flat colour. If their values lie outside the encoder's range, give --range"


class EncoderOptions(NamedTuple):
    """Those of the command line. `bands` and `ends` are as `data.bands` and `data.range`."""

    step: int | None = None
    size: int | None = None
    bands: tuple[int, ...] = ()
    ends: tuple[float, ...] = ()
    precision: str = AUTO


class Embedded(NamedTuple):
    names: list[str]  # of the readable images
    features: Features  # row for row
    skipped: dict[str, str]  # the names and causes of the others


class Embedder:
    def __init__(
        self, name: PathLike, options: EncoderOptions, opened: Opened | None = None
    ) -> None:
        opened = opened or open_encoder(name, options.step, options.size)
        model, _, self._record, self._caution = opened
        self.encoder = Encoder(*model[:3]).with_precision(options.precision)
        own = self._record.read_options if self._record else ReadOptions()
        reading = _reading(model.inputs, options.bands, options.ends, own.reading.version)
        self.options, self._name, self._rules = own._replace(reading=reading), name, Counter[str]()
        self._counting = Lock()
        self.set_name = self._record.settings.data.name if self._record else ""

    def output_path(self, out: PathLike, *read: PathLike) -> Path:
        return output_path(out, [self._record] if self._record else [], self._name, *read)

    def images(self, source: PathLike) -> list[Images]:
        """Those of each split, which read as the encoder takes them."""
        require_images(source)
        return every_image(str(source), self.set_name, self.options, self.convert)

    def embed(self, source: PathLike) -> Embedded:
        return self.checked(encode_readable(self.encoder, self.images(source)), source)

    def checked(self, embedded: Embedded, source: PathLike) -> Embedded:
        """Refuses a source without a readable image, and says what the user should know."""
        skipped = embedded.skipped
        if not embedded.names:
            cause = next(iter(skipped.values()))
            remedy = " Choose them with --bands, as in --bands 4,3,2." * ("are wanted" in cause)
            raise UserError(f"No image in {source} can be read. Of the first, {cause}.{remedy}")
        for line in describe_rules(self._rules):
            say(line)
        if skipped:
            say(describe_skipped(skipped, None))
        if self._caution:
            say(self._caution, error=True)
        self._rules, self._caution = Counter(), ""
        return embedded

    def convert(self, image: Decoded) -> Pixels:
        reading, inputs = self.options.reading, self.encoder.inputs
        pixels = fit(to_pixels(image, reading), inputs.size, inputs.crop)
        if isinstance(image, Bands):
            rules = [image.rule]
            if image.is_deep and not reading.ranges:
                rules.append(_LONE_RULE)
            elif image.is_deep and np.ptp(pixels, axis=(0, 1)).max() <= 1:
                rules.append(_BLANK)
            with self._counting:
                self._rules.update(rules)
        return pixels


def require_images(source: PathLike) -> None:
    if not str(source).startswith(SCHEME) and not Path(source).expanduser().exists():
        raise UserError(f"{source} does not exist. Give a folder of images.")


def _reading(
    inputs: InputFormat, bands: tuple[int, ...], ends: tuple[float, ...], version: int
) -> Reading:
    if bands and channels_for(len(bands)) != inputs.channels:
        raise UserError(f"The encoder takes {inputs.channels} bands, and --bands has {len(bands)}.")
    if len(ends) not in (0, 2, 2 * inputs.channels):
        raise UserError(f"--range takes one pair, or one for each of {inputs.channels} bands.")
    version = Reading().version if bands else version  # the first rules know no bands
    return Reading(bands or inputs.bands, inputs.channels, pairs(ends) or inputs.ranges, version)


def encode_readable(encoder: Encoder, splits: list[Images]) -> Embedded:
    skipped = {name: cause for images in splits for name, cause in images.failed.items()}
    images = readable(splits, skipped)
    return Embedded(*encode_named(encoder, images, sum(map(len, splits))), skipped)


def readable(
    splits: list[Images], skipped: dict[str, str], verb: str = "Encoding"
) -> Iterator[tuple[str, Pixels]]:
    """Each name and image, read on all cores. Those that fail are added to `skipped`."""

    def read(image: tuple[Images, int]) -> tuple[str, Pixels | str]:
        images, index = image
        try:
            return images.name(index), images.read(index)
        except Unreadable as error:
            return images.name(index), str(error)

    every = ((images, index) for images in splits for index in images.ids.tolist())
    results = in_threads(read, every, usable_cores())
    for name, result in tracked(results, sum(map(len, splits)), verb):
        if isinstance(result, str):
            skipped[name] = result
        else:
            yield name, result


def encode_named(
    encoder: Encoder, images: Iterator[tuple[str, Pixels]], most: int
) -> tuple[list[str], Features]:
    names = []

    def pixels() -> Iterator[Pixels]:
        for name, image in images:
            names.append(name)
            yield image

    return names, encoder.encode_fitted(pixels(), most)
