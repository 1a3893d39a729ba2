"""An encoder for a user's own program: as a function, or as its Flax parts."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from mvmoco_jax.config.fields import check_limits
from mvmoco_jax.data.decoding import Bands, Unreadable, decode
from mvmoco_jax.data.decoding.memory import DECODING
from mvmoco_jax.data.decoding.photos import from_pillow
from mvmoco_jax.data.pixels import Pixels, fit
from mvmoco_jax.data.sources.arrays import bands_last, decoded_row
from mvmoco_jax.data.sources.files import read_file
from mvmoco_jax.data.threads import in_threads, usable_cores
from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions
from mvmoco_jax.inference.encoder import Features
from mvmoco_jax.logging_state import logging_left_alone
from mvmoco_jax.models.backbone import Backbone, Variables

AnyImages = np.ndarray | Sequence[np.ndarray | Image.Image | PathLike]


class FlaxEncoder(NamedTuple):
    """`module.apply(variables, preprocess(images), train=False)` gives the embeddings."""

    module: Backbone
    variables: Variables
    preprocess: Callable[[AnyImages], jax.Array]


@logging_left_alone()
@sharing_accelerators()
def load_encoder(
    workdir: PathLike, step: int | None = None, size: int | None = None, precision: str = "float32"
) -> Callable[[AnyImages], Features]:
    """A function from images to float32 embeddings `[images, features]`.

    It takes an array of images, or a list of paths, PIL images or arrays of any sizes, and reads
    them as `mvmoco embed` does. The training data is not needed.

    Args:
        workdir: a run's directory, a weights file, a model's folder, or a name on Hugging Face.
        step: the checkpoint to use, by default the newest. 0 is the run's starting weights.
        size: the side at which images are encoded, by default the encoder's own.
        precision: of the arithmetic. "auto" is bfloat16 where that is faster, as in `embed`.
    """
    check_limits({"precision": precision})
    embedder = Embedder(workdir, EncoderOptions(step, size, precision=precision))

    def encode(images: AnyImages) -> Features:
        return embedder.encoder.encode_fitted(_squares(embedder, images), len(images))

    return encode


@logging_left_alone()
def load_backbone(
    workdir: PathLike, step: int | None = None, size: int | None = None
) -> FlaxEncoder:
    """The same encoder for fine-tuning: nothing in it is frozen, and batch norm has one group."""
    embedder = Embedder(workdir, EncoderOptions(step, size, precision="float32"))
    encoder, inputs = embedder.encoder, embedder.encoder.inputs
    module = encoder.backbone.clone(groups=1, frozen_statistics=False, trained_blocks=0)

    def preprocess(images: AnyImages) -> jax.Array:
        pixels = np.array([*_squares(embedder, images)], np.uint8)
        shape = -1, inputs.size, inputs.size, inputs.channels
        return inputs.normalise(jax.numpy.asarray(pixels.reshape(shape)) / 255)

    return FlaxEncoder(module, encoder.variables, preprocess)


def _squares(embedder: Embedder, images: Any) -> Iterator[Pixels]:
    is_picture = getattr(images, "ndim", 0) == 3 and images.shape[-1] <= 4
    if is_picture or isinstance(images, str | os.PathLike | Image.Image):
        raise UserError("The encoder takes several images. Put a single one into a list.")

    def square(numbered: tuple[int, Any]) -> Pixels:
        number, image = numbered
        try:
            return _square(embedder, image)
        except Unreadable as error:
            name = image if isinstance(image, str | os.PathLike) else f"image {number}"
            raise UserError(f"Cannot encode {name}: {error}.") from None

    # Pillow loads lazily, which threads must not do at once for one image that is listed twice.
    loaded = (x.copy() if isinstance(x, Image.Image) else x for x in images)
    return in_threads(square, enumerate(loaded), usable_cores())


def _square(embedder: Embedder, image: Any) -> Pixels:
    inputs, reading = embedder.encoder.inputs, embedder.options.reading
    if isinstance(image, str | os.PathLike):
        with DECODING.claim() as reserve:
            content = read_file(Path(image).expanduser(), reserve)
            return embedder.convert(decode(content, reading, None, reserve))
    if isinstance(image, Image.Image):
        is_deep = image.mode.startswith(("I", "F"))
        return embedder.convert(
            Bands.of(np.atleast_3d(np.asarray(image))) if is_deep else from_pillow(image)
        )
    array = np.asarray(image)
    if array.dtype == np.uint8 and array.shape[2:] == (inputs.channels,) and array.size:
        return fit(array, inputs.size, inputs.crop)  # these are the encoder's channels already
    return embedder.convert(decoded_row(bands_last(array[None], "The batch")[0], reading))
