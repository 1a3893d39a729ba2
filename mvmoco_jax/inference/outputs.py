"""Where a command may write its result. It is checked before the work that would be lost."""

from collections.abc import Iterable
from pathlib import Path

from mvmoco_jax.data.sources import is_part_of
from mvmoco_jax.data.sources.listing import is_image
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import RECORD, is_own_name


def output_path(name: PathLike, runs: Iterable[RunRecord], images: PathLike = "") -> Path:
    """The file for `--out`. It is never a picture, an input or a run's own file.

    Args:
        name: as the user gave it.
        runs: those that the command uses, whose data and starting weights count as inputs.
        images: a further `data.path` that the command reads.
    """
    if "://" in str(name):
        raise UserError(f"--out must be a file on a mounted disk, and {name} is not.")
    given = Path(name).expanduser().absolute()
    if (path := given.resolve()).exists() and not path.is_file():
        raise UserError(f"{name} is a folder or a device. Give the name of a file as --out.")
    inputs = [str(images)]
    for record in runs:
        inputs += [record.settings.data.path, record.settings.model.weights]
    if path.exists() and (is_image(path) or any(is_part_of(path, each) for each in inputs if each)):
        raise UserError(
            f"--out would overwrite {name}, a picture or an input. Choose another file."
        )
    if is_image(given) or is_image(path):
        raise UserError(f"{name} would be taken for a picture. Give --out another ending.")
    if owner := _owner(given) or _owner(path):
        raise UserError(f"{name} belongs to the run in {owner}. Choose another file as --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _owner(path: Path) -> Path | None:
    """The workdir, of any run, that keeps something there."""
    for entry in (path, *path.parents):
        record = entry.parent / RECORD
        content = record.read_bytes() if is_own_name(entry.name) and record.is_file() else b""
        if b'"format_version"' in content:
            return entry.parent
    return None
