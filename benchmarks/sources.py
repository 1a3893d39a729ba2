"""Each kind of source against a folder of the same images: `python -m benchmarks.sources 20000`."""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from PIL import Image

from mvmoco_jax.augment.recipes import Recipe, View
from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.loaders.streaming import StreamingLoader
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.data.sources.files import open_files
from mvmoco_jax.data.threads import usable_cores
from mvmoco_jax.distributed.mesh import Devices

SIDE, CLASSES, SHARD, BATCH, STEPS = 64, 10, 5000, 100, 40


def pictures(count: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for _ in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8))
        yield np.asarray(coarse.resize((SIDE, SIDE)))


def jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_folder(root: Path, files: list[bytes], ending: str = "jpg") -> None:
    for label in range(CLASSES):
        (root / str(label)).mkdir()
    for i, content in enumerate(files):
        (root / f"{i % CLASSES}/{i}.{ending}").write_bytes(content)


def write_labelled(root: Path, files: list[bytes]) -> None:
    write_folder(root, files)
    (root / "labels.csv").write_text("".join(f"{i},{i % 7}\n" for i in range(len(files))))


def write_zip(root: Path, files: list[bytes]) -> None:
    with zipfile.ZipFile(root / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for i, content in enumerate(files):
            archive.writestr(f"{i % CLASSES}/{i}.jpg", content)


def write_shards(root: Path, files: list[bytes]) -> None:
    for first in range(0, len(files), SHARD):
        with tarfile.open(root / f"train-{first // SHARD:04}.tar", "w") as shard:
            for i, image in enumerate(files[first : first + SHARD], start=first):
                for name, content in ((f"{i}.jpg", image), (f"{i}.cls", b"%d" % (i % CLASSES))):
                    (member := tarfile.TarInfo(name)).size = len(content)
                    shard.addfile(member, io.BytesIO(content))


def write_parquet(root: Path, files: list[bytes]) -> None:
    images = [{"bytes": content, "path": f"{i}.jpg"} for i, content in enumerate(files)]
    table = pa.table({"image": images, "label": np.arange(len(files)) % CLASSES})
    pq.write_table(table, root / "train.parquet", row_group_size=100)


def write_tiffs(root: Path, files: list[bytes]) -> None:
    def deep(content: bytes) -> bytes:
        tifffile.imwrite(
            file := io.BytesIO(), np.asarray(Image.open(io.BytesIO(content)), "u2") * 9
        )
        return file.getvalue()

    write_folder(root, list(map(deep, files)), "tif")


WRITERS: dict[str, Callable[[Path, list[bytes]], None]] = {
    "folder": write_folder,
    "label-file": write_labelled,
    "zip": write_zip,
    "webdataset": write_shards,
    "parquet": write_parquet,
    "16-bit-tiff": write_tiffs,
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(root: Path, encoder: str) -> str:
    """A table's row. It runs in a process of its own, whose peak memory it reports."""
    labels, cores = root / "labels.csv", usable_cores()
    options = ReadOptions(labels=str(labels) if labels.exists() else "auto", workers=cores)
    listing = seconds(lambda: open_files(root, options))
    first, again = (seconds(lambda: load_dataset(str(root), "", options)) for _ in range(2))
    images, views = (
        load_dataset(str(root), "", options).train.images,
        2 * [View(Recipe(), (32, 32))],
    )
    share = Devices().split, range(BATCH)
    loader = StreamingLoader(images, BATCH, 0, cores, *share, views, range(STEPS + 1))
    loader.feed(0)
    with redirect_stdout(None):  # the loader would say that it is the limit
        rate = BATCH * STEPS / seconds(lambda: [loader.feed(step + 1) for step in range(STEPS)])
    loader.close()
    peak = next(x for x in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in x)
    embed = [sys.executable, "-m", "mvmoco_jax", "embed", encoder, str(root), f"--out={root}.npz"]
    embedding = seconds(lambda: subprocess.run(embed, check=True, capture_output=True))
    times = f"{listing:.1f} | {first:.1f} | {again:.1f} | {rate:,.0f} | {embedding:.1f}"
    return f"{times} | {int(peak.split()[1]) / 1e6:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sources")
    parser.add_argument("images", type=int)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=WRITERS)
    # So small that reading decides the time.
    parser.add_argument("--encoder", default="tests/workdirs/format2")
    args = parser.parse_args()
    files = list(map(jpeg, pictures(args.images)))
    print("| source | listing | first read | next start | streamed a second | `embed` | peak GB |")
    print("|---" * 7 + "|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"], root = scratch, Path(scratch, "set")
            root.mkdir()
            WRITERS[name](root, files)
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(f"| {name} | {process.submit(measure, root, args.encoder).result()} |")


if __name__ == "__main__":
    main()
