"""Reads a pickle as a description of its objects, without importing or calling anything."""

import pickle
from typing import IO, Any

import numpy as np


class Described(dict[Any, Any]):
    """Stands for any object: the name of what would have made it, and from which arguments."""

    maker = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]  # it may stand for a key

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Described", (Described,), {"maker": name})

    def persistent_load(self, reference: Any) -> Any:
        return reference


def describe(file: IO[bytes]) -> Any:
    """Python 2's strings, and so its arrays' content, come as Latin-1 text."""
    return _Reader(file, encoding="latin1").load()


def content(value: Any) -> bytes:
    """Bytes, in any of the ways in which pickles hold them."""
    if isinstance(value, Described):
        value = value.arguments[0]
    return value.encode("latin1") if isinstance(value, str) else memoryview(value).tobytes()


def array(value: Any) -> np.ndarray:
    """A described NumPy array of numbers, or a list of them."""
    if not isinstance(value, Described):
        return np.array(value, np.int64)
    if value.maker == "_frombuffer":
        data, dtype, shape, order = value.arguments[:4]
    else:
        _, shape, dtype, fortran, data = value.state
        order = "F" if fortran else "C"
    return np.frombuffer(content(data), dtype.arguments[0]).reshape(shape, order=order)
