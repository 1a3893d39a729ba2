"""The classes of ImageNet's validation images, which its archive leaves in one flat folder."""

import io
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from mvmoco_jax.errors import UserError

DEVKIT = "ILSVRC2012_devkit_t12"
_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")
_FLAT = re.compile(r".+/ILSVRC2012_val_(\d{8})\.\w+", re.IGNORECASE)


def validation_classes(root: Path, names: Sequence[str]) -> dict[str, str] | None:
    """Each image's WordNet id, which names its class's folder. None for any other set."""
    numbers = {name: int(match[1]) for name in names if (match := _FLAT.fullmatch(name))}
    if not numbers:
        return None
    from scipy.io import loadmat  # slow to import

    try:
        meta, truth = _read_devkit(root)
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        wordnet = dict(zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True))
        ids = dict(enumerate(map(int, truth.split()), start=1))
        return {name: str(wordnet[ids[number]]) for name, number in numbers.items()}
    except Exception as error:  # damage surfaces as nearly any type
        raise UserError(
            f"The classes of ImageNet's validation images are in {DEVKIT}.tar.gz, which is "
            f"missing or damaged. Put it, packed or not, in {root}, or set data.labels=none."
        ) from error


def _read_devkit(root: Path) -> list[bytes]:
    if (root / DEVKIT).is_dir():
        return [(root / DEVKIT / file).read_bytes() for file in _FILES]
    with tarfile.open(root / f"{DEVKIT}.tar.gz") as archive:
        return [member.read() for f in _FILES if (member := archive.extractfile(f"{DEVKIT}/{f}"))]
