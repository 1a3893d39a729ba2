"""Opens the encoder that a command names."""

from typing import NamedTuple

from mvmoco_jax.config.schema import MAX_IMAGE_SIZE
from mvmoco_jax.config.validation import validate_size
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike
from mvmoco_jax.interop.sources import load_weights, model_of, run_model, workdir_named
from mvmoco_jax.workdir.backbone import Model
from mvmoco_jax.workdir.record import RunRecord


class Opened(NamedTuple):
    model: Model
    backbone_name: str
    record: RunRecord | None  # of its run, if it has one
    caution: str  # what a user should know before relying on it


def open_encoder(name: PathLike, step: int | None = None, size: int | None = None) -> Opened:
    """A workdir, a weights file, a model's folder, or a name on Hugging Face."""
    if size is not None and not 2 <= size <= MAX_IMAGE_SIZE:
        raise UserError(f"The size must be between 2 and {MAX_IMAGE_SIZE:,}; it is {size}.")
    if workdir := workdir_named(str(name)):
        record, model = workdir.record(), run_model(workdir, step)
        caution = _caution(workdir.results(), model.step)
        opened = Opened(model, record.settings.model.backbone, record, caution)
    elif step:
        raise UserError(f"{name} is no run, so it has no step {step}.")
    else:
        weights = load_weights(str(name))
        opened = Opened(model_of(weights, str(name), size), weights.architecture.backbone, None, "")
    if size is None:
        return opened
    validate_size(opened.model.backbone, size, "The size")
    inputs = opened.model.inputs._replace(size=size)
    return opened._replace(model=opened.model._replace(inputs=inputs))


def _caution(results: dict[str, object], step: int) -> str:
    if not step or not (results.get("collapsed") or results.get("verdict") == "worse"):
        return ""
    outcome = "collapsed" if results["collapsed"] else "ended worse than it started"
    return f"This run {outcome}. To use its starting weights instead, add --step 0."
