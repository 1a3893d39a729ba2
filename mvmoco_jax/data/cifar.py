"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) in the official binary layout."""

import tarfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from mvmoco_jax.data.dataset import Dataset, Split
from mvmoco_jax.data.download import download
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
    ),
}
_FILES = {file for layout in LAYOUTS.values() for file in layout.files}


def download_cifar(name: str) -> Path:
    return download(URL + LAYOUTS[name].archive, LAYOUTS[name].sha256)


def load_cifar(path: Path, preferred: str) -> Dataset:
    """Reads the folder, the archive, or a folder that holds either.

    `preferred` names the set to take from a folder that holds both.
    """
    source = _choose(path, preferred) if path.is_dir() else path
    contents = _read_folder(source) if source.is_dir() else _read_archive(source)
    layout = _layout_of(contents)
    if layout is None:
        archives = " or ".join(known.archive for known in LAYOUTS.values())
        raise UserError(
            f"{path} holds no CIFAR-10 or CIFAR-100 in the binary layout. "
            f"Give the path of {archives}, or of the folder that it unpacks to."
        )
    if missing := [file for file in layout.files if file not in contents]:
        raise UserError(f"{source} lacks {', '.join(missing)}. Fetch {layout.archive} again.")

    def split(*files: str) -> Split:
        records = np.concatenate([_records(contents[f], source / f, layout) for f in files])
        images = records[:, layout.label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        labels = records[:, layout.label_bytes - 1].astype(np.int32)
        return Split(np.ascontiguousarray(images), labels)

    return Dataset(layout.title, layout.classes, split(*layout.train), split(layout.test))


def _layout_of(files: Collection[str]) -> Layout | None:
    return next((known for known in LAYOUTS.values() if set(known.files) & set(files)), None)


def _choose(folder: Path, preferred: str) -> Path:
    """The folder itself if it has the files, or else the set that lies in it."""
    if any((folder / file).exists() for file in _FILES):
        return folder
    found = {
        name: folder / entry
        for name, layout in LAYOUTS.items()
        for entry in (layout.archive, layout.folder)  # the unpacked one wins
        if (folder / entry).exists()
    }
    if len(found) > 1 and preferred not in found:
        raise UserError(f"{folder} holds both CIFAR-10 and CIFAR-100. Give the path of one.")
    return found.get(preferred) or next(iter(found.values()), folder)


def _read_folder(folder: Path) -> dict[str, bytes]:
    return {file: (folder / file).read_bytes() for file in _FILES if (folder / file).is_file()}


def _read_archive(path: Path) -> dict[str, bytes]:
    """Reads into memory, so that nothing is unpacked beside the user's files."""
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in _FILES and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
            archive.fileobj.read(-1)  # gzip compares its checksum only at the very end
    except PermissionError:
        raise
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise UserError(
            f"{path} is cut short, damaged or no .tar.gz archive. "
            "Fetch it again, or give the path of the folder that holds the .bin files."
        ) from error
    return contents


def _records(content: bytes, path: Path, layout: Layout) -> np.ndarray:
    size = layout.label_bytes + PIXEL_BYTES
    if not content or len(content) % size:
        raise UserError(
            f"{path} is cut short: its {len(content):,} bytes are no whole number of "
            f"{size:,}-byte records. Fetch {layout.archive} again."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, size)
    if (label := records[:, layout.label_bytes - 1].max()) >= layout.classes:
        raise UserError(
            f"{path} is damaged: it has the label {label}, and {layout.title} has "
            f"{layout.classes} classes. Fetch {layout.archive} again."
        )
    return records
