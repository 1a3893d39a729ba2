"""What `model.weights` names: a file, an earlier run's workdir, or a model on Hugging Face."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from mvmoco_jax.errors import UserError
from mvmoco_jax.interop.files import read_weights
from mvmoco_jax.interop.weights import Weights, to_tensors
from mvmoco_jax.workdir.backbone import stored_backbone
from mvmoco_jax.workdir.storage import SCHEME
from mvmoco_jax.workdir.workdir import START, Workdir

_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
_FILE_ENDINGS = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")


def _on_hub(name: str) -> bool:
    """A mistyped path must not be sent there."""
    local = name.lower().endswith(_FILE_ENDINGS) or Path(name).parent.exists()
    return bool(_HUB_NAME.fullmatch(name)) and not local


def absolute_name(name: str) -> str:
    elsewhere = not name or _on_hub(name) or name.startswith(SCHEME)
    return name if elsewhere else str(Path(name).expanduser().absolute())


def load_weights(name: str) -> Weights:
    if _on_hub(name):
        return read_weights(_download(name))
    if name.startswith(SCHEME) or Path(name).is_dir():
        _, variables, inputs, _ = stored_backbone(Workdir(name))
        return Weights(to_tensors(variables), inputs.mean, inputs.std)
    if not Path(name).exists():
        raise UserError(
            f"model.weights: {name} does not exist. Give a file, a workdir, or a name on "
            "Hugging Face such as timm/resnet18.a1_in1k."
        )
    return read_weights(Path(name))


def starting_weights(workdir: Workdir) -> Weights | None:
    """The run's own copy of those that it started from."""
    if not workdir.record().settings.model.weights:
        return None
    if (content := workdir.storage.read(START)) is None:
        raise UserError(f"{workdir} has lost {START}. Train again to put it back.")
    with TemporaryDirectory() as folder:  # safetensors reads metadata only from a file
        Path(folder, START).write_bytes(content)
        return read_weights(Path(folder, START), shown=workdir / START)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import

    try:
        config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
        # Variants such as resnetblur50 have a ResNet's tensors, and compute something else.
        if re.fullmatch(r"resnet\d+", config.get("architecture", "")):
            return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub's errors have no common type
        raise UserError(
            f"model.weights: {name} is no file here, and Hugging Face did not deliver it "
            f"({type(error).__name__}). Check the name and the network, or give a file."
        ) from error
    raise UserError(f"model.weights: {name} is no plain timm ResNet, as timm/resnet18.a1_in1k is.")
