"""A workdir's files in Cloud Storage, which has no append, rename or lock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mvmoco_jax.errors import UserError, brief

SCHEME = "gs://"
_COMMIT = "commit_success.txt"  # a folder is whole while it has this, for Orbax too


class Bucket:
    """Folders pass through the temporary directory, so that one client makes every request."""

    seconds_between_appends = 60  # each writes the whole file again

    def __init__(self, url: str) -> None:
        from google.cloud import storage  # slow to import

        self._url = url
        name, _, path = url.removeprefix(SCHEME).partition("/")
        self._parts = [part for part in path.split("/") if part]
        if not name:
            raise UserError(f"{url} names no bucket. Write {SCHEME}BUCKET/FOLDER.")
        with self._asking():
            self._bucket = storage.Client(project=None).bucket(name)

    def names(self, folder: str = "") -> list[str]:
        with self._asking():
            listing = self._bucket.list_blobs(prefix=self._key(folder, ""), delimiter="/")
            keys = [*(blob.name for blob in listing), *listing.prefixes]
        return sorted({key.removeprefix(self._key(folder, "")).strip("/") for key in keys} - {""})

    def read(self, name: str) -> bytes | None:
        with self._asking():
            blob = self._bucket.blob(self._key(name))
            return blob.download_as_bytes() if blob.exists() else None

    def write(self, name: str, content: bytes) -> None:
        with self._asking():
            self._bucket.blob(self._key(name)).upload_from_string(content)

    def append(self, name: str, content: bytes) -> None:
        self.write(name, (self.read(name) or b"") + content)

    def whole_folders(self, parent: str) -> list[str]:
        places = (name.partition("/") for name in self._files(parent))
        return [folder for folder, _, file in places if file == _COMMIT]

    @contextmanager
    def reading_folder(self, name: str) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "folder")
            for file, blob in self._files(name).items():
                if (path := folder / file).resolve().is_relative_to(folder.resolve()):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with self._asking():
                        blob.download_to_filename(path)
            yield folder

    @contextmanager
    def writing_folder(self, name: str) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            yield (folder := Path(scratch, "folder"))
            for path in folder.rglob("*"):
                if path.is_file() and path != folder / _COMMIT:
                    key = self._key(name, path.relative_to(folder).as_posix())
                    with self._asking():
                        self._bucket.blob(key).upload_from_filename(path)
        self.write(f"{name}/{_COMMIT}", b"whole\n")

    def move_folder(self, name: str, new_name: str) -> None:
        with self._asking():
            for file, blob in self._files(name).items():
                self._bucket.copy_blob(blob, self._bucket, self._key(new_name, file))
        self.remove_folder(name)

    def remove_folder(self, name: str) -> None:
        files = self._files(name)
        with self._asking():
            ordered = [files[file] for file in sorted(files, key=lambda file: file != _COMMIT)]
            self._bucket.delete_blobs(ordered, on_error=lambda gone: None)

    def sweep(self, parent: str) -> None:
        """Removes the numbered folders that are not whole."""
        for name in set(self.names(parent)) - set(self.whole_folders(parent)):
            if name.isdecimal():
                self.remove_folder(f"{parent}/{name}")

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _key(self, *names: str) -> str:
        return "/".join([*self._parts, *filter(None, names[:-1]), names[-1]])

    def _files(self, folder: str) -> dict[str, Any]:
        prefix = self._key(folder, "")
        with self._asking():
            blobs = list(self._bucket.list_blobs(prefix=prefix))
        return {blob.name.removeprefix(prefix): blob for blob in blobs if blob.name[-1] != "/"}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # the client's errors have no common type
            raise UserError(
                f"Cannot use {self._url} ({brief(error)}). Check the bucket's name, and that "
                "this machine's Google Cloud credentials may read and write it."
            ) from error
