"""A set of image files: which of them train and which test, and with what labels."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from mvmoco_jax.config.schema import LABEL_SOURCES
from mvmoco_jax.data.dataset import Convert, Dataset, Images, ReadOptions, Split, fingerprint
from mvmoco_jax.data.decoding import Decoded
from mvmoco_jax.data.holdout import train_and_test
from mvmoco_jax.data.labels.arrays import from_names
from mvmoco_jax.data.labels.files import likely_label_files, read_labels
from mvmoco_jax.data.names import EXTRA, TESTS, TRAIN
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.data.sources import format1
from mvmoco_jax.data.sources.files import Files, describe_others, open_files
from mvmoco_jax.data.sources.image_index import ImageIndex
from mvmoco_jax.data.sources.imagenet import validation_classes
from mvmoco_jax.data.sources.layout import Layout, understand
from mvmoco_jax.data.sources.masks import find_masks
from mvmoco_jax.errors import UserError

MOST_UNREADABLE = 0.05
_ALWAYS_TOLERATED = 3


def load_pictures(path: Path, options: ReadOptions) -> Dataset:
    files = open_files(path, options)
    used, trained, names, notes = _choose(files, options)
    index = ImageIndex(path, files, used, options)
    refuse_if_many(index.problems(), len(used), str(path))
    title = path.resolve().name if path.is_dir() else path.stem
    index.settle(title)
    refuse_if_many(problems := index.problems(), len(used), str(path), _OTHER_BANDS)
    if not options.shared:  # or else each host would decode every image after all
        index.make_copies()

    ids = np.flatnonzero([not info.problem for info in index.infos])
    if not (ids < trained).any():
        raise UserError(f"None of the training images in {path} can be read.")
    infos = [index.infos[i] for i in ids]
    sizes = np.array([(info.height, info.width) for info in infos], np.int32)
    copies = None if options.format1 else np.array([info.likeness for info in infos])
    images = Images(
        index.read, lambda i: files.names[used[i]], ids, sizes, digests=copies, is_portable=True
    )
    classes, labels = from_names([names[i] for i in ids])
    both = Split(images, labels if classes else None)
    test = both.take(ids >= trained) if ids[-1] >= trained else None
    train, test, more = train_and_test(both.take(ids < trained), test)
    digests = np.array([info.digest for info in infos], "S")
    return Dataset(
        title,
        classes if test else [],
        train,
        test,
        fingerprint(digests, train.labels, test and test.labels),
        index.reading,
        files.listing.skipped | problems,
        [*notes, *describe_rules(Counter(info.rule for info in infos)), *more],
    )


def every_picture(path: Path, options: ReadOptions, convert: Convert) -> Images:
    """Read from the files themselves, and named by their full paths."""
    files = open_files(path, options)

    def read(index: int) -> Pixels:
        with files.decoded(index, options.reading) as (_, image):
            return convert(image)

    ids, failed = np.arange(len(files.names)), dict(files.listing.skipped)
    return Images(read, _namer(files), ids, None, failed=failed, stamp=files.stamp)


def picture_places(path: Path, options: ReadOptions) -> dict[str, tuple[str, str]]:
    """The split and the label of each of those that is no mask. Nearly none is decoded."""
    files = open_files(path, options)
    kept = _unmasked(files, options)
    splits, labels, _ = _layout(files, kept, options)
    return dict(zip(map(_namer(files), kept), zip(splits, labels, strict=True), strict=True))


def _namer(files: Files) -> Callable[[int], str]:
    prefix = "" if files.are_rows else str(files.root / "_")[:-1]  # joining paths is slow
    return lambda index: prefix + files.names[index]


def describe_rules(rules: Counter[str]) -> list[str]:
    return [f"Of {count:,} files, read {rule}." for rule, count in rules.items() if rule]


_OTHER_BANDS = "To take the same bands of all, set data.bands. Or remove them."


def refuse_if_many(
    problems: Mapping[str, str],
    total: int,
    place: str,
    remedy: str = "Mend, convert or remove them.",
) -> None:
    if len(problems) > max(MOST_UNREADABLE * total, _ALWAYS_TOLERATED) or len(problems) == total:
        examples = "; ".join(f"{name}: {cause}" for name, cause in list(problems.items())[:3])
        raise UserError(
            f"{len(problems):,} of the {total:,} images in {place} are unreadable, which is more "
            f"than {MOST_UNREADABLE:.0%}. {remedy}\nFor example, {examples}"
        )


def _choose(files: Files, options: ReadOptions) -> tuple[list[int], int, list[str], list[str]]:
    """The images to use, how many of the first train, each one's label, and notes."""
    kept = _unmasked(files, options)
    masks = set(range(len(files.names))) - set(kept)
    splits, labels, notes = _layout(files, kept, options)
    train = [i for i, split in enumerate(splits) if split in (TRAIN, EXTRA)]
    known, test = {labels[i] for i in train} - {""}, []
    for wanted in TESTS if known else ():
        test = [i for i, split in enumerate(splits) if split == wanted and labels[i]]
        if not test and options.labels in LABEL_SOURCES:
            test = _imagenet(files, kept, [i for i, s in enumerate(splits) if s == wanted], labels)
        if known & {labels[i] for i in test}:
            break
        test = []
    used = [kept[i] for i in train + test]
    if unused := sorted(set(kept) - set(used)):
        notes.append(
            f"Not used: {len(unused):,} images outside the training split and the labelled test "
            f"split, such as {files.names[unused[0]]}."
        )
    if masks:
        notes.append(
            f"Not used: {len(masks):,} masks or annotations, such as {files.names[min(masks)]}. If "
            "their folder is a class, set data.labels=folders."
        )
    notes += filter(None, [describe_others(files.listing.others).strip()])
    return used, len(train), [labels[i] for i in train + test], notes


def _unmasked(files: Files, options: ReadOptions) -> list[int]:
    def peek(index: int) -> Decoded:
        with files.decoded(index, options.reading) as (_, image):
            return image

    has_none = files.are_rows or options.format1 or options.labels == "folders"
    masks = set() if has_none else find_masks(files.places, peek)
    return [i for i in range(len(files.names)) if i not in masks]


def _layout(files: Files, kept: list[int], options: ReadOptions) -> Layout:
    places = [files.places[i] for i in kept]
    if options.format1:
        return format1.understand(files.root, places, options.labels)
    if files.labels and options.labels == "auto":
        return understand(places, "none")._replace(labels=[files.labels[i] for i in kept])
    layout = understand(places, options.labels)
    if options.labels not in LABEL_SOURCES:
        labels, splits, notes = read_labels(options, files.root.parts, places, layout.splits)
        return Layout(splits, labels, notes)
    others = files.listing.others if options.labels == "auto" else ()
    for name in likely_label_files(files.root, others, places)[:3]:
        layout.notes.append(
            f"{name} names these images. For its labels, set data.labels to its path."
        )
    return layout


def _imagenet(files: Files, kept: list[int], flat: list[int], labels: list[str]) -> list[int]:
    """Fills in the labels of its validation images, if these are they."""
    places = {files.places[kept[i]]: i for i in flat}
    classes = validation_classes(files.root, list(places)) or {}
    for place, label in classes.items():
        labels[places[place]] = label
    return [places[place] for place in classes]
