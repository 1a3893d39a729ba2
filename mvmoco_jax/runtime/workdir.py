"""A run's directory. Every file in it but Orbax's and TensorBoard's is read and written here."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import filelock
from etils import epath

from mvmoco_jax.errors import UserError
from mvmoco_jax.runtime.record import RunRecord

PathLike = str | os.PathLike[str]


class Workdir:
    def __init__(self, path: PathLike) -> None:
        if "://" in os.fspath(path):
            raise UserError(f"A workdir must be a directory on a mounted disk, and {path} is not.")
        self._shown = os.fspath(path)
        self.path = epath.Path(path).expanduser().resolve()
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self._record = self.path / "config.json"
        self._metrics = self.path / "metrics.jsonl"

    def __str__(self) -> str:
        return self._shown

    def holds_run(self) -> bool:
        return bool(self._record.exists())

    def record(self) -> RunRecord:
        if not self.path.is_dir() or not self.holds_run():
            cause = "it has no config.json" if self.path.exists() else "it does not exist"
            raise UserError(f"{self} is not the workdir of a run: {cause}.")
        return RunRecord.from_json(self._record.read_bytes(), str(self._record))

    @contextmanager
    def claim(self, record: RunRecord) -> Iterator[None]:
        """Holds the directory for this run. One that belongs to another is left untouched."""
        self._refuse_if_foreign(record)
        self.path.mkdir(parents=True, exist_ok=True)
        # The system drops this lock when its holder dies.
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another run is training in {self}. Stop it, or choose another --workdir."
            ) from None
        try:
            self._refuse_if_foreign(record)  # one may have come and gone since the first look
            _write_whole(self._record, record.to_json())
            yield
        finally:
            lock.release()

    def _refuse_if_foreign(self, record: RunRecord) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self} is a file. Give a directory as --workdir.")
        if self.holds_run():
            if differences := self.record().differences(record):
                raise UserError(
                    f"{self} belongs to a run with other settings: {'; '.join(differences)}.\n"
                    "Choose another --workdir, or continue that run with --resume."
                )
            return
        for path in (self.checkpoints, self._metrics, self.path / "results.json"):
            if path.exists():
                raise UserError(
                    f"{self} has {path.name} but no config.json, so it belongs to something else. "
                    "Choose another --workdir."
                )

    def rewind_metrics(self, step: int) -> None:
        """Drops what was logged after `step`, which a resumed run logs again."""
        text = self._metrics.read_bytes() if self._metrics.exists() else b""
        kept = []
        for line in text.splitlines():
            try:
                if json.loads(line)["step"] <= step:
                    kept.append(line.decode() + "\n")
            except ValueError:
                continue  # a line that a kill tore
        _write_whole(self._metrics, "".join(kept))

    def append_metrics(self, row: Mapping[str, float]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def write_results(self, results: Mapping[str, Any], *tags: str) -> epath.Path:
        """Writes `results.json` or, with tags, a file beside it that is named after them."""
        path = self.path / f"{'-'.join(['results', *tags])}.json"
        _write_whole(path, json.dumps(results, indent=2) + "\n")
        return path


def _write_whole(path: epath.Path, text: str) -> None:
    """Whenever the process dies, a reader finds the old file or the new one."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
