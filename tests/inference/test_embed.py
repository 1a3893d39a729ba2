import shutil

import numpy as np
import tifffile
from PIL import Image

from mvmoco_jax import load_encoder
from mvmoco_jax.cli.commands import main


def embedded(workdir, images, out):
    assert main(["embed", str(workdir), str(images), "--out", str(out)]) == 0
    with np.load(out) as arrays:
        return arrays["paths"].tolist(), arrays["embeddings"]


def test_each_readable_image_gets_the_encoders_vector(streamed, tmp_path, capsys):
    workdir, pictures, _ = streamed
    paths, vectors = embedded(workdir, pictures, tmp_path / "vectors")
    assert sorted(paths) == sorted(map(str, pictures.glob("*/*.png")))
    assert "<script>.jpg: it is no JPEG" in capsys.readouterr().out
    expected = load_encoder(workdir)([np.asarray(Image.open(path)) for path in paths])
    np.testing.assert_allclose(vectors, expected, atol=1e-6)


def test_deep_files_and_arrays_match_their_clean_copies(streamed, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 20, 20, 3), np.uint8)
    images[0] //= 8  # dark, and must stay so
    (tmp_path / "deep").mkdir()
    for i, image in enumerate(np.round(images * (4095 / 255)).astype(np.uint16)):
        tifffile.imwrite(tmp_path / f"deep/{i:02}.tif", image, photometric="rgb")
    np.savez(tmp_path / "arrays.npz", images=images, labels=np.arange(40) % 2)
    expected = load_encoder(streamed[0])(images)
    for source in ("deep", "arrays.npz"):
        _, vectors = embedded(streamed[0], tmp_path / source, tmp_path / "out.npz")
        np.testing.assert_allclose(vectors, expected, atol=1e-6)


def test_a_refusal_writes_nothing(streamed, tmp_path, refusal):
    broken = shutil.copy(next(streamed[1].glob("*/*.jpg")), tmp_path)
    out = ["--out", tmp_path / "out.npz"]
    assert "does not exist" in refusal("embed", streamed[0], tmp_path / "no", *out)
    assert "can be read" in refusal("embed", streamed[0], tmp_path, *out)
    assert "overwrite" in refusal("embed", streamed[0], broken, "--out", broken)
    assert len(list(tmp_path.iterdir())) == 1
