"""`mvmoco export`: an encoder, as a file or a folder for another tool."""

from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike, write_atomically
from mvmoco_jax.inference.opening import Opened, open_encoder
from mvmoco_jax.inference.outputs import output_folder, output_path
from mvmoco_jax.interop.formats import FOLDER_FORMATS, FORMATS
from mvmoco_jax.interop.weights import to_tensors
from mvmoco_jax.models.families import family_of
from mvmoco_jax.models.family import Head
from mvmoco_jax.terminal import say


@sharing_accelerators()
def export(
    encoder: PathLike, format: str, out: PathLike, step: int | None = None, size: int | None = None
) -> str:
    """Writes `out`, and returns the lines that load it."""
    return export_opened(encoder, open_encoder(encoder, step, size), format, out)


def export_opened(
    encoder: PathLike, opened: Opened, format: str, out: PathLike, head: Head | None = None
) -> str:
    (backbone, variables, inputs, _), name, record, caution = opened
    if format not in (exports := family_of(name).exports):
        others = " or ".join(f"--format {other}" for other in exports)
        raise UserError(f"The {format} format cannot hold {name}. Use {others or 'mvmoco embed'}.")
    choose = output_folder if format in FOLDER_FORMATS else output_path
    path = choose(out, [record] if record else [], encoder)
    exported = exports[format](backbone, to_tensors(variables), inputs.size)
    content, lines = FORMATS[format](exported._replace(head=head), backbone, inputs, str(path))
    if isinstance(content, dict):
        path.mkdir(exist_ok=True)
    for file, data in content.items() if isinstance(content, dict) else [("", content)]:
        write_atomically(path / file, data)
    if caution:
        say(caution, error=True)
    return "\n".join(lines)
