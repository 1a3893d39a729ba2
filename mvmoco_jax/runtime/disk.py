"""A workdir's files on a mounted disk. `bucket.py` does the same in Cloud Storage."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from mvmoco_jax.errors import UserError
from mvmoco_jax.files import whole

_DRAFT = ".draft"


class Disk:
    seconds_between_appends = 0

    def __init__(self, path: str) -> None:
        self._shown, self._root = path, Path(path).expanduser().resolve()

    def names(self, folder: str = "") -> list[str]:
        path = self._root / folder
        return sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []

    def read(self, name: str) -> bytes | None:
        path = self._root / name
        return path.read_bytes() if path.is_file() else None

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all."""
        with whole(self._placed(name)) as draft:
            draft.write_bytes(content)
            _sync(draft)

    def append(self, name: str, content: bytes) -> None:
        with self._placed(name).open("ab") as file:
            file.write(content)

    def whole_folders(self, parent: str) -> list[str]:
        return [name for name in self.names(parent) if _DRAFT not in name]

    @contextmanager
    def reading_folder(self, name: str) -> Iterator[Path]:
        yield self._root / name

    @contextmanager
    def writing_folder(self, name: str) -> Iterator[Path]:
        """Gives a path at which to make the folder, which then appears whole or not at all."""
        draft = self._placed(name + _DRAFT)
        try:
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _sync(path)  # older checkpoints are about to go, and the power may too
            draft.rename(self._root / name)
        finally:
            self.sweep(str(Path(name).parent))

    def move_folder(self, name: str, new_name: str) -> None:
        (self._root / name).rename(self._placed(new_name))

    def remove_folder(self, name: str) -> None:
        self.move_folder(name, name + _DRAFT)  # so that nobody finds half of it
        self.sweep(str(Path(name).parent))

    def sweep(self, parent: str) -> None:
        """Removes the folders that are not whole."""
        for name in self.names(parent):
            if _DRAFT in name:
                # A network disk keeps what a reader has open, for the next sweep.
                shutil.rmtree(self._root / parent / name, ignore_errors=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The system drops it when its holder dies."""
        if self._root.is_file():
            raise UserError(f"{self._shown} is a file. Give a directory as --workdir.")
        try:
            held = filelock.FileLock(self._placed(".lock"), blocking=False).acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another run is training in {self._shown}. Stop it, or choose another --workdir."
            ) from None
        with held:
            yield

    def _placed(self, name: str) -> Path:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
