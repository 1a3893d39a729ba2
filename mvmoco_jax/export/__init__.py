"""A run's backbone, in the formats of other tools. A new format is one file and one entry here."""

from mvmoco_jax.errors import UserError
from mvmoco_jax.export import detectron2, onnx, timm, torchvision
from mvmoco_jax.files import output_path, whole
from mvmoco_jax.models.vit import VITS
from mvmoco_jax.runtime.workdir import PathLike, Workdir
from mvmoco_jax.weights.sources import weights_of_run

# Each gives the file's content, and the lines that load it.
FORMATS = {
    "torchvision": torchvision.export,
    "timm": timm.export,
    "detectron2": detectron2.export,
    "onnx": onnx.export,
}


def export_workdir(workdir: PathLike, format: str, out: PathLike, step: int | None = None) -> str:
    """Writes the file, and returns the lines that load it."""
    directory = Workdir(workdir)
    config, path = directory.record().config, output_path(out)
    if config.model.backbone in VITS and format != "timm":
        raise UserError(f"The {format} format holds ResNets. For a ViT, use --format timm.")
    content, lines = FORMATS[format](weights_of_run(directory, step), config, str(path))
    with whole(path) as draft:
        draft.write_bytes(content)
    return lines
