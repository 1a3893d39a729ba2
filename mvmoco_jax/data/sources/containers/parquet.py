"""Parquet files with a column of images, as Hugging Face's data sets have them."""

import json
import threading
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.decoding import Unreadable
from mvmoco_jax.data.decoding.memory import Reserve
from mvmoco_jax.data.labels.files import LABEL_WORDS
from mvmoco_jax.data.names import words
from mvmoco_jax.data.sources.containers.container import Container
from mvmoco_jax.errors import UserError

MAX_KEPT_BYTES = 256 * 2**20  # of the rows that were read last
_BLOCK_BYTES, _MOST_ROWS = 2**22, 256  # that are read at once


class ParquetReader:
    """For all files of a set. A group of rows can only be read from its start."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._lock, self._bytes, self._kept_bytes = options, threading.Lock(), 0, 0
        self._kept: OrderedDict[tuple[Path, int, int], Any] = OrderedDict()
        self._next: tuple[Path, int, int] | None = None
        self._blocks: Iterator[Any] = iter(())
        self.without_images = ""  # says so of a file, if there is one

    def __reduce__(self) -> Any:
        """In another process, it starts with nothing kept."""
        return ParquetReader, (self._options,)

    @property
    def is_slow(self) -> bool:
        return self._bytes > MAX_KEPT_BYTES

    def open(self, path: Path) -> Container:
        with path.open("rb") as stream:
            file = _parquet_file(stream)
            column, schema = self._image_column(file.schema_arrow, path), file.schema_arrow
            if column is None:
                return Container([], lambda *_: b"")
            metadata, members = file.metadata, [""] * file.metadata.num_rows
            if any(field.name == "path" for field in _fields(schema.field(column).type)):
                paths = file.read([f"{column}.path"]).flatten().column(0).to_pylist()
                members = [(name or "").replace("\\", "/").rpartition("/")[2] for name in paths]
            labels = self._labels(file, path)
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        starts = np.cumsum([0, *(group.num_rows for group in groups)])
        size = sum(group.total_byte_size for group in groups)
        self._bytes += size
        rows = int(np.clip(_BLOCK_BYTES * len(members) // max(size, 1), 1, _MOST_ROWS))
        read = partial(self._read, path, metadata, column, starts, rows)
        return Container(members, read, labels, are_rows=True)

    def _read(
        self, path: Path, metadata: Any, column: str, starts: Any, rows: int, row: int, _: Reserve
    ) -> bytes:
        group = int(np.searchsorted(starts, row, side="right")) - 1
        block, place = divmod(row - int(starts[group]), rows)
        with self._lock:
            if (wanted := (path, group, block)) not in self._kept:
                at, self._next = self._next, None  # until the read has succeeded
                if not at or at[:2] != wanted[:2] or at > wanted:
                    self._blocks, at = (
                        _blocks(path, metadata, group, column, rows),
                        (path, group, 0),
                    )
                for number in range(at[2], block + 1):
                    self._keep((path, group, number), next(self._blocks))
                self._next = path, group, block + 1
            self._kept.move_to_end(wanted)
            content = self._kept[wanted][place].as_py()
        if not content:
            raise Unreadable("its row holds no image, or only the path of one")
        return bytes(content)

    def _keep(self, key: tuple[Path, int, int], block: Any) -> None:
        self._kept_bytes += 0 if key in self._kept else block.nbytes
        self._kept[key] = block
        self._kept.move_to_end(key)
        while self._kept_bytes > MAX_KEPT_BYTES and len(self._kept) > 1:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes

    def _image_column(self, schema: Any, path: Path) -> str | None:
        found: list[str] = [field.name for field in schema if _holds_bytes(field.type)]
        usual = [name for name in found if name.lower() in ("image", "img", "jpg")]
        wanted = "" if self._labels_are_elsewhere else self._options.image_column
        found = [name for name in found if name == wanted] if wanted else usual or found
        if len(found) > 1:
            choices = " or ".join(f"data.image_column={name}" for name in found)
            raise UserError(f"Several columns of {path} hold images. Set {choices}.")
        if not found:
            columns = ", ".join(schema.names)
            self.without_images = f"{path} has no column {wanted or 'of images'}; it has {columns}."
        return next(iter(found), None)

    @property
    def _labels_are_elsewhere(self) -> bool:
        return self._options.labels not in ("auto", "none")

    def _labels(self, file: Any, path: Path) -> list[str] | None:
        if self._options.labels != "auto":
            return None
        schema, wanted = file.schema_arrow, self._options.label_column
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features", {})
        classes = {n: f["names"] for n, f in features.items() if type(f) is dict and "names" in f}
        simple = [f.name for f in schema if not f.type.num_fields and not _holds_bytes(f.type)]
        found = [name for name in simple if name in classes or LABEL_WORDS & set(words(name))]
        usual = [name for name in found if name in ("label", "labels", "fine_label")]
        found = [name for name in simple if name == wanted] if wanted else usual[:1] or found
        if len(found) > 1 or (wanted and not found):
            choices = " or ".join(f"data.label_column={name}" for name in found or simple)
            raise UserError(
                f"Say which column of {path} holds the labels: {choices or 'none can'}."
            )
        if not found:
            return None
        values, names = file.read(found).column(0).to_pylist(), classes.get(found[0], [])
        texts = {value: _text(value, names) for value in set(values)}
        return None if None in texts.values() else [texts.get(value) or "" for value in values]


def _text(label: Any, names: list[str]) -> str | None:
    """None for a measurement."""
    if label is None or label != label or label == -1:
        return ""
    if isinstance(label, float):
        return str(int(label)) if label.is_integer() else None
    return names[label] if isinstance(label, int) and 0 <= label < len(names) else str(label)


def _parquet_file(stream: Any, metadata: Any = None) -> Any:
    import pyarrow.parquet  # slow to import

    # With a buffer, a large group is read page by page.
    return pyarrow.parquet.ParquetFile(
        stream, metadata=metadata, buffer_size=2**20, pre_buffer=False
    )


def _blocks(path: Path, metadata: Any, group: int, column: str, rows: int) -> Iterator[Any]:
    with path.open("rb") as stream:
        file = _parquet_file(stream, metadata)
        for batch in file.iter_batches(rows, [group], [column], use_threads=False):
            images = batch.column(0)
            yield images.field("bytes") if images.type.num_fields else images


def _fields(kind: Any) -> list[Any]:
    return [kind.field(i) for i in range(kind.num_fields)]


def _holds_bytes(kind: Any) -> bool:
    inner = [field.type for field in _fields(kind) if field.name == "bytes"]
    return any(str(each) in ("binary", "large_binary", "binary_view") for each in (kind, *inner))
