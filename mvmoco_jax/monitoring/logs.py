"""A run's figures, as `metrics.jsonl` and as TensorBoard's events."""

import json
import time
from collections.abc import Iterable, Mapping

from mvmoco_jax.monitoring import tensorboard
from mvmoco_jax.workdir.workdir import METRICS, TENSORBOARD, Workdir

Row = Mapping[str, float]


class Logs:
    """Drops what was logged after step `start`, which a resumed run logs again."""

    def __init__(self, workdir: Workdir, start: int) -> None:
        self._workdir, self._written = workdir, time.monotonic()
        self._rows: list[Row] = []
        self._events = f"{TENSORBOARD}/events.out.tfevents.{time.time():.3f}"
        workdir.write(METRICS, _lines(row for row in workdir.metrics() if row["step"] <= start))
        workdir.write(self._events, tensorboard.header(start + 1))

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if time.monotonic() >= self._written + self._workdir.storage.seconds_between_appends:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            self._workdir.append(METRICS, _lines(rows))
            self._workdir.append(self._events, b"".join(map(_scalars, rows)))
            self._written = time.monotonic()


def _lines(rows: Iterable[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _scalars(row: Row) -> bytes:
    return tensorboard.scalars(
        int(row["step"]), {name: row[name] for name in row if name != "step"}
    )
