"""Reads the tensors in a file of `torch.save`, without PyTorch and without running its pickle."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from mvmoco_jax.data.pickles import Described, describe

_TYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
_WRAPPERS = ("state_dict", "model_state_dict", "model")  # beside the epoch and the optimiser


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(index) as file:
                return _tensors(describe(file), lambda key: archive.read(f"{index[:-4]}/{key}"))
    with path.open("rb") as file:
        return _read_legacy(file)


def _read_legacy(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Before PyTorch 1.6, as MoCo's checkpoints are: five pickles, then each storage."""
    *_, saved, keys = [describe(file) for _ in range(5)]
    sizes = {
        storage[2]: np.dtype(_TYPES[storage[1].maker]).itemsize for storage in _storages(saved)
    }
    data = {key: file.read(int.from_bytes(file.read(8), "little") * sizes[key]) for key in keys}
    return _tensors(saved, data.__getitem__)


def _storages(value: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, tuple) and value[:1] == ("storage",):
        yield value
    elif isinstance(value, tuple | list | dict):
        inner = value.values() if isinstance(value, dict) else value
        for part in (*inner, getattr(value, "arguments", None), getattr(value, "state", None)):
            yield from _storages(part)


def _tensors(saved: Any, storage: Callable[[str], bytes]) -> dict[str, np.ndarray]:
    def array(tensor: Described) -> np.ndarray:
        if tensor.maker == "_rebuild_parameter":
            return array(tensor.arguments[0])
        (_, kind, key, *_), offset, shape, strides, *_ = tensor.arguments
        dtype = np.dtype(_TYPES[kind.maker])
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, storage(key), offset * dtype.itemsize, steps)

    state = next((saved[name] for name in _WRAPPERS if name in saved), saved)
    # Python 2 pickled an OrderedDict as a list of pairs.
    pairs = state.arguments[0] if getattr(state, "arguments", ()) else state.items()
    return {name: array(tensor) for name, tensor in pairs}
