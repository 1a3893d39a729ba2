"""What people mean by the names of their folders, files, shards and columns."""

import re
from functools import lru_cache

TRAIN, VALIDATION, TEST, EXTRA = "train", "validation", "test", "unlabelled"
TESTS = (VALIDATION, TEST)  # the first that has labels is tested on

_SPLITS = {
    TRAIN: r"train(ing|val)?",
    VALIDATION: r"e?val|valid(ation)?|dev",
    TEST: r"test(ing)?",
    EXTRA: r"unlabell?ed",
}
_NNUNET = {"imagesTr": "train", "imagesTs": "test"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages"}
_FILLERS = _IMAGE_WORDS | {"set", "data", "dataset", "split", "ilsvrc", "jpeg", "jpg", "png", "v"}


def words(name: str) -> list[str]:
    """`seg_Train2017` has "seg" and "train"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


@lru_cache(maxsize=4096)
def split_of(name: str) -> tuple[str, str] | None:
    """The split that a name speaks of, and what else it says: `cars_test` gives (TEST, "cars")."""
    kinds, rest = set(), []
    for word in words(_NNUNET.get(name, name)):
        found = {
            k for k in _SPLITS if re.fullmatch(f"({_SPLITS[k]})(set|data|images?|imgs?)?", word)
        }
        kinds |= found
        rest += [word] * (not found and word not in _FILLERS)
    kinds = {TRAIN} if kinds == {TRAIN, VALIDATION} else kinds
    return (kinds.pop(), "_".join(rest)) if len(kinds) == 1 else None


def split_in(path: str) -> str:
    """That of a shard or a label file, by the last part of its path that speaks of one."""
    found = next(filter(None, map(split_of, reversed(path.split("/")))), None)
    return found[0] if found else ""


def only_says_images(name: str) -> bool:
    """As `images`, `JPEGImages` and `train_images_2` do."""
    said = set(words(name))
    rest = split[1] if (split := split_of(name)) else said - _FILLERS
    return bool(said & _IMAGE_WORDS) and not rest
