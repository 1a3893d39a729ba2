"""A run's directory. Every file in it but Orbax's and TensorBoard's is read and written here."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import filelock
from etils import epath

from mvmoco_jax.errors import UserError
from mvmoco_jax.files import whole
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
        self.start = self.path / "start.safetensors"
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
    def claim(self, record: RunRecord) -> Iterator[RunRecord]:
        """Holds the directory for this run. One that belongs to another is left untouched.

        Gives the record to go on with, in which what was measured at the run's start stands.
        """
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
            if self.holds_run():
                record = replace(self.record(), config=record.config)
            _write_whole(self._record, record.to_json())
            yield record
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

    def metrics(self) -> list[dict[str, float]]:
        rows = []
        for line in self._metrics.read_bytes().splitlines() if self._metrics.exists() else ():
            with suppress(ValueError):  # a line that a kill tore, or that is being written
                rows.append(json.loads(line))
        return rows

    def rewind_metrics(self, step: int) -> None:
        """Drops what was logged after `step`, which a resumed run logs again."""
        kept = (json.dumps(row) + "\n" for row in self.metrics() if row["step"] <= step)
        _write_whole(self._metrics, "".join(kept))

    def append_metrics(self, row: Mapping[str, float]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def write_results(self, results: Mapping[str, Any], *tags: str) -> epath.Path:
        """Writes `results.json` or, with tags, a file beside it that is named after them."""
        path = self.path / f"{'-'.join(['results', *tags])}.json"
        _write_whole(path, json.dumps(results, indent=2) + "\n")
        return path

    def results(self) -> dict[str, Any]:
        return self._read("results.json")

    def skipped(self) -> dict[str, str]:
        return self._read("skipped.json")

    def note_skipped(self, causes: Mapping[str, str]) -> None:
        if causes:
            listed = json.dumps(self.skipped() | dict(causes), indent=2)
            _write_whole(self.path / "skipped.json", listed + "\n")

    def keep_start(self, content: bytes) -> None:
        with whole(self.start) as draft:
            draft.write_bytes(content)

    def _read(self, name: str) -> dict[str, Any]:
        return (
            dict(json.loads((self.path / name).read_bytes())) if (self.path / name).exists() else {}
        )


def _write_whole(path: epath.Path, text: str) -> None:
    with whole(path) as draft:
        draft.write_text(text)
