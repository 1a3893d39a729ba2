"""CSV files, in which a user's text stays text."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from mvmoco_jax.files import atomic_write

Rows = Iterable[Iterable[Any]]


def write_rows(file: TextIO, rows: Rows) -> None:
    def entry(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    csv.writer(file).writerows(map(entry, row) for row in rows)


def write_csv(path: Path, rows: Rows) -> None:
    with (
        atomic_write(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        write_rows(file, rows)
