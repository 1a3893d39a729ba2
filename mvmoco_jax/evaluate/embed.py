"""A row of features for each readable image."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from mvmoco_jax.data.arrays import load_arrays
from mvmoco_jax.data.cifar import find_cifar
from mvmoco_jax.data.dataset import Pixels, in_threads, usable_cores
from mvmoco_jax.data.folder import find_images
from mvmoco_jax.data.listing import Listing
from mvmoco_jax.data.pixels import Deep, Unreadable, ValueRange, common_range, decode, to_rgb
from mvmoco_jax.data.sources import ARRAYS, load_dataset
from mvmoco_jax.data.survey import read_file
from mvmoco_jax.data.tfds import SCHEME
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.encoder import Features, fit
from mvmoco_jax.evaluate.stored import StoredRun
from mvmoco_jax.files import output_path, whole
from mvmoco_jax.runtime.workdir import PathLike
from mvmoco_jax.terminal import describe_skipped, say, tracked


def embed(workdir: PathLike, images: PathLike, out: PathLike, step: int | None = None) -> None:
    """Writes the arrays "paths" and "embeddings" to `out`, row for row."""
    source = Path(images).expanduser().absolute()
    is_tfds = str(images).startswith(SCHEME)
    if not is_tfds and not source.exists():
        raise UserError(f"{images} does not exist. Give a folder of images.")
    run, path = StoredRun(workdir, step), output_path(out)
    if path.resolve() == source.resolve():
        raise UserError(f"--out would overwrite {images}. Choose another file.")
    packed = source.suffix.lower() in (*ARRAYS, ".gz") and source.is_file()
    if is_tfds or packed or (source.is_dir() and find_cifar(source, run.record.config.data.name)):
        names, embeddings = _embed_set(run, str(images), source)
    else:
        names, embeddings = _embed_files(run, source)
    with whole(path) as draft, draft.open("wb") as file:
        np.savez(file, paths=np.array(names), embeddings=embeddings)
    say(f"Wrote {len(names):,} embeddings of {embeddings.shape[1]} features to {out}")


def _embed_set(run: StoredRun, name: str, source: Path) -> tuple[list[str], Features]:
    """Images without files are named by their split and row."""
    if source.suffix.lower() in ARRAYS:
        dataset = load_arrays(source, run.reading._replace(labels="auto"), split=False)
    else:
        dataset = load_dataset(name, run.record.config.data.name, run.reading)
    splits = [split.images for split in (dataset.train, dataset.test) if split]
    names = np.array([pictures.name(i) for pictures in splits for i in pictures.ids])
    features = np.concatenate([run.encoder(run.state, pictures) for pictures in splits])
    if failed := {name: cause for pictures in splits for name, cause in pictures.failed.items()}:
        say(describe_skipped(failed, most=None))
    readable = ~np.isin(names, list(failed))
    return names[readable].tolist(), features[readable]


def _embed_files(run: StoredRun, source: Path) -> tuple[list[str], Features]:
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
        return fit(to_rgb(image, ranges[0] if ranges else None), run.encoder.size)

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

    ranges = [run.reading.value_range] if run.reading.value_range else []
    embeddings = run.encoder.encode_fitted(run.state, readable(), len(names))
    if skipped:
        say(describe_skipped(skipped, most=None))
    if not len(embeddings):
        raise UserError(f"No image in {source} can be read.")
    return [str(root / name) for name in names if name not in skipped], embeddings
