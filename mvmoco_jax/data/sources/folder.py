"""A folder of image files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mvmoco_jax.data.dataset import Dataset, Images, ReadOptions, Split, fingerprint, hold_out
from mvmoco_jax.data.sources.image_index import ImageIndex
from mvmoco_jax.data.sources.layout import understand
from mvmoco_jax.data.sources.listing import Listing, list_images
from mvmoco_jax.errors import UserError

MOST_UNREADABLE = 0.05
_ALWAYS_TOLERATED = 3


def find_images(root: Path) -> Listing:
    listing = list_images(root)
    if not listing.names:
        packed = " Unpack its .tar files, each into a folder." * any(root.glob("*/*.tar"))
        raise UserError(
            f"{root} holds no images, and no CIFAR-10 or CIFAR-100."
            + (packed or " Give a folder of JPEG, PNG, WebP, BMP, TIFF or GIF files.")
        )
    return listing


def load_folder(root: Path, options: ReadOptions) -> Dataset:
    listing = find_images(root)
    layout = understand(root, listing.names, options.labels)
    names, class_of = [*layout.train, *layout.test], layout.train | layout.test
    index = ImageIndex(root, names, options.stored_size, options.workers)
    problems = {n: f.problem for n, f in zip(names, index.infos, strict=True) if f.problem}
    refuse_if_many(problems, len(names), str(root))
    index.make_copies(options.value_range)

    ids = np.flatnonzero([not info.problem for info in index.infos])
    infos = [index.infos[i] for i in ids]
    sizes = np.array([(f.height, f.width) for f in infos], np.int32)
    classes, labels = np.unique([class_of[names[i]] for i in ids], return_inverse=True)
    everything = Split(Images(index.read, names.__getitem__, ids, sizes), labels.astype(np.int32))
    for_testing, notes = ids >= len(layout.train), layout.notes
    if for_testing.all():
        raise UserError(f"None of the training images in {root} can be read.")
    train, test = everything.take(~for_testing), everything.take(for_testing)
    splits = (train, test) if for_testing.any() else hold_out(train)
    if listing.others:
        notes.append(f"Ignored {listing.others:,} files that are no images.")
    digests = np.array([f.digest for f in infos], "S")
    return Dataset(
        root.resolve().name,
        classes.tolist() if splits[1] else [],
        *splits,
        fingerprint(digests, splits[0].labels, splits[1] and splits[1].labels),
        index.value_range,
        listing.skipped | problems,
        notes,
    )


def refuse_if_many(problems: Mapping[str, str], total: int, place: str) -> None:
    if len(problems) > max(MOST_UNREADABLE * total, _ALWAYS_TOLERATED) or len(problems) == total:
        examples = "; ".join(f"{name}: {cause}" for name, cause in list(problems.items())[:3])
        raise UserError(
            f"{len(problems):,} of the {total:,} images in {place} are unreadable, which is more "
            f"than {MOST_UNREADABLE:.0%}. Mend, convert or remove them.\nFor example, {examples}"
        )
