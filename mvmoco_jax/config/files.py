"""Config files, shipped or the user's own, and the presets that they start from."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten, to_config
from mvmoco_jax.config.presets import DEFAULT_PRESET, everyday_fields, paper_fields
from mvmoco_jax.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def paper_config(preset: str = DEFAULT_PRESET) -> ConfigDict:
    """The preset with its paper's heads, queue, temperature, momentum and loss scale.

    Data, backbone, optimiser and augmentation still suit CIFAR, and are a recipe's to set.
    """
    return to_config(paper_fields(preset))


def everyday_config(preset: str = DEFAULT_PRESET) -> ConfigDict:
    """The preset's structure, with heads and rates for thousands of images instead of millions."""
    return to_config(everyday_fields(preset))


def find_file(name: str, shipped_in: Path) -> Path | None:
    """A shipped file by its name, or any by its path. "configs/…" needs no checkout."""
    path = Path(name).expanduser()
    as_in_checkout = [SHIPPED.parent / path] if path.parts[:1] == ("configs",) else []
    return next(filter(Path.is_file, [shipped_in / f"{name}.py", path, *as_in_checkout]), None)


def locate(spec: str) -> tuple[Path, str]:
    """The file and the preset that "NAME[:PRESET]" or "FILE.py[:PRESET]" stands for."""
    name, colon, preset = spec.rpartition(":")
    if not colon or preset.endswith(".py"):
        name, preset = spec, ""
    if path := find_file(name, SHIPPED):
        return path, preset
    raise UserError(
        f"No config {name!r}. Give the path of a file, or one of: {', '.join(shipped())}."
    )


def shipped() -> list[str]:
    paths = sorted(SHIPPED.glob("*.py")) + sorted(SHIPPED.glob("papers/*.py"))
    return [path.relative_to(SHIPPED).with_suffix("").as_posix() for path in paths]


@contextmanager
def running(path: Path) -> Iterator[dict[str, Any]]:
    """What a user's file defines. An error in it, or in a call of it, is named with its line."""
    try:
        yield runpy.run_path(str(path))
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).split())
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {cause}") from error


def load_config(spec: str) -> ConfigDict:
    """Loads a config as `--config` does: "small", "small:fast_moco" or "mine.py:moco_v2"."""
    path, preset = locate(spec)
    with running(path) as names:
        get_config = names.get("get_config")
        config = get_config and (get_config(preset) if preset else get_config())
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path} must define get_config(preset), which returns a ConfigDict.")
    return to_config(flatten(config))
