"""Images that a program hands to `train`. They become an ordinary source, so the run can resume."""

import csv
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from mvmoco_jax.config.fields import Fields
from mvmoco_jax.data.decoding.photos import from_pillow
from mvmoco_jax.data.sources.arrays import bands_last
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import UserError
from mvmoco_jax.terminal import tracked
from mvmoco_jax.workdir.workdir import GIVEN_IMAGES, Workdir


@contextmanager
def stored_images(workdir: Workdir, images: Any, labels: Any) -> Iterator[Fields]:
    """Gives the fields that name them. New ones are removed again if no run takes them."""
    if workdir.in_bucket or hosts.count() > 1:
        raise UserError("In a bucket or on several hosts, save the images, and set data.path.")
    if isinstance(images, str | os.PathLike) or not hasattr(images, "__len__") or not len(images):
        raise UserError("images must be an array or a list of images. For a folder, set data.path.")
    if labels is not None and len(labels) != len(images):
        raise UserError(f"There are {len(images):,} images and {len(labels):,} labels.")
    root = Path(str(workdir), GIVEN_IMAGES).expanduser().absolute()
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=root) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        is_array = hasattr(images, "shape")
        digest = (_write_array if is_array else _write_files)(draft, images, labels)
        folder = root / digest[:16]
        if is_new := not folder.exists():
            draft.rename(folder)
    source = folder / "images.npz" if is_array else folder / "images"
    named = (
        {}
        if is_array
        else {"data.labels": str(folder / "labels.csv") if labels is not None else "none"}
    )
    try:
        yield {"data.path": str(source), **named}
    finally:
        is_taken = workdir.holds_run() and str(folder) in workdir.record().settings.data.path
        if is_new and not is_taken:
            shutil.rmtree(folder)


def _write_array(folder: Path, images: Any, labels: Any) -> str:
    arrays = {"images": np.ascontiguousarray(bands_last(np.asarray(images), "The array"))}
    if labels is not None:
        given = np.asarray(labels)
        arrays["labels"] = np.array(list(map(_text, given))) if given.dtype == object else given
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    np.savez(folder / "images.npz", allow_pickle=False, **arrays)
    return digest.hexdigest()


def _write_files(folder: Path, images: Any, labels: Any) -> str:
    """Each is named by its number. A path becomes a link, and anything else a lossless file."""
    digest, names = hashlib.sha256(), []
    (folder / "images").mkdir()
    for number in tracked(range(len(images)), len(images), "Storing"):
        image = images[number]
        if isinstance(image, str | os.PathLike):
            if not (target := Path(image).expanduser().absolute()).is_file():
                raise UserError(f"{image}, which is image {number}, is no file.")
            file, content = folder / f"images/{number:08}{target.suffix}", os.fsencode(target)
            file.symlink_to(target)
        else:
            ending, content = _encoded(image, number)
            (file := folder / f"images/{number:08}.{ending}").write_bytes(content)
        digest.update(hashlib.sha256(content).digest())
        names.append(file.name)
    if labels is not None:
        rows = list(zip(names, map(_text, np.asarray(labels, object)), strict=True))
        digest.update(ascii(rows).encode())
        with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as table:
            csv.writer(table).writerows([("file", "label"), *rows])
    return digest.hexdigest()


def _encoded(image: Any, number: int) -> tuple[str, bytes]:
    if isinstance(image, tuple):
        raise UserError(f"Image {number} is a tuple. Give the images and the labels apart.")
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = from_pillow(image)
    array, file = bands_last(np.asarray(image)[None], f"Image {number}")[0], io.BytesIO()
    if array.dtype == np.uint8 and array.shape[-1] == 3:
        Image.fromarray(array).save(file, "PNG", compress_level=1)
        return "png", file.getvalue()
    layout = "contig" if array.shape[-1] > 1 else None
    tifffile.imwrite(
        file, array if layout else array[..., 0], photometric="minisblack", planarconfig=layout
    )
    return "tif", file.getvalue()


def _text(label: Any) -> str:
    if np.ndim(label):
        raise UserError("Give each image one label: a name, a number, or None.")
    return "" if label is None or label != label else str(label)
