"""The weights that a run never changes, which it stores once instead of in every checkpoint."""

import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from mvmoco_jax.method.state import Frozen
from mvmoco_jax.workdir.checkpoint_format import by_path, checksum
from mvmoco_jax.workdir.workdir import FROZEN, Workdir


def write_frozen(workdir: Workdir, frozen: Frozen, name: str = FROZEN) -> None:
    arrays = {path: np.ascontiguousarray(array) for path, array in by_path(frozen).items()}
    workdir.write(name, safetensors.numpy.save(arrays | {"checksum": np.array(checksum(arrays))}))


def read_frozen(workdir: Workdir, name: str = FROZEN) -> Frozen | None:
    """None if the file is missing or damaged."""
    try:
        arrays = safetensors.numpy.load(workdir.storage.read(name) or b"")
    except safetensors.SafetensorError:
        return None
    expected = arrays.pop("checksum", None)
    return dict(unflatten_dict(arrays, sep="/")) if expected == checksum(arrays) else None
