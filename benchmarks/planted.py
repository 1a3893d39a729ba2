"""Plants faults in a copy of a labelled set, and counts how many of them `audit` finds.

python -m benchmarks.planted CLASS_FOLDERS OTHER_PICTURES OUTPUT_FOLDER
"""

import argparse
import csv
import json
import shutil
from importlib import import_module
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from mvmoco_jax.inference.embedder import EncoderOptions
from mvmoco_jax.tasks.audit import audit

WAYS = ("resized", "recompressed", "cropped")
_COPIES, _WRONG, _OUTLIERS = 40, 0.05, 5  # of each way; a share; in all


def _copy(source: Path, way: str, target: Path, random: np.random.Generator) -> None:
    image = Image.open(source).convert("RGB")
    size = np.array(image.size)
    if way == "resized":
        width, height = map(round, size * random.uniform(0.5, 0.9))
        image = image.resize((width, height))
    elif way == "cropped":
        cuts = np.rint(size * random.uniform(0, 0.1, (2, 2))).astype(int)
        image = image.crop(tuple(np.append(cuts[0], size - cuts[1]).tolist()))
    image.save(target, quality=int(random.integers(40, 76)) if way == "recompressed" else 95)


def plant(source: Path, others: Path, out: Path, most: int) -> dict[str, list[list[str]]]:
    """The files of each fault, by its kind. Half of the copies lie in another split."""
    random = np.random.default_rng(0)
    files, foreign = sorted(source.glob("*/*.jpg")), sorted(others.rglob("*.jpg"))
    files = [files[i] for i in random.permutation(len(files))[:most]]
    classes = sorted({file.parent.name for file in files})
    truth: dict[str, list[list[str]]] = {kind: [] for kind in (*WAYS, "leak", "label", "outlier")}

    def place(split: str, label: str, name: str) -> Path:
        (out / split / label).mkdir(parents=True, exist_ok=True)
        return out / split / label / f"{name}.jpg"

    for i, file in enumerate(files):
        label, is_wrong = file.parent.name, i >= (1 - _WRONG) * len(files)
        label = random.choice([x for x in classes if x != label]) if is_wrong else label
        own = str(shutil.copy(file, place("train", label, str(i))))
        truth["label"] += [[own]] * is_wrong
        if i < _COPIES * len(WAYS):
            way, copy = WAYS[i % 3], place("test" if i % 2 else "train", label, f"{i}-copy")
            _copy(file, way, copy, random)
            truth[way].append([own, str(copy)])
            truth["leak"] += [[own, str(copy)]] * (i % 2)
    for i in random.permutation(len(foreign))[:_OUTLIERS]:
        target = place("train", random.choice(classes), f"foreign-{i}")
        truth["outlier"].append([str(shutil.copy(foreign[i], target))])
    return truth


def _cleanvision(folder: Path) -> set[frozenset[str]]:
    lab, kinds = (
        import_module("cleanvision").Imagelab(str(folder), verbose=False),
        ("exact", "near"),
    )
    lab.find_issues({f"{kind}_duplicates": {} for kind in kinds}, n_jobs=1, verbose=False)
    groups = (group for kind in kinds for group in lab.info[f"{kind}_duplicates"]["sets"])
    return {frozenset(pair) for group in groups for pair in combinations(group, 2)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.planted")
    for name in ("source", "others", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--images", type=int, default=1500)
    args = parser.parse_args()
    folder, record, table = args.out / "set", args.out / "planted.json", args.out / "findings.csv"
    if not record.exists():
        record.write_text(json.dumps(plant(args.source, args.others, folder, args.images)))
    truth = {k: set(map(frozenset, v)) for k, v in json.loads(record.read_text()).items()}
    audit(args.encoder, folder, table, EncoderOptions())
    found: dict[str, set[frozenset[str]]] = {k: set() for k in ("duplicate", *truth)}
    for kind, path, other, _ in list(csv.reader(table.read_text().splitlines()))[1:]:
        found[kind].add(frozenset([path, other] if kind in ("duplicate", "leak") else [path]))

    def show(name: str, flagged: set[frozenset[str]], *kinds: str) -> None:
        hits = ", ".join(f"{len(flagged & truth[k])} of {len(truth[k])} {k}" for k in kinds)
        print(f"{name}: {hits}; {len(flagged.difference(*map(truth.__getitem__, kinds)))} others")

    show("copies", found["duplicate"] | found["leak"], *WAYS)
    if find_spec("cleanvision"):
        show("copies, by cleanvision", _cleanvision(folder), *WAYS)
    for kind in ("leak", "label", "outlier"):
        show(kind, found[kind], kind)


if __name__ == "__main__":
    main()
