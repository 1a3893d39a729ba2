"""Models on Hugging Face."""

import re
from contextlib import suppress
from pathlib import Path

from mvmoco_jax.errors import UserError
from mvmoco_jax.interop.files import unsupported
from mvmoco_jax.interop.model_config import CONFIG, PREPROCESSOR, WEIGHTS_FILES, read_json
from mvmoco_jax.models.families import require_known
from mvmoco_jax.models.family import Unsupported
from mvmoco_jax.workdir.naming import RUNS

_NAME = re.compile(r"[\w-]+/[\w.-]+", re.ASCII)
_FILE_ENDINGS = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")
_PATIENCE_SECONDS = 5


def is_on_hub(name: str) -> bool:
    """A mistyped path must not be sent there."""
    owner = Path(name).parent
    local = name.lower().endswith(_FILE_ENDINGS) or owner == RUNS or owner.exists()
    return bool(_NAME.fullmatch(name)) and not local


def download(name: str) -> Path:
    """The weights' file, beside its config. What is in the hub's cache needs no network."""
    from huggingface_hub import errors, get_session, hf_hub_download, hf_hub_url  # slow to import

    def fetch(*files: str, revision: str | None = None) -> Path:
        """The first of these that the model has."""
        for file in files:
            with suppress(errors.LocalEntryNotFoundError):
                return Path(hf_hub_download(name, file, revision=revision, local_files_only=True))
        for file in files:
            # The library would keep trying for a long time without a network.
            get_session().head(hf_hub_url(name, file), timeout=_PATIENCE_SECONDS)
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(name, file, revision=revision))
        raise FileNotFoundError(files[0])

    try:
        config = read_json(path := fetch(CONFIG))
        require_known(config)  # before what may be gigabytes
        revision = path.parent.name  # so that all files are of one version, and in one folder
        with suppress(FileNotFoundError):
            if "model_type" in config:
                fetch(PREPROCESSOR, revision=revision)
        return fetch(*WEIGHTS_FILES, revision=revision)
    except Unsupported as error:
        raise unsupported(name, error) from None
    except Exception as error:  # the hub's errors have no common type
        raise UserError(
            f"{name} is no file or workdir here, and Hugging Face did not deliver it "
            f"({type(error).__name__}).\nWithout a network, run `hf download {name} --local-dir "
            f"{name}` elsewhere, and copy that folder to {Path(name).absolute()}."
        ) from error
