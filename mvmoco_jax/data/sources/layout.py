"""What folders say: which split each image belongs to, and which class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mvmoco_jax.data.listing import composed
from mvmoco_jax.data.names import EXTRA, TEST, TESTS, TRAIN, VALIDATION, only_says_images, split_of
from mvmoco_jax.errors import UserError

UNUSED = ""
_STRAYS = 0.01  # the share of images beside the class folders that does not undo the classes

Parts = tuple[str, ...]


class Layout(NamedTuple):
    splits: list[str]  # each image's, or `UNUSED`
    labels: list[str]  # or ""
    notes: list[str]


class _Folder(NamedTuple):
    split: str
    inner: Parts  # its path without the split
    images: int


def understand(places: Sequence[str], labels: str) -> Layout:
    """`labels` is as `data.labels`. With anything but its three words for folders, finds splits."""
    homes = [place.rpartition("/")[0] for place in places]
    folders = _with_splits(Counter(homes), demand_train=labels == "folders")
    splits = {path: folder.split for path, folder in folders.items()}
    classes, notes = dict[str, str](), list[str]()
    if labels in ("auto", "folders", "leaves"):
        classes, notes = _classes(folders, labels)
    if classes:  # what lies beside the class folders is left out
        splits |= {path: UNUSED for path in folders if splits[path] == TRAIN and not classes[path]}
    return Layout([splits[h] for h in homes], [classes.get(h, "") for h in homes], notes)


def _with_splits(counts: Mapping[str, int], demand_train: bool) -> dict[str, _Folder]:
    paths = {folder: tuple(filter(None, composed(folder).split("/"))) for folder in counts}
    children: dict[Parts, set[str]] = defaultdict(set)
    for parts in paths.values():
        for level, name in enumerate(parts):
            children[parts[:level]].add(name)
    named = {parent: _split_folders(names, demand_train) for parent, names in children.items()}
    folders, beside = {}, set[str]()
    for path, parts in paths.items():
        split, inner = UNUSED, parts
        depth = next((d for d, name in enumerate(parts) if name in named[parts[:d]]), None)
        if depth is not None:
            split, rest = named[parts[:depth]][parts[depth]]
            below = parts[depth + 1 :]
            # An archive that was unpacked into a folder of its own name.
            below = below[1:] if children.get(parts[: depth + 1]) == {parts[depth]} else below
            inner = (*parts[:depth], *filter(None, [rest]), *below)
        elif any(_has_both(named.get(parts[:d], {})) for d in range(len(parts) + 1)):
            beside.add(path)
        folders[path] = _Folder(split, inner, counts[path])

    sizes: Counter[str] = Counter()
    for path, folder in folders.items():
        sizes[folder.split] += 0 if path in beside else folder.images
    moves = {UNUSED: TRAIN} if sizes[UNUSED] > sizes[TRAIN] else {}
    if not (sizes[TRAIN] or sizes[UNUSED]):
        moves = {next(split for split in (*TESTS, EXTRA) if sizes[split]): TRAIN}
    return {
        path: each if path in beside else each._replace(split=moves.get(each.split, each.split))
        for path, each in folders.items()
    }


def _split_folders(siblings: set[str], demand_train: bool) -> dict[str, tuple[str, str]]:
    """Those of them that are splits. Beside car/ and bus/, train/ and test_tube/ are classes."""
    said = {name: split for name in siblings if (split := split_of(name))}
    by_rest: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for name, (kind, rest) in said.items():
        by_rest[rest][name] = kind, ""
    if len(said) == len(siblings) and _has_both(said):
        trained = {rest for split, rest in said.values() if split == TRAIN}
        return {name: (split, rest * (len(trained) > 1)) for name, (split, rest) in said.items()}
    if pairs := [group for group in by_rest.values() if _has_both(group)]:
        return max(pairs, key=len)
    plain = by_rest[""]
    if len(plain) == len(siblings):
        return plain if not demand_train or (TRAIN, "") in plain.values() else {}
    if demand_train:
        return {}
    if (EXTRA, "") in plain.values():
        return plain
    # `valid` may stand against `invalid`, and Dev is a name.
    return {n: s for n, s in plain.items() if s[0] != TRAIN and n.lower() not in ("valid", "dev")}


def _has_both(folders: Mapping[str, tuple[str, str]]) -> bool:
    splits = {split for split, _ in folders.values()}
    return TRAIN in splits and bool(splits & {VALIDATION, TEST})


def _classes(folders: Mapping[str, _Folder], labels: str) -> tuple[dict[str, str], list[str]]:
    """Each folder's class, or "". Empty if there are none."""
    if labels != "folders":
        folders = {
            path: folder._replace(inner=tuple(n for n in folder.inner if not only_says_images(n)))
            for path, folder in folders.items()
        }
    train = [path for path in folders if folders[path].split == TRAIN]
    inner = dict.fromkeys(folders, Parts())
    wrapper = _wrapper(folders[path] for path in train)
    for split in (TRAIN, *TESTS):
        own = {path: folder for path, folder in folders.items() if folder.split == split}
        shares = any(folder.inner[: len(wrapper)] == wrapper for folder in own.values())
        above = wrapper if shares and wrapper else _wrapper(own.values())
        for path, folder in own.items():
            inner[path] = folder.inner[len(above) :] * (folder.inner[: len(above)] == above)
    tests = [path for path in folders if folders[path].split in TESTS and inner[path]]
    is_nested = any(len(inner[path]) > 1 for path in train)
    depth, notes = 1 if labels == "folders" else None, []
    if labels == "auto" and is_nested:
        tops, tested = ({inner[path][:1] for path in paths} for paths in (train, tests))
        if 2 * len(tops & tested) < len(tops):
            return {}, [
                "The folders are nested, so they are not taken for classes. If they are, set "
                "data.labels=folders for their first level, or data.labels=leaves for their last."
            ]
        depth = _deepest_shared([inner[path] for path in train], [inner[path] for path in tests])
        notes = [
            "The classes are the deepest folders that the splits share. For the first level, set "
            "data.labels=folders."
        ] * (depth != 1)
    classes = {path: "/".join(parts[:depth]) for path, parts in inner.items()}
    strays = sum(folders[path].images for path in train if not classes[path])
    if len({classes[path] for path in train} - {""}) < 2:
        if labels != "auto":
            raise UserError(
                f"data.labels is {labels}, but the images are not in two or more folders."
            )
        return {}, []
    if labels == "auto" and strays > _STRAYS * sum(folders[path].images for path in train):
        return {}, [
            f"{strays:,} images lie beside the folders, so those are not taken for classes. If "
            "they are, set data.labels=folders."
        ]
    return classes, notes


def _wrapper(folders: Iterable[_Folder]) -> Parts:
    """The folders that hold all the others, but for strays."""
    paths, wrapper = [(folder.inner, folder.images) for folder in folders], Parts()
    total = sum(images for _, images in paths)
    while True:
        below: Counter[Parts] = Counter()
        for parts, images in paths:
            if len(parts) > len(wrapper) + 1 and parts[: len(wrapper)] == wrapper:
                below[parts[: len(wrapper) + 1]] += images
        if not below or below.most_common(1)[0][1] < (1 - _STRAYS) * total:
            return wrapper
        wrapper = below.most_common(1)[0][0]


def _deepest_shared(train: list[Parts], test: list[Parts]) -> int:
    """Below it, folders are patients, videos or days, which differ between the splits."""
    for depth in range(max(map(len, train)), 1, -1):
        known, asked = ({parts[:depth] for parts in split} for split in (train, test))
        if len(asked & known) >= 0.9 * len(asked):
            return depth
    return 1
