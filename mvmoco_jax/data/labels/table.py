"""A label file as a table whose rows name images."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mvmoco_jax.data.labels.matching import Matcher
from mvmoco_jax.data.listing import ENDINGS, composed
from mvmoco_jax.errors import UserError

MAX_BYTES, MAX_COLUMNS = 2**30, 2000
_SAMPLE = 1000  # rows that decide how the file is read
_KINDS = {
    b"PK\x03\x04": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a parquet file",
    b"\x93NUM": "a NumPy array",
    b"{": "JSON",
    b"[{": "JSON",
    b"[\n": "JSON",
}
_AFTER_A_NAME = re.compile(rf"(?i)(.+?(?:{'|'.join(map(re.escape, ENDINGS))})|\S+)\s+(.*)")

Rows = list[list[str]]


class Table(NamedTuple):
    header: list[str]  # empty cells if there is none
    rows: Rows  # all as wide as the header
    images: list[list[int]]  # those that each row may mean; at least one
    image_columns: list[int]  # the first is the one that was matched
    unmatched: list[str]  # what the other rows name

    def title(self, column: int) -> str:
        """As a setting would name it."""
        return self.header[column] or str(column + 1)

    def find(self, wanted: str, setting: str, file: Path) -> int:
        """A column by its heading, or by its number from 1."""
        headings = [heading.casefold() for heading in self.header]
        if wanted.casefold() in headings:
            return headings.index(wanted.casefold())
        if wanted.isdecimal() and 1 <= int(wanted) <= len(headings):
            return int(wanted) - 1
        titles = ", ".join(map(self.title, range(len(headings))))
        raise UserError(f"{setting} is {wanted}, and the columns of {file} are {titles}.")


class _Match(NamedTuple):
    images: int  # how many the column names
    column: int
    moved: bool


def read_table(file: Path, matcher: Matcher, image_column: str) -> Table:
    """Of the ways to divide its lines, the one that names the most images."""
    readings = list(_readings(read_text(file)))
    for most in (_SAMPLE, None):  # a sample can miss the few images that are here
        tried = [(rows, _matches(_spread(rows, most), matcher)) for rows in readings]
        rows, matches = max(tried, key=lambda each: each[1][0].images if each[1] else 0)
        if matches:
            break
    else:
        example = next(("".join(f" {cell}" for cell in row) for row in readings[-1][1:2]), "")
        raise UserError(
            f"No column of {file} names these images. Its rows need a path, a file's name or an "
            f"id beside the label.{f' One row is{example[:100]}' * bool(example)}"
        )
    table = _table(rows, matches[0], matcher)
    if image_column:
        column = table.find(image_column, "data.image_column", file)
        if not (matches := [match for match in matches if match.column == column]):
            raise UserError(f"The column {image_column} of {file} names none of these images.")
        return _table(rows, matches[0], matcher)
    rivals = [match for match in matches if match.images >= 0.9 * matches[0].images > 2]
    # Numbers may be ids, but as well a count of the rows.
    real = [match for match in rivals if not _may_be_a_count(table, match.column)] or rivals
    tables = [table if m == matches[0] else _table(rows, m, matcher) for m in real] or [table]
    if other := next((each for each in tables if _disagree(tables[0], each)), None):
        first, second = (table.title(each.image_columns[0]) for each in (tables[0], other))
        raise UserError(
            f"In {file}, the column {first} could name the images, and so could {second}. Choose "
            f"with data.image_column={first} or data.image_column={second}."
        )
    return tables[0]._replace(image_columns=[each.image_columns[0] for each in tables])


def read_text(file: Path) -> str:
    from charset_normalizer import from_bytes  # slow to import

    if not file.is_file():
        raise UserError(
            f"The label file {file} does not exist. data.labels takes auto, folders, leaves, none, "
            "or the path of a file."
        )
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is larger than the limit of 1 GiB for labels.")
    content = file.read_bytes()
    kind = next((kind for start, kind in _KINDS.items() if content.startswith(start)), "")
    text = None if kind else from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise UserError(f"{file} is {kind or 'no text'}. Save the labels as CSV in UTF-8.")
    return str(text)


def _readings(text: str) -> Iterator[Rows]:
    for delimiter in filter(text.__contains__, "\t,;|"):
        with suppress(csv.Error):
            lines = io.StringIO(text, newline=None)
            yield _tidy(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    plain = [line.strip() for line in text.splitlines()]
    if len(set(map(len, (words := _tidy(map(str.split, plain)))[1:]))) == 1:
        yield words
    # Names or labels may have spaces of their own.
    yield _tidy(m.groups() if (m := _AFTER_A_NAME.fullmatch(line)) else [line] for line in plain)
    yield _tidy(line.rsplit(None, 1) for line in plain)


def _tidy(rows: Iterator[list[str] | tuple[str, ...]]) -> Rows:
    return [row for cells in rows if any(row := [composed(c.strip()) for c in cells[:MAX_COLUMNS]])]


def _spread(rows: Rows, most: int | None) -> Rows:
    return rows[:: len(rows) // most + 1] if most else rows


def _matches(rows: Rows, matcher: Matcher) -> list[_Match]:
    """The columns that name any image, best first."""
    found = []
    for column in range(max(map(len, rows), default=0)):
        cells = {row[column] for row in rows if len(row) > column} - {""}
        count = sum(bool(matcher.find(cell)) for cell in cells)
        paths = [cell for cell in cells if "/" in cell or "\\" in cell]
        moved = 0 if count else sum(bool(matcher.find(cell, moved=True)) for cell in paths)
        found += [_Match(count or moved, column, moved=not count)] * bool(count or moved)
    return sorted(found, key=lambda match: -match.images)


def _table(rows: Rows, match: _Match, matcher: Matcher) -> Table:
    column, width = match.column, max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    images = [matcher.find(row[column], match.moved) if row[column] else [] for row in rows]
    first = next(i for i, found in enumerate(images) if found)
    matched = [row for row, found in zip(rows, images, strict=True) if found]
    values = [set(cells) - {""} for cells in zip(*_spread(matched, 10 * _SAMPLE), strict=True)]
    # Above the first row that names an image may lie titles, the header, and rows of lost images.
    headers = [i for i in range(first) if not any(map(set.__contains__, values, rows[i]))]
    start = max(headers, key=lambda i: (sum(map(bool, rows[i])), -i), default=-1)
    header = rows[start] if headers else [""] * width
    unmatched = [rows[i][column] for i in range(start + 1, len(rows)) if not images[i]]
    return Table(header, matched, list(filter(None, images)), [column], unmatched)


def _may_be_a_count(table: Table, column: int) -> bool:
    is_numeric = all(row[column].isdecimal() for row in table.rows)
    has_names = any(row[column].lower().endswith(ENDINGS) for row in table.rows[:1])
    unnamed = any(table.header) and table.header[column] in ("", "Unnamed: 0", "index", "#")
    others = any(cell.lower().endswith(ENDINGS) for cell in table.rows[0]) and not has_names
    return is_numeric and (unnamed or others)


def _disagree(first: Table, second: Table) -> bool:
    return first.images != second.images
