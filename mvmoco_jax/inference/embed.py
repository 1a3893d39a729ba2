"""`mvmoco embed`: a row of features for each readable image."""

from itertools import chain
from pathlib import Path

import numpy as np

from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions, require_images
from mvmoco_jax.inference.encoder import Features
from mvmoco_jax.tables import write_csv
from mvmoco_jax.terminal import say


@sharing_accelerators()
def embed(name: PathLike, images: PathLike, out: PathLike, options: EncoderOptions) -> None:
    require_images(images)
    embedder = Embedder(name, options)
    path = embedder.output_path(out, images)
    names, features, _ = embedder.embed(images)
    writers = {".csv": _write_csv, ".parquet": _write_parquet}
    writers.get(Path(out).suffix.lower(), _write_arrays)(path, names, features)
    say(f"Wrote {len(names):,} embeddings of {features.shape[1]} features to {out}")


def _write_arrays(path: Path, names: list[str], features: Features) -> None:
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, paths=np.array(names), embeddings=features)


def _write_csv(path: Path, names: list[str], features: Features) -> None:
    header = ["path", *(f"e{i}" for i in range(features.shape[1]))]
    write_csv(path, chain([header], ([x, *row] for x, row in zip(names, features, strict=True))))


def _write_parquet(path: Path, names: list[str], features: Features) -> None:
    import pyarrow  # slow to import
    from pyarrow import parquet

    paths = [name.encode(errors="backslashreplace").decode() for name in names]
    rows = pyarrow.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
    with atomic_write(path) as draft, draft.open("wb") as file:
        parquet.write_table(pyarrow.table({"path": paths, "embedding": rows}), file)
