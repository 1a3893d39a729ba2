"""A run's directory. Every host reads it, and only the primary host writes, but for its index."""

import errno
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatch
from typing import Any

from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import Temporary, UserError, brief
from mvmoco_jax.files import PathLike
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.storage import SCHEME, Bucket, Disk

RECORD, METRICS, TENSORBOARD = "config.json", "metrics.jsonl", "tensorboard"
CHECKPOINTS, DAMAGED, PROTOCOL_RUNS = "checkpoints", "damaged", "protocols"
START, FROZEN, _SKIPPED = "start.safetensors", "frozen.safetensors", "skipped.json"
TEACHER_KEYS, _BLEND, IMAGE_INDEX = "teacher.safetensors", "blend.json", "image-index"
CLASSIFIERS, GIVEN_IMAGES = "classifier*.npz", "given-images"
# A run reads these back, so another program's would be taken for its own.
_READ_BACK = (
    CHECKPOINTS,
    METRICS,
    "results.json",
    "results-*.json",
    CLASSIFIERS,
    START,
    FROZEN,
    TEACHER_KEYS,
    _BLEND,
    _SKIPPED,
    PROTOCOL_RUNS,
)
_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def is_own_name(name: str) -> bool:
    """Whether a run keeps something under this name."""
    return _matches(
        name.lower(),
        (*_READ_BACK, RECORD, TENSORBOARD, DAMAGED, IMAGE_INDEX, GIVEN_IMAGES, ".lock"),
    )


