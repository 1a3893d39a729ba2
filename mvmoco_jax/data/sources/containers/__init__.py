"""Files that hold many images, and are read in place."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.names import split_in, split_of, words
from mvmoco_jax.data.sources.containers.archives import open_tar, open_zip
from mvmoco_jax.data.sources.containers.container import Container
from mvmoco_jax.data.sources.containers.parquet import ParquetReader
from mvmoco_jax.errors import UserError, brief
from mvmoco_jax.terminal import progress

__all__ = ["Container", "kind_of", "open_containers"]

_CLASS_ARCHIVE = re.compile(r"\D+|n\d{8}")  # any other tar is a shard; the second is ImageNet's
_HUB_NAME = re.compile(r"(\w+)-\d+-of-\d+")  # begins with its split's


def kind_of(name: str) -> str:
    kind = name.rpartition(".")[2].lower()
    return kind if kind in ("zip", "tar", "parquet") else ""


def open_containers(
    root: Path, names: Sequence[str], options: ReadOptions, alone: bool
) -> dict[str, Container]:
    """Those that hold images. Unless one is `alone`, its name counts as a folder's would."""
    parquet, opened = ParquetReader(options), {}
    openers = {"zip": open_zip, "tar": open_tar, "parquet": parquet.open}
    with progress(f"Listing {len(names):,} files", len(names)) as report:
        for done, name in enumerate(names, start=1):
            try:
                container = openers[kind_of(name)](root / name)
            except (UserError, MemoryError, PermissionError):
                raise
            except Exception as error:  # damage surfaces as nearly any type
                raise UserError(
                    f"{root / name} is cut short, damaged, or no {kind_of(name)} file "
                    f"({brief(error)}). Fetch it again."
                ) from error
            if container.members:
                opened[name] = _placed(container, PurePosixPath(name), alone)
            report(done)
    if not opened and parquet.without_images:
        raise UserError(parquet.without_images)
    return {name: each._replace(is_slow=parquet.is_slow) for name, each in opened.items()}


def _placed(container: Container, name: PurePosixPath, alone: bool) -> Container:
    if container.are_rows:
        own = _HUB_NAME.match(name.name)
        said = (word for part in reversed(name.parts) for word in words(part))
        return container._replace(split=next(filter(split_of, said), own[1] if own else ""))
    if name.suffix.lower() == ".tar" and not _CLASS_ARCHIVE.fullmatch(name.stem):
        return container._replace(folder=f"{split}/" if (split := split_in(str(name))) else "")
    # Most archives hold a folder of their own name already.
    repeated = all(member.startswith(f"{name.stem}/") for member in container.members)
    folder = name.parent if repeated or alone else name.with_suffix("")
    return container._replace(folder="".join(f"{part}/" for part in folder.parts))
