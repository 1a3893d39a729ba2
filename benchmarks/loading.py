"""The streaming loader against torchvision's: `python -m benchmarks.loading FOLDER_OF_JPEGS`."""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contest import Contestant, Entry, contest
from benchmarks.races import peer
from benchmarks.tables import show
from mvmoco_jax import load_config
from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.build import build_views
from mvmoco_jax.config.fields import flatten
from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.listing import list_images
from mvmoco_jax.data.loaders.streaming import StreamingLoader
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.data.threads import usable_cores
from mvmoco_jax.distributed.mesh import Devices

BATCH, STEPS = 50, 20


def streaming(folder: Path) -> Contestant:
    """Two views an image, as `imagenet:moco_v2` has them, as far as the device."""
    config, cores = resolve(flatten(load_config("imagenet:moco_v2")), 10**6), usable_cores()
    reading = ReadOptions(config.data.stored_size, "none", workers=cores)
    pictures, views = load_dataset(str(folder), "", reading).train.images, build_views(config)

    def turn() -> int:
        steps, share = range(STEPS), (Devices().split, range(BATCH))
        loader = StreamingLoader(pictures, BATCH, 0, cores, *share, views, steps)
        for step in steps:
            np.asarray(loader.feed(step).ids)
        loader.close()
        return STEPS

    turn()
    return Contestant(turn)


def _linked(files: list[Path], folder: Path, times: int) -> Path:
    folder.mkdir()
    for i, file in enumerate(files * times):
        (folder / f"{i}.jpg").symlink_to(file)
    return folder


def _time_listing(folder: Path) -> None:
    for i in range(1000):
        (part := folder / str(i)).mkdir(parents=True)
        (first := part / "0.jpg").touch()
        for j in range(1, 1000):
            os.link(first, part / f"{j}.jpg")
    start = time.perf_counter()
    found = len(list_images(folder).names)
    print(f"\nListed {found:,} files in {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.loading")
    parser.add_argument("folder", type=Path, help="a thousand full-size JPEGs or more")
    folder = parser.parse_args().folder.absolute()
    files = [folder / name for name in list_images(folder).names][: BATCH * STEPS]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        once, tenfold = (_linked(files, Path(scratch, str(n)), n) for n in (1, 10))
        theirs = partial(peer, "loader", "prepare", files, BATCH)
        entries = [
            Entry("mvmoco", partial(streaming, once)),
            Entry("mvmoco, ten times the images", partial(streaming, tenfold)),
            Entry("DataLoader, crops only", partial(theirs, False)),
            Entry("DataLoader, whole recipe", partial(theirs, True)),
        ]
        results = contest(entries, rounds=5)
        rates = [f"{2 * BATCH / result.median / usable_cores():.0f}" for result in results]
        show(f"Batches of {BATCH} images, two views of 224", results, views_a_second_a_core=rates)
        _time_listing(Path(scratch, "million"))


if __name__ == "__main__":
    main()
