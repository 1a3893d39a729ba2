"""`mvmoco export`: a run's backbone, as a file for another tool."""

from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.outputs import output_path
from mvmoco_jax.interop.formats import FORMATS
from mvmoco_jax.interop.weights import to_tensors
from mvmoco_jax.models.families import family_of
from mvmoco_jax.workdir.backbone import stored_backbone
from mvmoco_jax.workdir.workdir import Workdir


def export_workdir(workdir: PathLike, format: str, out: PathLike, step: int | None = None) -> str:
    """Writes the file, and returns the lines that load it."""
    record = Workdir(workdir).record()
    name, path = record.settings.model.backbone, output_path(out, [record])
    if format not in (exports := family_of(name).exports):
        others = " or ".join(f"--format {other}" for other in exports)
        raise UserError(f"The {format} format cannot hold {name}. Use {others or 'mvmoco embed'}.")
    backbone, variables, inputs, _ = stored_backbone(Workdir(workdir), step)
    export = exports[format](backbone, to_tensors(variables))
    content, lines = FORMATS[format](export, backbone, inputs, str(path))
    with atomic_write(path) as draft:
        draft.write_bytes(content)
    return "\n".join(lines)
