"""What one checkpoint holds, and how Orbax writes and reads it.

Every host has the whole state. So the primary host saves alone, each host reads for itself, and a
checkpoint says nothing of how devices are laid out.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from mvmoco_jax.errors import brief
from mvmoco_jax.files import plain_path
from mvmoco_jax.method.state import State

Arrays = dict[str, np.ndarray]  # by their paths in a tree, such as "params/backbone/conv1/kernel"

_ITEM = "default"  # `CheckpointManager`'s name for a lone tree
_BACKBONE = ("params/backbone/", "batch_stats/backbone/")


class Damaged(Exception):
    """The message is the cause."""


def by_path(tree: Any) -> Arrays:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def checksum(arrays: Arrays) -> int:
    """Orbax would read a flipped bit without a word."""
    return sum(zlib.crc32(np.ascontiguousarray(array).data) for array in arrays.values())


def save(folder: Path, state: State, devices: int) -> None:
    """Writes the state's step into this folder of checkpoints."""
    arrays = by_path(state)
    content = {
        "state": state,
        "devices": devices,
        "checksum": checksum(arrays),
        "backbone_checksum": checksum(_backbone(arrays)),
    }
    options = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,  # the caller has a thread, which also syncs and uploads
        lightweight_initialize=True,
        multiprocessing_options=_alone(),
    )
    with plain_path(folder) as path, ocp.CheckpointManager(path, options=options) as manager:
        manager.save(int(state.step), args=ocp.args.StandardSave(content), force=True)


def read(folder: Path, backbone_only: bool = False) -> tuple[Arrays, int]:
    """The state's arrays, and how many devices trained it. Raises `Damaged`."""
    try:
        if (folder / _ITEM).is_dir():
            content = _restore(folder / _ITEM, backbone_only)
            arrays = by_path(content["state"])
            expected = content["backbone_checksum" if backbone_only else "checksum"]
        else:
            with _merged(folder) as merged:
                content = _restore(merged, backbone_only=False)
            arrays, expected = _from_format_1(by_path(content["state"])), content["checksum"]
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # damage surfaces as nearly any type
        raise Damaged(brief(error)) from error
    if checksum(arrays) != expected:
        raise Damaged("its checksum is wrong")
    return _backbone(arrays) if backbone_only else arrays, int(content["devices"])


def _backbone(arrays: Arrays) -> Arrays:
    return {path: array for path, array in arrays.items() if path.startswith(_BACKBONE)}


def _alone() -> Any:
    return ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})


def _restore(folder: Path, backbone_only: bool) -> Any:
    """Through the handler alone, since a manager reads neither format 1 nor a bucket's copy."""
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone())
    with plain_path(folder) as path, closing(handler):
        if not backbone_only:
            return handler.restore(epath.Path(path))
        state = handler.metadata(epath.Path(path)).tree["state"]
        parts = (name for name in ("params", "batch_stats") if "backbone" in state[name])
        wanted = {name: {"backbone": state[name]["backbone"]} for name in parts}
        item = jax.tree.map(lambda _: 0, {"state": wanted, "devices": 0, "backbone_checksum": 0})
        arguments = ocp.args.PyTreeRestore(item, partial_restore=True)
        return handler.restore(epath.Path(path), args=arguments)


def _from_format_1(arrays: Arrays) -> Arrays:
    """Its optimiser had another name, and a further level where some layers were frozen."""
    old = re.compile(r"^optimizer/(inner_states/trained/inner_state/)?")
    return {old.sub("opt_state/", path): array for path, array in arrays.items()}


@contextmanager
def _merged(folder: Path) -> Iterator[Path]:
    """A checkpoint of format 1, also where its path kept Orbax from finishing it.

    Brackets or a backslash left the arrays in the database of process 0. With a backslash, that
    lies outside the workdir, where TensorStore took the path to lead.
    """
    if (folder / "manifest.ocdbt").exists():
        yield folder
        return
    astray = Path(f"{folder}.draft.orbax-checkpoint-tmp".replace("\\", "/"))
    database = (astray if "\\" in str(folder) else folder) / "ocdbt.process_0"
    with TemporaryDirectory() as scratch:
        for part in (folder / "_METADATA", database / "manifest.ocdbt", database / "d"):
            Path(scratch, part.name).symlink_to(part)
        yield Path(scratch)
