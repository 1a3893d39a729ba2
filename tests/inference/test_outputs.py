"""`--out` never takes the place of a picture, an input or a run's own file."""

import shutil

import numpy as np
import pytest

from mvmoco_jax.cli.commands import main
from tests.support import (
    point_at,
    snapshot,
    write_cifar,
    write_pictures,
)


@pytest.fixture
def commands(workdir, tmp_path):
    pictures = write_pictures(tmp_path / "pictures", ["."], each=2)
    (pictures / "01.png").rename(pictures / "no ending")
    (tmp_path / "link").symlink_to(workdir / "config.json")
    shutil.copytree(workdir, tmp_path / "other")
    point_at(workdir, write_cifar(tmp_path))
    return ["embed", workdir, pictures], ["export", workdir, "--format=onnx"], ["report", workdir]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("pictures/00.png", "would overwrite"),
        ("pictures/no ending", "would overwrite"),
        ("pictures/new.JPG", "taken for a picture"),
        ("cifar-10-batches-bin/test_batch.bin", "would overwrite"),
        ("run/config.json", "belongs to the run"),
        ("run/results-linear_moco.json", "belongs to the run"),
        ("run/start.safetensors", "belongs to the run"),
        ("run/checkpoints/12/default/_METADATA", "belongs to the run"),
        ("run/checkpoints/13", "belongs to the run"),
        ("other/metrics.jsonl", "belongs to the run"),
        ("link", "belongs to the run"),
    ],
)
def test_every_command_refuses(commands, tmp_path, refusal, out, message):
    before = snapshot(tmp_path)
    for command in commands:
        assert message in refusal(*command, "--out", tmp_path / out)
    assert snapshot(tmp_path) == before


def test_an_array_is_not_replaced_by_its_embeddings(workdir, tmp_path, refusal):
    np.savez(images := tmp_path / "images.npz", np.zeros((2, 16, 16, 3), np.uint8))
    assert "would overwrite" in refusal("embed", workdir, images, "--out", images)


def test_an_earlier_output_is_replaced_beside_the_pictures_or_in_the_run(commands, tmp_path):
    for out in ("pictures/vectors.npz", "run/vectors.npz") * 2:
        assert main([*map(str, commands[0]), f"--out={tmp_path / out}"]) == 0
        assert len(np.load(tmp_path / out)["paths"]) == 2
