"""What names an encoder: a workdir, a weights file, a model's folder, or a name on Hugging Face."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.errors import UserError
from mvmoco_jax.interop.files import read_weights
from mvmoco_jax.interop.hub import download, is_on_hub
from mvmoco_jax.interop.model_config import CONFIG, WEIGHTS_FILES, read_json
from mvmoco_jax.interop.weights import Weights, to_tensors
from mvmoco_jax.models.backbone import Backbone, Variables
from mvmoco_jax.models.families import architecture_of, family_of, make_backbone
from mvmoco_jax.models.family import Architecture
from mvmoco_jax.workdir.backbone import (
    Model,
    blended,
    random_backbone,
    required_blend,
    stored_backbone,
)
from mvmoco_jax.workdir.storage import SCHEME
from mvmoco_jax.workdir.workdir import START, Workdir

_USUAL_SIZES = {"cifar": 32, "imagenet": 224}


def absolute_name(name: str) -> str:
    elsewhere = not name or is_on_hub(name) or name.startswith(SCHEME)
    return name if elsewhere else str(Path(name).expanduser().absolute())


def workdir_named(name: str) -> Workdir | None:
    """None for a model that is no run."""
    if "://" in name:
        return Workdir(name)
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return None
    is_model = _weights_in(folder) and "format_version" not in read_json(folder / CONFIG)
    return None if is_model else Workdir(name)


def load_weights(name: str) -> Weights:
    if workdir := workdir_named(name):
        backbone, variables, inputs, _ = run_model(workdir)
        architecture = architecture_of(workdir.record().settings.model.backbone, backbone)
        tensors = to_tensors(variables)
        return Weights(tensors, inputs.mean, inputs.std, architecture, inputs.size, inputs.crop)
    if is_on_hub(name):
        return read_weights(download(name), shown=name)
    if not (path := Path(name).expanduser()).exists():
        raise UserError(
            f"{name} does not exist. Give a workdir, a weights file, a model's folder, or a name "
            "on Hugging Face such as facebook/dinov2-small."
        )
    return read_weights(_weights_in(path) or path)


def load_model(name: str) -> Model:
    workdir = workdir_named(name)
    return run_model(workdir) if workdir else model_of(load_weights(name), name)


def model_of(weights: Weights, name: str, size: int | None = None) -> Model:
    """Without a size of their own, they get the usual one for their stem."""
    size = size or weights.size or _USUAL_SIZES[weights.architecture.stem]
    backbone = make_backbone(weights.architecture, image_size=size)
    family_of(weights.architecture.backbone).check(backbone)
    inputs = InputFormat(
        size, weights.mean, weights.std, weights.crop, weights.bands, weights.ranges
    )
    return Model(backbone, fitted_variables(weights, name, backbone, weights.architecture), inputs)


def fitted_variables(
    weights: Weights, name: str, backbone: Backbone, architecture: Architecture
) -> Variables:
    try:
        return weights.variables(backbone)
    except ValueError as error:
        nearest = weights.architecture
        values = (f"{field}={shlex.quote(str(x))}" for field, x in nearest.fields().items() if x)
        advice = f"They are nearest to {' '.join(values)}."
        raise UserError(
            f"The tensors of {name} do not fit {architecture.backbone} of width "
            f"{architecture.width} with the {architecture.stem} stem: {error}.\n"
            + (advice if architecture != nearest else "No backbone of ours computes them.")
        ) from None


def run_model(workdir: Workdir, step: int | None = None) -> Model:
    """A run's encoder at a step. Step 0 is the model that it started from, at that model's size."""
    record = workdir.record()
    if not record.is_start(step):
        model = stored_backbone(workdir, step)
        blend = required_blend(workdir, model.step)
        start = None if blend == 1 else starting_variables(workdir)
        return model._replace(variables=blended(start, model.variables, blend))
    variables = starting_variables(workdir) or random_backbone(record)
    return Model(record.backbone, variables, record.start_inputs, step=0)


def starting_weights(workdir: Workdir) -> Weights | None:
    """The run's own copy of those that it started from."""
    if not workdir.record().settings.model.weights:
        return None
    if (content := workdir.storage.read(START)) is None:
        raise UserError(f"{workdir} has lost {START}. Train again to put it back.")
    with TemporaryDirectory() as folder:  # safetensors reads metadata only from a file
        Path(folder, START).write_bytes(content)
        return read_weights(Path(folder, START), shown=workdir / START)


def starting_variables(workdir: Workdir) -> Variables | None:
    weights = starting_weights(workdir)
    return weights.variables(workdir.record().backbone) if weights else None


def _weights_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in WEIGHTS_FILES)), None)
