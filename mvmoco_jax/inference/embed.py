"""A row of features for each readable image."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.decoding import (
    Deep,
    Unreadable,
    ValueRange,
    common_range,
    decode,
    read_file,
    to_rgb,
)
from mvmoco_jax.data.pixels import Pixels, fit, resized_side
from mvmoco_jax.data.sources import ARRAYS, load_dataset
from mvmoco_jax.data.sources.arrays import load_arrays
from mvmoco_jax.data.sources.cifar import find_cifar
from mvmoco_jax.data.sources.folder import find_images
from mvmoco_jax.data.sources.listing import Listing
from mvmoco_jax.data.sources.tfds import SCHEME
from mvmoco_jax.data.threads import in_threads, usable_cores
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.inference.opening import open_encoder
from mvmoco_jax.inference.outputs import output_path
from mvmoco_jax.terminal import describe_skipped, say, tracked


def embed(
    name: PathLike,
    images: PathLike,
    out: PathLike,
    step: int | None = None,
    size: int | None = None,
) -> None:
    """Writes the arrays "paths" and "embeddings" to `out`, row for row."""
    source = Path(images).expanduser().absolute()
    is_tfds = str(images).startswith(SCHEME)
    if not is_tfds and not source.exists():
        raise UserError(f"{images} does not exist. Give a folder of images.")
    (backbone, variables, inputs, _), _, record, caution = open_encoder(name, step, size)
    path = output_path(out, [record] if record else [], images, name)
    encoder = Encoder(backbone, variables, inputs)
    set_name = record.settings.data.name if record else ""
    options = record.read_options if record else ReadOptions(workers=usable_cores())
    options = options._replace(stored_size=max(options.stored_size, resized_side(inputs.size)))
    packed = source.suffix.lower() in (*ARRAYS, ".gz") and source.is_file()
    if is_tfds or packed or (source.is_dir() and find_cifar(source, set_name)):
        names, embeddings = _embed_set(encoder, options, str(images), set_name, source)
    else:
        names, embeddings = _embed_files(encoder, options.value_range, source)
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, paths=np.array(names), embeddings=embeddings)
    say(f"Wrote {len(names):,} embeddings of {embeddings.shape[1]} features to {out}")
    if caution:
        say(caution, error=True)


def _embed_set(
    encoder: Encoder, options: ReadOptions, path: str, name: str, source: Path
) -> tuple[list[str], Features]:
    """Images without files are named by their split and row."""
    if source.suffix.lower() in ARRAYS:
        dataset = load_arrays(source, options._replace(labels="auto"), split=False)
    else:
        dataset = load_dataset(path, name, options)
    splits = [split.images for split in (dataset.train, dataset.test) if split]
    names = np.array([pictures.name(i) for pictures in splits for i in pictures.ids])
    features = np.concatenate([encoder(pictures) for pictures in splits])
    if failed := {name: cause for pictures in splits for name, cause in pictures.failed.items()}:
        say(describe_skipped(failed, most=None))
    readable = ~np.isin(names, list(failed))
    return names[readable].tolist(), features[readable]


def _embed_files(
    encoder: Encoder, value_range: ValueRange | None, source: Path
) -> tuple[list[str], Features]:
    root = source if source.is_dir() else source.parent
    names, skipped, _ = find_images(root) if source.is_dir() else Listing([source.name], {}, 0)

    def extremes(name: str) -> ValueRange | None:
        with suppress(Unreadable):
            if isinstance(image := decode(read_file(root / name), shorter_side=1), Deep):
                return image.extremes()
        return None

    def read(name: str) -> Pixels | Deep | str:
        try:
            image = decode(read_file(root / name))
        except Unreadable as error:
            return str(error)
        if isinstance(image, Deep) and not ranges:
            return Deep(np.empty(0))  # read again, once the set's range is known
        return fit(
            to_rgb(image, ranges[0] if ranges else None), encoder.inputs.size, encoder.inputs.crop
        )

    def readable() -> Iterator[Pixels]:
        results = tracked(in_threads(read, names, usable_cores()), len(names), "Encoding")
        for name, result in zip(names, results, strict=True):
            if isinstance(result, Deep):
                if not ranges:
                    found = in_threads(extremes, names, usable_cores())
                    ranges.append(common_range(filter(None, found)))
                result = read(name)
            if isinstance(result, np.ndarray):
                yield result
            else:
                skipped[name] = str(result)

    ranges = [value_range] if value_range else []
    embeddings = encoder.encode_fitted(readable(), len(names))
    if skipped:
        say(describe_skipped(skipped, most=None))
    if not len(embeddings):
        raise UserError(f"No image in {source} can be read.")
    return [str(root / name) for name in names if name not in skipped], embeddings
