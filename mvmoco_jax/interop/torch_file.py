"""Reads the tensors in a file of `torch.save`, without PyTorch and without running its pickle."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from mvmoco_jax.data.pickles import Described, describe
from mvmoco_jax.models.family import Unsupported

_TYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_TENSORS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """Those of nested dicts have dotted names, as those of nested modules do."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            index = next((name for name in archive.namelist() if name.endswith("/data.pkl")), "")
            if not index or f"{index[:-8]}constants.pkl" in archive.namelist():
                raise Unsupported("TorchScript" if index else "a zip archive of something else")
            with archive.open(index) as file:
                return _tensors(describe(file), lambda key: archive.read(f"{index[:-4]}/{key}"))
    with path.open("rb") as file:
        return _read_legacy(file)


def _read_legacy(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Before PyTorch 1.6, as MoCo's checkpoints are: five pickles, then each storage."""
    if describe(file) != _LEGACY_MAGIC:
        raise Unsupported("a pickle that torch.save did not write")
    *_, saved, keys = [describe(file) for _ in range(4)]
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
        if kind.maker not in _TYPES:
            raise Unsupported(f"tensors in a {kind.maker}")
        dtype = np.dtype(_TYPES[kind.maker])
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, storage(key), offset * dtype.itemsize, steps)

    def named(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, np.ndarray]]:
        maker = getattr(value, "maker", "")
        if maker in _TENSORS:
            yield ".".join(path), array(value)
        elif isinstance(value, dict):
            # Python 2 pickled an OrderedDict as a list of pairs.
            as_pairs = maker == "OrderedDict" and getattr(value, "arguments", ())
            for name, part in as_pairs[0] if as_pairs else value.items():
                yield from named(part, (*path, str(name)))

    if not (tensors := dict(named(saved))):
        raise Unsupported("a pickled object instead of its state_dict()")
    return tensors
