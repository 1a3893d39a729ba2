"""Writes the part of CIFAR that the manual's scores come from: `python -m benchmarks.subset`.

`subsets.npz` names its images, in order, by the CRC-32 of their label and pixels.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np

from mvmoco_jax import UserError
from mvmoco_jax.data.dataset import Split
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.data.sources.cifar import LAYOUTS


def records(split: Split) -> dict[int, bytes]:
    """Each image as the binary layout holds it, by its checksum."""
    assert split.labels is not None
    planes = (split.images[i].transpose(2, 0, 1) for i in range(len(split.images)))
    rows = (bytes([y]) + x.tobytes() for x, y in zip(planes, split.labels.tolist(), strict=True))
    return {zlib.crc32(row): row for row in rows}


def write_subset(name: str, source: str, parent: Path) -> Path:
    layout, whole = LAYOUTS[name], load_dataset(source, name)
    wanted, folder = np.load(Path(__file__).with_name("subsets.npz")), parent / layout.folder
    no_coarse_label, contents = bytes(layout.label_bytes - 1), {}
    for part, split, files in (
        ("train", whole.train, layout.train),
        ("test", whole.test, [layout.test]),
    ):
        found, checksums = records(split) if split else {}, wanted[f"{name}_{part}"]
        if not found.keys() >= set(checksums.tolist()):
            raise UserError(f"{source} is not all of {layout.title}.")
        for file, own in zip(files, np.split(checksums, len(files)), strict=True):
            contents[file] = b"".join(no_coarse_label + found[each] for each in own.tolist())
    folder.mkdir(parents=True)  # and never over the whole set, which has the same names
    for file, content in contents.items():
        (folder / file).write_bytes(content)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.subset")
    parser.add_argument("name", choices=LAYOUTS)
    parser.add_argument("folder", type=Path, help="where to write it")
    parser.add_argument("--source", default="", help="the whole set (default: download it)")
    args = parser.parse_args()
    try:
        print(f"Wrote {write_subset(args.name, args.source, args.folder)}")
    except (UserError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
