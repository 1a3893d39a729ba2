"""`data.labels=FILE`: which column holds the labels, and which image gets each."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from mvmoco_jax.data import names
from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.labels.matching import Matcher, whole_number
from mvmoco_jax.data.labels.table import Table, read_table
from mvmoco_jax.errors import UserError
from mvmoco_jax.terminal import first_few

LABEL_WORDS = {"label", "labels", "class", "classes", "category", "target"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?", "-", "-1"}
_MINUS_ONE = re.compile(r"-1([.,]0+)?([eE]\+00)?")
_MOST_TRIED = 20  # of the text files in a folder


class Labels(NamedTuple):
    of: list[str]  # each image's, or ""
    splits: list[str]  # where the file has a column of them; otherwise those that were given
    notes: list[str]


def read_labels(
    options: ReadOptions, above: Sequence[str], paths: Sequence[str], splits: Sequence[str]
) -> Labels:
    """For the images at these `paths`, which begin in the folders `above`."""
    file = Path(options.labels)
    table = read_table(file, Matcher(above, paths), options.image_column)
    columns = [_cleaned(cells) for cells in zip(*table.rows, strict=True)]
    split_column = next((i for i, cells in enumerate(columns) if _names_splits(cells)), None)
    values, source = _values(table, columns, split_column, options, file)
    labels, own_splits, usual_split = [""] * len(paths), list(splits), names.split_in(file.name)
    for row, (found, value) in enumerate(zip(table.images, values, strict=True)):
        split = "" if split_column is None else names.split_in(columns[split_column][row])
        if len(found) > 1:
            found = [i for i in found if splits[i] == (split or usual_split)] or found
        if len(found) > 1:
            raise UserError(
                f"In {file}, {table.rows[row][table.image_columns[0]]} could be {paths[found[0]]} "
                f"or {paths[found[1]]}. Give each row the image's path."
            )
        (image,) = found
        if value and labels[image] not in ("", value):
            raise UserError(
                f"{file} gives {paths[image]} two labels, {labels[image]} and {value}. Keep one "
                "row for each image."
            )
        labels[image], own_splits[image] = value or labels[image], split or own_splits[image]
    notes = [f"The labels are {source} of {file.name}."]
    if table.unmatched:
        count, examples = len(table.unmatched), first_few(table.unmatched[:3])
        notes.append(f"{count:,} of its rows name no image here, such as {examples}.")
    if twins := _spelled_twice(labels):
        notes.append(f"{' and '.join(twins)} are taken for different classes.")
    return Labels(labels, own_splits, notes)


def likely_label_files(root: Path, others: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Those among a folder's other files whose first lines name its images."""
    tables = [name for name in others if name.lower().endswith((".csv", ".tsv", ".txt", ".lst"))]
    tried = sorted(tables, key=lambda name: (name.count("/"), name.endswith(".txt")))[:_MOST_TRIED]
    matcher, found = Matcher((), paths if tried else ()), []
    for name in tried:
        with suppress(OSError), (root / name).open(errors="replace") as file:
            text = file.read(2**16).replace("\0", "") if (root / name).is_file() else ""
            rows = [re.split(r"[\s,;|\"\\/]+", line) for line in islice(text.splitlines(), 50)]
            named = {i for row in rows if len(row) > 1 for cell in row for i in matcher.find(cell)}
            found += [name] * (len(named) >= max(0.8 * len(rows), 5))
    return found


def _spelled_twice(labels: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings[label.casefold().rstrip(".")].append(label)
    return next((each for each in spellings.values() if len(each) > 1), [])


def _cleaned(cells: Sequence[str]) -> list[str]:
    forms = {cell: whole_number(normalize("NFKC", cell).strip("\0")) for cell in set(cells)}
    forms = {cell: "-1" if _MINUS_ONE.fullmatch(form) else form for cell, form in forms.items()}
    are_signs = set(forms.values()) - {""} in ({"-1", "1"}, {"-1", "+1"})
    missing = {""} if are_signs else _MISSING
    forms = {cell: "" if form.casefold() in missing else form for cell, form in forms.items()}
    return [forms[cell] for cell in cells]


def _names_splits(cells: list[str]) -> bool:
    splits = [names.split_of(cell) for cell in set(cells) - {""}]
    return all(split and not split[1] for split in splits) and (names.TRAIN, "") in splits


def _values(
    table: Table, columns: list[list[str]], splits: int | None, options: ReadOptions, file: Path
) -> tuple[list[str], str]:
    """Each row's label, and where they come from."""
    if options.label_column:
        column = table.find(options.label_column, "data.label_column", file)
        return columns[column], f"the column {table.title(column)}"
    others = [i for i in range(len(columns)) if i not in (*table.image_columns, splits)]
    usable = [i for i in others if 1 < len(set(columns[i]) - {""}) < max(len(table.rows), 3)]
    if len(usable) > 1 and (hot := _from_one_hot([columns[i] for i in usable])):
        titles = [table.title(i) for i in usable]
        return ["" if i is None else titles[i] for i in hot], f"the columns {first_few(titles)}"
    headed = [i for i in others if LABEL_WORDS & set(names.words(table.header[i]))]
    usable = [i for i in usable if i in headed] if headed else usable
    if not usable:
        raise UserError(
            f"{file} names the images, but no other column puts them into two or more classes. "
            "If one does, name it with data.label_column."
        )
    # A class's number and its name are one reading.
    first, *rest = sorted(usable, key=lambda i: all(x.isdecimal() or not x for x in columns[i]))
    if any(not _same_classes(columns[first], columns[i]) for i in rest):
        choices = [f"data.label_column={table.title(i)}" for i in usable]
        raise UserError(f"Several columns of {file} could be the labels. Set {_either(choices)}.")
    return columns[first], f"the column {table.title(first)}"


def _from_one_hot(columns: list[list[str]]) -> list[int | None]:
    """Empty unless nearly every row has a single 1."""
    if any(set(cells) - {"0", "1", ""} for cells in columns):
        return []
    rows = list(zip(*columns, strict=True))
    ones = [row.count("1") for row in rows if any(row)]
    if max(ones) > 1 or sum(ones) < 0.9 * len(ones):
        return []
    return [row.index("1") if "1" in row else None for row in rows]


def _same_classes(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _either(choices: list[str]) -> str:
    return " or ".join(choices[:4]) + ", or another" * (len(choices) > 4)