class Workdir:
    def __init__(self, path: PathLike) -> None:
        self._shown = os.fspath(path)
        self.in_bucket = self._shown.startswith(SCHEME)
        if "://" in self._shown and not self.in_bucket:
            raise UserError(f"A workdir is a directory or a {SCHEME} path, and {path} is neither.")
        self.storage = Bucket(self._shown) if self.in_bucket else Disk(self._shown)

    def __str__(self) -> str:
        return self._shown

    def __truediv__(self, name: str) -> str:
        return f"{self._shown.rstrip('/')}/{name}"

    @property
    def resume_command(self) -> str:
        on_many = " --distributed" if hosts.count() > 1 else ""
        return f"mvmoco train --resume {shlex.quote(self._shown)}{on_many}"

    def holds_run(self) -> bool:
        return RECORD in self.storage.names()

    def has_trained(self) -> bool:
        """Until it has, a run has nothing to lose, and a corrected command takes its place."""
        traces = {DAMAGED, _results_name()} & set(self.storage.names())
        return bool(traces or self.saved_steps() or self.metrics())

    def saved_steps(self) -> list[int]:
        steps = filter(str.isdecimal, self.storage.names(CHECKPOINTS))
        return sorted(int(s) for s in steps if self.storage.is_complete(f"{CHECKPOINTS}/{s}"))

    def record(self) -> RunRecord:
        if (content := self.storage.read(RECORD)) is None:
            cause = f"it has no {RECORD}" if self.storage.names() else "it is empty or missing"
            raise UserError(f"{self} is not the workdir of a run: {cause}.")
        return RunRecord.from_json(content, self / RECORD)

    @contextmanager
    def claim(self, record: RunRecord) -> Iterator[RunRecord]:
        """Holds the directory for this run. One that belongs to another is left untouched.

        Gives the record to go on with, in which what was measured at the run's start stands.
        """
        with ExitStack() as held:
            with hosts.shared_errors():
                if hosts.is_primary():
                    self._refuse_if_foreign(record)
                    held.enter_context(self.storage.lock())
                    self._refuse_if_foreign(record)  # one may have come and gone meanwhile
                    self._write_record(record)
            with hosts.shared_errors():
                if not self.holds_run():
                    raise UserError(
                        f"The hosts do not share {self}. Give a --workdir on a shared disk, or "
                        f"a {SCHEME} path."
                    )
                self._refuse_if_different(record)  # this host may have other settings or data
            yield self.record()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out of a directory that has no record."""
        with ExitStack() as held:
            with hosts.shared_errors():
                if hosts.is_primary():
                    held.enter_context(self.storage.lock())
            yield

    @contextmanager
    def naming_write_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except Temporary:
            raise
        except Exception as error:  # Orbax reports a full disk as a ValueError, among others
            full = (f"the disk is full ({words})" for words in _NO_ROOM if words in str(error))
            raise UserError(
                f"Cannot write {self / name}: {next(full, brief(error))}.\n"
                "Earlier checkpoints are intact. Mend that, then run the same command again."
            ) from error

    def write(self, name: str, content: bytes) -> None:
        if hosts.is_primary():
            with self.naming_write_errors(name):
                self.storage.write(name, content)

    def append(self, name: str, content: bytes) -> None:
        if hosts.is_primary():
            with self.naming_write_errors(name):
                self.storage.append(name, content)

    def metrics(self) -> list[dict[str, float]]:
        rows = []
        for line in (self.storage.read(METRICS) or b"").splitlines():
            with suppress(ValueError):  # a line that a kill tore, or that is being written
                rows.append(json.loads(line))
        return rows

    def results(self, *tags: str) -> dict[str, Any]:
        return self._read_json(_results_name(*tags))

    def write_results(self, results: Mapping[str, Any], *tags: str) -> str:
        """Writes `results.json` or, with tags, a file beside it that is named after them."""
        self._write_json(name := _results_name(*tags), results)
        return self / name

    def blend(self, step: int) -> float | None:
        """`encoder.blend` at this step. None if it is due to be chosen, and has not been yet."""
        record = self.record()
        if record.settings.encoder.blend != AUTO:
            return float(record.settings.encoder.blend)
        is_chosen = record.backbone.frozen_blocks and 0 < step == record.length.total_steps
        return self._read_json(_BLEND).get("blend") if is_chosen else 1.0

    def write_blend(self, blend: float) -> None:
        self._write_json(_BLEND, {"blend": blend})

    def skipped(self) -> dict[str, str]:
        return self._read_json(_SKIPPED)

    def note_skipped(self, causes: Mapping[str, str]) -> None:
        if causes:
            self._write_json(_SKIPPED, self.skipped() | dict(causes))

    def _write_record(self, record: RunRecord) -> None:
        if self.has_trained():
            record = replace(self.record(), settings=record.settings)
        elif self.holds_run():
            for name in (START, FROZEN, TEACHER_KEYS, _SKIPPED):  # of the start that failed
                self.storage.remove(name)
        self.write(RECORD, record.to_json().encode())

    def _refuse_if_foreign(self, record: RunRecord) -> None:
        if self.holds_run():
            self.record()  # which refuses another program's
            if self.has_trained():
                self._refuse_if_different(record)
        elif theirs := [name for name in self.storage.names() if _matches(name, _READ_BACK)]:
            raise UserError(
                f"{self} has {theirs[0]} but no {RECORD}, so it belongs to something else. "
                "Move that away, or choose another --workdir."
            )

    def _refuse_if_different(self, record: RunRecord) -> None:
        if differences := self.record().differences(record):
            remedy = "Choose another --workdir, or continue that run with --resume."
            if len(differences) == 1 and record.settings.epochs > self.record().settings.epochs:
                longer = f"--config.epochs={record.settings.epochs} --workdir NEW"
                remedy = f"To train it further: {self.resume_command} {longer}"
            raise UserError(
                f"{self} belongs to a run with other settings: {'; '.join(differences)}.\n{remedy}"
            )

    def _read_json(self, name: str) -> dict[str, Any]:
        """What is damaged counts as missing, since these files can all be written again."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self.storage.read(name) or b"{}"))
        return {}

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self.write(name, f"{json.dumps(content, indent=2)}\n".encode())


def classifier_name(*tags: str) -> str:
    """The tags are those of its results."""
    return f"{'-'.join(['classifier', *tags])}.npz"


def _results_name(*tags: str) -> str:
    return f"{'-'.join(['results', *tags])}.json"


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
