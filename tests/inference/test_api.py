"""The Python interface, against the commands."""

import re

import jax
import numpy as np
import pytest
from PIL import Image

from mvmoco_jax import UserError, load_backbone, load_encoder, train
from mvmoco_jax.cli.commands import main
from mvmoco_jax.config.fields import flatten, to_config
from mvmoco_jax.method.objectives import OBJECTIVES
from mvmoco_jax.models.families import BACKBONES
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import ROOT, losses, metrics, results, write_pictures

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 20, 24, 3), np.uint8)


@pytest.fixture(scope="module")
def encode(finished):
    return load_encoder(finished[0])


def embedded(workdir, images, out):
    assert main(["embed", str(workdir), str(images), f"--out={out}"]) == 0
    return np.load(out)


def test_paths_and_pil_images_give_the_commands_vectors(finished, encode, tmp_path):
    picture, tags = Image.fromarray(IMAGES[0]), Image.Exif()
    tags[274] = 6
    picture.save(tmp_path / "turned.jpg", exif=tags)
    picture.convert("L").save(tmp_path / "grey.png")
    picture.convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(np.dstack([IMAGES[0], IMAGES[1, ..., 0]])).save(tmp_path / "alpha.png")
    Image.fromarray(np.uint16(IMAGES[0, ..., 0]) * 16).save(tmp_path / "deep.png")
    expected = embedded(finished[0], tmp_path, tmp_path / "out.npz")
    paths = expected["paths"].tolist()
    for images in (paths, expected["paths"], [Image.open(path) for path in paths]):
        np.testing.assert_allclose(encode(images), expected["embeddings"], atol=1e-5)


@pytest.mark.parametrize(
    "array",
    [IMAGES / 255, np.uint16(IMAGES) * 257, IMAGES[..., 0], IMAGES.transpose(0, 3, 1, 2)],
    ids=["float", "deep", "grey", "bands first"],
)
def test_other_arrays_give_the_commands_vectors(finished, encode, array, tmp_path):
    np.save(tmp_path / "rows.npy", array)
    expected = embedded(finished[0], tmp_path / "rows.npy", tmp_path / "out.npz")["embeddings"]
    np.testing.assert_allclose(encode(array), expected, atol=1e-5)
    if array.ndim == 4:
        np.testing.assert_allclose(expected, encode(IMAGES), atol=1e-5)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (IMAGES[0], "into a list"),
        ("a.png", "into a list"),
        (["no such.png"], "no such.png: No such file"),
        ([IMAGES[0], np.zeros((9, 9, 5), np.uint8)], "image 1: it has 5 bands"),
        ([None], "Images are"),
    ],
)
def test_what_is_no_batch_of_images_is_refused(encode, images, cause):
    with pytest.raises(UserError, match=cause):
        encode(images)


def test_the_flax_module_gives_the_encoders_vectors(finished, encode):
    module, variables, preprocess = load_backbone(finished[0])
    features = jax.jit(lambda x: module.apply(variables, x, train=False))(preprocess(IMAGES))
    np.testing.assert_allclose(features, encode(IMAGES), atol=1e-5)


def test_a_callback_gets_every_line_and_its_failure_loses_nothing(workdir, finished):
    for step in ("10", "12"):
        (workdir / "checkpoints" / step).rename(workdir / f"unused{step}")
    config, lines = to_config(flatten(Workdir(workdir).record().settings)), []
    with pytest.raises(ZeroDivisionError):
        train(config, workdir, lambda line: 1 / 0)
    saved = Workdir(workdir).saved_steps()[-1]
    train(config, workdir, lines.append)
    assert 8 < saved < 12
    assert lines == metrics(workdir)[saved:]
    assert losses(workdir) == losses(finished[0])


def test_the_manuals_examples_run(workdir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    workdir.rename(tmp_path / "runs/mine")
    write_pictures(tmp_path / "pictures", ["cats", "dogs"], each=10)
    _, *examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    for registry in (BACKBONES, OBJECTIVES):  # so that what they register is removed again
        for name in ("shallow", "cosine"):
            monkeypatch.setitem(registry, name, None)
    exec("\n".join(examples), names := {})
    assert results(tmp_path / "runs/pets")["linear_top1_by_class"].keys() == {"cats", "dogs"}
    assert names["embeddings"].shape == (20, 32)
    assert all(leaf.any() for leaf in jax.tree.leaves(names["gradients"]))
