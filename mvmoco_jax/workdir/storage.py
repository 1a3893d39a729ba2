"""A workdir's files, on a mounted disk or in Cloud Storage."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import filelock
from etils import epath

from mvmoco_jax.errors import Temporary, UserError, brief
from mvmoco_jax.files import atomic_write

SCHEME = "gs://"
_OUTAGE_SECONDS = 600
_UPLOAD_BYTES = 2**22  # in a request, so that a slow link neither times out nor repeats much
_COMMIT = "commit_success.txt"  # Orbax's mark of a complete folder, where there is no rename


class Disk:
    """`epath` would add nothing here: it has no atomic write, sync or lock."""

    seconds_between_appends = 0

    def __init__(self, path: str) -> None:
        self._shown, self.root = path, Path(path).expanduser().resolve()

    def names(self, folder: str = "") -> list[str]:
        path = self.root / folder
        return sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []

    def read(self, name: str) -> bytes | None:
        path = self.root / name
        return path.read_bytes() if path.is_file() else None

    def write(self, name: str, content: bytes) -> None:
        with atomic_write(self._placed(name)) as draft:
            draft.write_bytes(content)
            _sync(draft)

    def append(self, name: str, content: bytes) -> None:
        with self._placed(name).open("ab") as file:
            file.write(content)

    def move(self, name: str, new_name: str) -> None:
        (self.root / name).rename(self._placed(new_name))

    def remove(self, name: str) -> None:
        """A file, or a folder of which no reader finds only half."""
        if not (path := self.root / name).is_dir():
            path.unlink(missing_ok=True)
            return
        # A network disk keeps what a reader has open, for a later try.
        shutil.rmtree(path.rename(path.with_name(f"{path.name}.draft")), ignore_errors=True)

    def is_complete(self, folder: str) -> bool:
        return not any(mark in folder for mark in (".draft", ".orbax-checkpoint-tmp"))

    def reading(self, folder: str) -> AbstractContextManager[Path]:
        return nullcontext(self.root / folder)

    @contextmanager
    def writing(self, folder: str) -> Iterator[Path]:
        """Gives the path at which to make it."""
        yield (path := self._placed(folder))
        for each in [*path.rglob("*"), path, path.parent]:
            _sync(each)  # Orbax does not, and the older checkpoints are about to go

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The system drops it when its holder dies."""
        if self.root.is_file():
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
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class Bucket:
    """The same through `epath`, where there is no append, rename or lock.

    Folders pass through the temporary directory. Given a bucket's path, Orbax would take brackets
    in it for a pattern, and no link can get round that here.
    """

    seconds_between_appends = 60  # each writes the whole file again

    def __init__(self, url: str) -> None:
        bucket, _, _ = url.removeprefix(SCHEME).partition("/")
        if not bucket:
            raise UserError(f"{url} names no bucket. Write {SCHEME}BUCKET/FOLDER.")
        self._url, self._root = url, epath.Path(url)
        self._has_answered = False

    # These two must not ask `exists` or `is_dir`, which take an outage for an empty workdir.

    def names(self, folder: str = "") -> list[str]:
        entries = self._request(lambda _: list((self._root / folder).iterdir()), if_missing=[])
        return sorted({entry.name for entry in entries})

    def read(self, name: str) -> bytes | None:
        content = self._request(lambda _: (self._root / name).read_bytes(), if_missing=None)
        return None if content is None else bytes(content)

    def write(self, name: str, content: bytes) -> None:
        path = str(self._root / name)
        self._request(methodcaller("pipe_file", path, content, chunksize=_UPLOAD_BYTES))

    def append(self, name: str, content: bytes) -> None:
        self.write(name, (self.read(name) or b"") + content)

    def move(self, name: str, new_name: str) -> None:
        for file in self._files(name):
            self.write(f"{new_name}/{file}", self.read(f"{name}/{file}") or b"")
        self.remove(name)

    def remove(self, name: str) -> None:
        files = sorted(self._files(name), key=lambda file: file != _COMMIT) or [""]
        for file in files:
            # `rmtree` and `unlink` would take brackets for a pattern, and remove what matches.
            self._request(methodcaller("rm_file", str(self._root / name / file)), if_missing=None)

    def is_complete(self, folder: str) -> bool:
        return _COMMIT in self.names(folder)

    @contextmanager
    def reading(self, folder: str) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            for file in self._files(folder):
                if (path := Path(scratch, file)).resolve().is_relative_to(Path(scratch).resolve()):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(self.read(f"{folder}/{file}") or b"")
            yield Path(scratch)

    @contextmanager
    def writing(self, folder: str) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            yield (local := Path(scratch, Path(folder).name))
            for path in local.rglob("*"):
                if path.is_file() and path != local / _COMMIT:
                    self.write(f"{folder}/{path.relative_to(local).as_posix()}", path.read_bytes())
        self.write(f"{folder}/{_COMMIT}", b"complete\n")

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _files(self, folder: str) -> list[str]:
        prefix = f"{self._root / folder}/".removeprefix(SCHEME)
        found = self._request(methodcaller("find", prefix))
        return [
            key.removeprefix(prefix) for key in found if key.startswith(prefix) and key[-1] != "/"
        ]

    def _request(self, ask: Callable[[Any], Any], if_missing: Any = ...) -> Any:
        """Calls it with the file system behind `epath`. A bucket that has worked is waited for."""
        from gcsfs.retry import is_retriable  # slow to import

        deadline = time.monotonic() + _OUTAGE_SECONDS * self._has_answered
        while True:
            try:
                filesystem = epath.backend.fsspec_backend.fs(self._root)
                filesystem.invalidate_cache()  # other hosts and runs write there too
                answer, self._has_answered = ask(filesystem), True
                return answer
            except Exception as error:  # the client's errors have no common type
                if isinstance(error, FileNotFoundError) and if_missing is not ...:
                    return if_missing
                if not (is_retriable(error) or isinstance(error, TimeoutError)):
                    raise UserError(
                        f"Cannot use {self._url} ({brief(error)}). Check the bucket's name, and "
                        "that this machine's Google Cloud credentials may read and write it."
                    ) from error
                if time.monotonic() >= deadline:
                    raise Temporary(
                        f"Cannot reach {self._url} ({brief(error)}). "
                        "Run the same command again when it answers."
                    ) from error
            time.sleep(1)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
