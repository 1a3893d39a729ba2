"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) in the official binary and Python layouts."""

import io
import tarfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from mvmoco_jax.data import pickles
from mvmoco_jax.data.dataset import Dataset, from_arrays
from mvmoco_jax.data.sources.download import download
from mvmoco_jax.errors import UserError

URL = "https://www.cs.toronto.edu/~kriz/"
PIXEL_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class Layout:
    title: str
    classes: int
    label_bytes: int  # the last of them is the label that we use
    folder: str
    train: tuple[str, ...]
    test: str
    archive: str
    sha256: str
    python_folder: str  # its files lack ".bin"

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.train, self.test)


LAYOUTS = {
    "cifar10": Layout(
        title="CIFAR-10",
        classes=10,
        label_bytes=1,
        folder="cifar-10-batches-bin",
        train=tuple(f"data_batch_{i}.bin" for i in range(1, 6)),
        test="test_batch.bin",
        archive="cifar-10-binary.tar.gz",
        sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        python_folder="cifar-10-batches-py",
    ),
    "cifar100": Layout(
        title="CIFAR-100",
        classes=100,
        label_bytes=2,
        folder="cifar-100-binary",
        train=("train.bin",),
        test="test.bin",
        archive="cifar-100-binary.tar.gz",
        sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        python_folder="cifar-100-python",
    ),
}
_FILES = {
    name
    for layout in LAYOUTS.values()
    for file in layout.files
    for name in (file, file.removesuffix(".bin"))
}
_PACKED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_FIRST_MEMBERS = 20  # an archive of CIFAR has one of its files among them


def is_cifar_file(name: str) -> bool:
    return name in _FILES or (name.startswith("cifar-10") and name.endswith(".tar.gz"))


def download_cifar(name: str) -> Path:
    return download(URL + LAYOUTS[name].archive, LAYOUTS[name].sha256)


def find_cifar(path: Path, preferred: str) -> Path | None:
    """The archive, the folder that has the files, or either of them in this folder.

    `preferred` names the set to take from a folder that holds both.
    """
    if not path.is_dir():
        return path if path.name.lower().endswith(_PACKED) or _holds_cifar(path) else None
    files = {file for file in _FILES if (path / file).is_file()}
    if files not in (set(), {"train"}, {"test"}):  # those names are anyone's
        return path
    found = {
        name: path / entry
        for name, layout in LAYOUTS.items()
        for entry in (  # the last wins
            layout.archive.replace("binary", "python"),
            layout.archive,
            layout.python_folder,
            layout.folder,
        )
        if (path / entry).exists()
    }
    if len(found) > 1 and preferred not in found:
        raise UserError(f"{path} holds both CIFAR-10 and CIFAR-100. Give the path of one.")
    return found.get(preferred) or next(iter(found.values()), None)


def load_cifar(source: Path) -> Dataset:
    contents = _read_folder(source) if source.is_dir() else _read_archive(source)
    layout = _layout_of({name.removesuffix(".bin") + ".bin" for name in contents})
    if layout is None:
        raise UserError(
            f"{source} holds no CIFAR-10 or CIFAR-100. Any other compressed tar archive has to be "
            "unpacked, since it cannot be read in place."
        )
    binary = any(file in contents for file in layout.files)
    *train, test = files = [f if binary else f.removesuffix(".bin") for f in layout.files]
    if missing := [file for file in files if file not in contents]:
        raise UserError(f"{source} lacks {', '.join(missing)}. Fetch {layout.archive} again.")

    def split(*files: str) -> tuple[np.ndarray, np.ndarray]:
        read = _binary if binary else _pickled
        parts = [
            _checked(*read(contents[f], source / f, layout), source / f, layout) for f in files
        ]
        pixels, labels = map(np.concatenate, zip(*parts, strict=True))
        images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(images), labels.astype(np.int32)

    return from_arrays(layout.title, layout.classes, *split(*train), *split(test))


def _holds_cifar(path: Path) -> bool:
    with suppress(OSError, EOFError, tarfile.TarError, zlib.error), tarfile.open(path) as archive:
        first = (member for member in islice(archive, _FIRST_MEMBERS) if member.isfile())
        return any(PurePosixPath(member.name).name in _FILES for member in first)
    return False


def _layout_of(files: Collection[str]) -> Layout | None:
    return next((known for known in LAYOUTS.values() if set(known.files) & set(files)), None)


def _read_folder(folder: Path) -> dict[str, bytes]:
    return {file: (folder / file).read_bytes() for file in _FILES if (folder / file).is_file()}


def _read_archive(path: Path) -> dict[str, bytes]:
    """Reads into memory, so that nothing is unpacked beside the user's files."""
    contents: dict[str, bytes] = {}
    try:
        with tarfile.open(path) as archive:
            for number, member in enumerate(archive):
                if number >= _FIRST_MEMBERS and not contents:
                    return {}
                name = PurePosixPath(member.name).name
                if name in _FILES and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
            archive.fileobj.read(-1)  # gzip compares its checksum only at the very end
    except PermissionError:
        raise
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise UserError(
            f"{path} is cut short, damaged or no .tar.gz archive. Fetch it again."
        ) from error
    return contents


def _binary(content: bytes, path: Path, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    size = layout.label_bytes + PIXEL_BYTES
    if not content or len(content) % size:
        raise UserError(
            f"{path} is cut short: its {len(content):,} bytes are no whole number of "
            f"{size:,}-byte records. Fetch {layout.archive} again."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, size)
    return records[:, layout.label_bytes :], records[:, layout.label_bytes - 1]


def _pickled(content: bytes, path: Path, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    try:
        batch = pickles.describe(io.BytesIO(content))
        fields = {pickles.content(key): value for key, value in batch.items()}
        labels = pickles.array(fields.get(b"fine_labels", fields.get(b"labels")))
        return pickles.array(fields[b"data"]).view(np.uint8).reshape(-1, PIXEL_BYTES), labels
    except Exception as error:  # damage surfaces as nearly any type
        raise UserError(
            f"{path} is cut short, or no batch of {layout.title}. Fetch {layout.archive}."
        ) from error


def _checked(
    pixels: np.ndarray, labels: np.ndarray, path: Path, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    if labels.shape != (len(pixels),) or not labels.size:
        raise UserError(f"{path} is damaged: its images and labels do not pair up.")
    if wrong := labels[(labels < 0) | (labels >= layout.classes)].tolist():
        raise UserError(
            f"{path} is damaged: it has the label {wrong[0]}, and {layout.title} has "
            f"{layout.classes} classes. Fetch {layout.archive} again."
        )
    return pixels, labels
