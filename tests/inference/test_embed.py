import csv
import shutil

import numpy as np
import tifffile
from PIL import Image
from pyarrow import parquet

from mvmoco_jax import load_encoder
from mvmoco_jax.cli.commands import main
from tests.support.files import write_tiffs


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


def test_an_embedding_does_not_depend_on_the_files_beside_it(streamed, tmp_path):
    dim, bright = np.random.default_rng(0).integers(0, [[[[900]]], [[[60_000]]]], (2, 1, 20, 20))
    alone = write_tiffs(tmp_path / "alone", np.uint16(dim))
    both = write_tiffs(tmp_path / "both", np.uint16([*dim, *bright]))
    (_, one), (_, two) = (embedded(streamed[0], x, tmp_path / "out.npz") for x in (alone, both))
    np.testing.assert_allclose(one[0], two[0], atol=1e-6)


def test_every_split_is_embedded_under_its_own_name(streamed, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    splits = {"x_train": images[:3], "x_val": images[3:5], "x_test": images[5:]}
    np.savez(tmp_path / "a.npz", **splits, y_train=np.ones((7, 14)))
    paths, vectors = embedded(streamed[0], tmp_path / "a.npz", tmp_path / "out.npz")
    assert paths == ["train/0", "train/1", "train/2", "val/0", "val/1", "test/0"]
    np.testing.assert_allclose(vectors, load_encoder(streamed[0])(images), atol=1e-6)


def test_an_encoder_of_three_bands_asks_which(streamed, tmp_path, refusal):
    tiles = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 5), np.uint8)
    folder, out = write_tiffs(tmp_path / "tiles", np.uint16(tiles) * 4), tmp_path / "out.npz"
    command = ["embed", str(streamed[0]), str(folder), f"--out={out}"]
    assert "--bands" in refusal(*command)
    assert main([*command, "--bands=4,3,2", "--range=0,1020"]) == 0
    expected = load_encoder(streamed[0])(tiles[..., [3, 2, 1]])
    np.testing.assert_allclose(np.load(out)["embeddings"], expected, atol=1e-6)


def test_a_refusal_writes_nothing(streamed, tmp_path, refusal):
    broken = shutil.copy(next(streamed[1].glob("*/*.jpg")), tmp_path)
    out = ["--out", tmp_path / "out.npz"]
    assert "does not exist" in refusal("embed", streamed[0], tmp_path / "no", *out)
    assert "can be read" in refusal("embed", streamed[0], tmp_path, *out)
    assert "overwrite" in refusal("embed", streamed[0], broken, "--out", broken)
    assert len(list(tmp_path.iterdir())) == 1


def test_the_ending_chooses_the_format(streamed, tmp_path):
    for name in ("v.npz", "v.CSV", "v.parquet"):
        assert main(["embed", *map(str, streamed[:2]), f"--out={tmp_path / name}"]) == 0
    arrays, table = np.load(tmp_path / "v.npz"), parquet.read_table(tmp_path / "v.parquet")
    _, *rows = csv.reader((tmp_path / "v.CSV").read_text().splitlines())
    assert [row[0] for row in rows] == table["path"].to_pylist() == arrays["paths"].tolist()
    for vectors in ([row[1:] for row in rows], table["embedding"].to_pylist()):
        np.testing.assert_array_equal(np.float32(vectors), arrays["embeddings"])
