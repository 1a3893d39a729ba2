"""A row of features for each readable image."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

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
from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.inference.opening import open_encoder
from mvmoco_jax.inference.outputs import output_path
from mvmoco_jax.terminal import describe_skipped, say, tracked

_LONE_RULE = "values by the smallest usual scale that holds them. For one scale, give --range"
_BLANK = "only one flat colour. If their values lie outside the encoder's range, give --range"


@sharing_accelerators()
def embed(
    name: PathLike,
    images: PathLike,
    out: PathLike,
    step: int | None = None,
    size: int | None = None,
    bands: tuple[int, ...] = (),
    ends: tuple[float, ...] = (),
    precision: str = AUTO,
) -> None:
    """Writes the arrays "paths" and "embeddings" to `out`, row for row.

    `bands` and `ends` are as `data.bands` and `data.range`, in place of the encoder's own.
    """
    if not str(images).startswith(SCHEME) and not Path(images).expanduser().exists():
        raise UserError(f"{images} does not exist. Give a folder of images.")
    (backbone, variables, inputs, _), _, record, caution = open_encoder(name, step, size)
    path = output_path(out, [record] if record else [], images, name)
    options = record.read_options if record else ReadOptions()
    reading, rules = _reading(inputs, bands, ends, options.reading.version), list[str]()

    def convert(image: Decoded) -> Pixels:
        pixels = fit(to_pixels(image, reading), inputs.size, inputs.crop)
        if isinstance(image, Bands):
            rules.append(image.rule)
            if image.is_deep and not reading.ranges:
                rules.append(_LONE_RULE)
            elif image.is_deep and np.ptp(pixels, axis=(0, 1)).max() <= 1:
                rules.append(_BLANK)
        return pixels

    set_name = record.settings.data.name if record else ""
    splits = every_image(str(images), set_name, options._replace(reading=reading), convert)
    encoder = Encoder(backbone, variables, inputs).with_precision(precision)
    names, embeddings, skipped = encode_readable(encoder, splits)
    if not names:
        cause = next(iter(skipped.values()))
        remedy = " Choose them with --bands, as in --bands 4,3,2." * ("are wanted" in cause)
        raise UserError(f"No image in {images} can be read. Of the first, {cause}.{remedy}")
    for line in describe_rules(Counter(rules)) + [describe_skipped(skipped, None)] * bool(skipped):
        say(line)
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, paths=np.array(names), embeddings=embeddings)
    say(f"Wrote {len(names):,} embeddings of {embeddings.shape[1]} features to {out}")
    if caution:
        say(caution, error=True)


def _reading(
    inputs: InputFormat, bands: tuple[int, ...], ends: tuple[float, ...], version: int
) -> Reading:
    if bands and channels_for(len(bands)) != inputs.channels:
        raise UserError(f"The encoder takes {inputs.channels} bands, and --bands has {len(bands)}.")
    if len(ends) not in (0, 2, 2 * inputs.channels):
        raise UserError(f"--range takes one pair, or one for each of {inputs.channels} bands.")
    version = Reading().version if bands else version  # the first rules know no bands
    return Reading(bands or inputs.bands, inputs.channels, pairs(ends) or inputs.ranges, version)


def encode_readable(
    encoder: Encoder, splits: list[Images]
) -> tuple[list[str], Features, dict[str, str]]:
    """The names and features of the readable images, and the names and causes of the others."""
    names, total = [], sum(map(len, splits))
    skipped = {name: cause for images in splits for name, cause in images.failed.items()}

    def read(image: tuple[Images, int]) -> tuple[str, Pixels | str]:
        images, index = image
        try:
            return images.name(index), images.read(index)
        except Unreadable as error:
            return images.name(index), str(error)

    def readable() -> Iterator[Pixels]:
        every = ((images, index) for images in splits for index in images.ids.tolist())
        for name, result in tracked(in_threads(read, every, usable_cores()), total, "Encoding"):
            if isinstance(result, str):
                skipped[name] = result
            else:
                names.append(name)
                yield result

    return names, encoder.encode_fitted(readable(), total), skipped
