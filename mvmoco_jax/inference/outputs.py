"""Where a command may write its result. It is checked before the work that would be lost."""

from collections.abc import Iterable
from pathlib import Path

from mvmoco_jax.config.schema import LABEL_SOURCES
from mvmoco_jax.data.listing import is_image
from mvmoco_jax.data.sources import is_part_of
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike
from mvmoco_jax.interop.files import is_our_export
from mvmoco_jax.interop.model_config import CONFIG, PREPROCESSOR, WEIGHTS_FILES
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import RECORD, is_own_name


def output_path(name: PathLike, runs: Iterable[RunRecord], *read: PathLike) -> Path:
    """The file for `--out`. It is never a picture, an input or a run's own file.

    Args:
        name: as the user gave it.
        runs: those that the command uses, whose data, starting weights and teacher count as inputs.
        read: further images or models that the command reads.
    """
    given = _local(name)
    if (path := given.resolve()).exists() and not path.is_file():
        raise UserError(f"{name} is a folder or a device. Give the name of a file as --out.")
    if owner := _owner(given) or _owner(path):
        raise UserError(f"{name} belongs to the run in {owner}. Choose another file as --out.")
    uses = (is_part_of(path, each) or _is_models(path, each) for each in _inputs(runs, read))
    if path.exists() and (is_image(path) or any(uses)):
        raise UserError(
            f"--out would overwrite {name}, a picture or an input. Choose another file."
        )
    if is_image(given) or is_image(path):
        raise UserError(f"{name} would be taken for a picture. Give --out another ending.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def output_folder(name: PathLike, runs: Iterable[RunRecord], *read: PathLike) -> Path:
    """Likewise for a folder, which is new, empty, or an earlier export."""
    path = _local(name).resolve()
    if owner := _owner(_local(name)) or _owner(path):
        raise UserError(f"{name} belongs to the run in {owner}. Choose another folder as --out.")
    if any(_is_models(path / CONFIG, each) for each in _inputs(runs, read)):
        raise UserError(f"--out would overwrite {name}, an input. Choose another folder.")
    is_empty = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    if not is_empty and not is_our_export(path / WEIGHTS_FILES[0]):
        raise UserError(f"{name} exists, and is no earlier export. Give --out a new folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _local(name: PathLike) -> Path:
    if "://" in str(name):
        raise UserError(f"--out must be a file on a mounted disk, and {name} is not.")
    return Path(name).expanduser().absolute()


def _inputs(runs: Iterable[RunRecord], read: Iterable[PathLike]) -> list[str]:
    names = list(map(str, read))
    for settings in (record.settings for record in runs):
        names += [settings.data.path, settings.model.weights, settings.method.teacher]
        names += [settings.data.labels] * (settings.data.labels not in LABEL_SOURCES)
    return list(filter(None, names))


def _is_models(file: Path, model: str) -> bool:
    """Whether it is one of the files that are read from this model's folder, or beside its file."""
    place = Path(model).expanduser().resolve()
    if place.is_file():
        return file in (place.with_name(CONFIG), place.with_name(PREPROCESSOR))
    return file in (place / name for name in (CONFIG, PREPROCESSOR, *WEIGHTS_FILES))


def _owner(path: Path) -> Path | None:
    """The workdir, of any run, that keeps something there."""
    for entry in (path, *path.parents):
        record = entry.parent / RECORD
        content = record.read_bytes() if is_own_name(entry.name) and record.is_file() else b""
        if b'"format_version"' in content:
            return entry.parent
    return None
