"""Config files: the shipped ones by name, and any other by path."""

import runpy
import traceback
from pathlib import Path

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten, from_fields
from mvmoco_jax.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def locate(spec: str) -> tuple[Path, str]:
    """The file and the preset that "NAME[:PRESET]" or "FILE.py[:PRESET]" stands for."""
    name, colon, preset = spec.rpartition(":")
    if not colon or preset.endswith(".py"):
        name, preset = spec, ""
    for path in (SHIPPED / f"{name}.py", Path(name).expanduser()):
        if path.is_file():
            return path, preset
    shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.py")))
    raise UserError(f"No config {name!r}. Give the path of a file, or one of: {shipped}.")


def load_config(spec: str) -> ConfigDict:
    """Loads a config as `--config` does: "small", "small:fast_moco" or "mine.py:moco_v2"."""
    path, preset = locate(spec)
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config and (get_config(preset) if preset else get_config())
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).split())
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {cause}") from error
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path} must define get_config(preset), which returns a ConfigDict.")
    return from_fields(flatten(config))
