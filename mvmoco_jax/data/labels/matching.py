"""Finds the image that a cell of a label file names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from mvmoco_jax.data.listing import ENDINGS, composed

_WHOLE_NUMBER = re.compile(r"0*(\d+)([.,]0+)?")
_EXPONENT = re.compile(r"\d(\.\d+)?[eE]\+\d\d?")


class Matcher:
    """A cell may be a path from any folder above the image, a file's name, or a bare id."""

    def __init__(self, above: Sequence[str], paths: Sequence[str]) -> None:
        """`above` are the folders in which the `paths` begin."""
        self._paths, self._keys = paths, [_key(path) for path in paths]
        self._above = "/".join(_parts("/".join(above))).casefold()
        self._by_end, self._by_whole = cache(self._ending_in), cache(lambda: _grouped(self._keys))

    def find(self, cell: str, moved: bool = False) -> list[int]:
        """The images whose path ends in the cell. If they `moved`, the cell ends in their path."""
        key = _key(cell)
        if moved:
            ends = (key.split("/", skipped)[-1] for skipped in range(key.count("/") + 1))
            found = next(filter(None, map(self._by_whole().get, ends)), [])
        else:
            found = self._by_end(key.count("/") + 1).get(key, [])
        if len(found) > 1:  # the same but for case, ending or leading zeros
            name = _parts(cell)[-1]
            for form in (str, _stem):
                if exact := [i for i in found if form(_parts(self._paths[i])[-1]) == form(name)]:
                    return exact
        return found

    def _ending_in(self, parts: int) -> dict[str, list[int]]:
        paths = (f"{self._above}/{key}" for key in self._keys)
        return _grouped("/".join(path.rsplit("/", parts)[-parts:]) for path in paths)


def whole_number(text: str) -> str:
    """Spreadsheets drop leading zeros, pandas adds a decimal, and NumPy an exponent."""
    text = f"{float(text):f}" if _EXPONENT.fullmatch(text) else text
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(text)) else text


def _grouped(keys: Iterable[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


def _parts(path: str) -> list[str]:
    parts = composed(path).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(ENDINGS) else name


def _key(path: str) -> str:
    *folders, name = _parts(path.casefold())
    return "/".join([*folders, whole_number(_stem(name))])
