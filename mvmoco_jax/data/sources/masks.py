"""Tells masks and other annotations from the images that they belong to."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from mvmoco_jax.data.decoding import Bands, Decoded, Unreadable
from mvmoco_jax.data.names import only_says_images, split_of, words

_WORDS = {
    "mask", "masks", "label", "labels", "annotation", "annotations", "ann", "anns", "gt", "gts",
    "truth", "groundtruth", "seg", "segs", "segmentation", "segmentations", "trimap", "trimaps",
}  # fmt: skip
_IN_A_NAME = re.compile(
    r"(?i)(?:^|[\W_]|(?<=\d))(?:mask|label|gt|seg|segmentation|anno|annotation)s?(?:[_-]\d)?(?![a-z])"
)
_SAMPLE = 5

Peek = Callable[[int], Decoded]


def find_masks(places: Sequence[str], peek: Peek) -> set[int]:
    """A name alone never decides, since `mask` may be a class and `labels` a product."""
    folders: dict[str, list[int]] = defaultdict(list)
    for index, place in enumerate(places):
        folders[place.rpartition("/")[0]].append(index)
    found, suspects = _by_folder(places, folders)
    found.update(i for i, place in enumerate(places) if place.endswith(".msk"))  # GDAL's
    by_name = [i for i in range(len(places)) if _IN_A_NAME.search(_stem(places[i]))]
    by_name = [i for i in by_name if i not in found]
    if by_name and _have_originals(places, by_name):
        found.update(by_name)
    else:
        suspects.append(by_name)
    suspects = list(filter(None, suspects))
    excluded = found.union(*suspects)
    others = [i for i in range(len(places)) if i not in excluded]
    if suspects and others and not _are_flat(others, peek):
        found.update(i for group in suspects if _are_flat(group, peek) for i in group)
    return found if len(found) < len(places) else set()


def _by_folder(
    places: Sequence[str], folders: dict[str, list[int]]
) -> tuple[set[int], list[list[int]]]:
    """Those beside a folder of images, and groups that their pixels must decide."""
    pictures: dict[str, set[str]] = defaultdict(set)  # the stems in each parent's `images`
    for folder, members in folders.items():
        for parent, name in _steps(folder):
            if only_says_images(name):
                pictures[parent].update(_stem(places[i]) for i in members)
    found, suspects = set[int](), defaultdict[str, list[int]](list)
    for folder, members in folders.items():
        suspected_as = ""
        for parent, name in reversed(_steps(folder)):
            if only_says_images(name):
                break
            is_named = bool(_WORDS & set(words(name)))
            is_beside = parent in pictures and (is_named or not split_of(name))
            if is_beside and (is_named or _pair_up(members, places, pictures[parent])):
                found.update(members)
                break
            suspected_as = suspected_as or name * (is_named or is_beside)
        if suspected_as and members[0] not in found:
            suspects[suspected_as] += members
    return found, list(suspects.values())


def _pair_up(members: list[int], places: Sequence[str], stems: set[str]) -> bool:
    return sum(_stem(places[i]) in stems for i in members) >= 0.9 * len(members)


def _steps(folder: str) -> list[tuple[str, str]]:
    parts = folder.split("/")
    return [("/".join(parts[:i]), name) for i, name in enumerate(parts)]


def _stem(place: str) -> str:
    return place[place.rfind("/") + 1 :].rpartition(".")[0]


def _have_originals(places: Sequence[str], masks: list[int]) -> bool:
    """As `cell_mask.png` has in `cell.tif` beside it."""
    stems = {place.rpartition(".")[0] for place in places}
    originals = (
        places[i][: places[i].rfind("/") + 1] + _IN_A_NAME.sub("", _stem(places[i])).strip("_-. ")
        for i in masks
    )
    return sum(original in stems for original in originals) >= 0.9 * len(masks)


def _are_flat(group: list[int], peek: Peek) -> bool:
    """Whether most of a few images have few values, or wide areas of one."""
    votes = []
    for index in group[:: -(-len(group) // _SAMPLE)]:
        with suppress(Unreadable):
            image = peek(index)
            pixels = image.samples if isinstance(image, Bands) else np.asarray(image)
            rows = pixels[:: len(pixels) // 64 + 1]
            even = np.all(rows[:, 1:] == rows[:, :-1], axis=-1)
            votes.append(len(np.unique(rows[..., 0])) <= 24 or even.mean() > 0.8)
    return 2 * sum(votes) > len(votes)
