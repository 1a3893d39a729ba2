"""Images that are handed to `train`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mvmoco_jax import UserError, train
from mvmoco_jax.cli.commands import main
from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.sources import every_image, splits_and_labels
from mvmoco_jax.workdir.given_images import stored_images
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import TINY, configured, results

ROWS = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)


def test_each_kind_is_stored_without_loss_and_with_its_label(tmp_path):
    Image.fromarray(ROWS[0]).save(tmp_path / "a.png")
    deep, bands = np.uint16(ROWS[3, ..., :1]) * 9, np.float32(np.dstack([ROWS[4], ROWS[5]]))
    images = [tmp_path / "a.png", Image.fromarray(ROWS[1]), ROWS[2], deep[..., 0], bands]
    labels, read = (
        ["a, b", None, "猫", "a, b", "猫"],
        lambda x: np.asarray(getattr(x, "samples", x)),
    )
    with stored_images(Workdir(tmp_path / "run"), images, labels) as fields:
        path, options = fields["data.path"], ReadOptions(labels=fields["data.labels"])
        (stored,) = every_image(path, "", options, read)
        np.testing.assert_equal([stored[i] for i in range(5)], [*ROWS[:3], deep, bands])
        found = [label for _, label in splits_and_labels(path, "", options).values()]
    assert found == [label or "" for label in labels]


def test_a_refusal_removes_only_what_it_wrote(tmp_path):
    with stored_images(Workdir(tmp_path), ROWS, None) as fields:
        with stored_images(Workdir(tmp_path), ROWS, None):
            pass
        assert Path(fields["data.path"]).exists()
    assert not Path(fields["data.path"]).exists()


def test_an_array_trains_and_resumes_and_other_images_are_refused(tmp_path, capsys):
    config = configured("folder", TINY | {"model.backbone": "resnet10", "epochs": 1})
    labels = ["a", "b", "b", None] * 10
    scores = train(config, tmp_path, images=ROWS, labels=labels)
    assert scores["linear_top1_by_class"].keys() == {"a", "b"}
    assert train(config, tmp_path, images=ROWS.copy(), labels=labels) == scores
    with pytest.raises(UserError, match="the data differs"):
        train(config, tmp_path, images=ROWS[::-1], labels=labels)
    assert len(list(tmp_path.glob("given-images/*"))) == 1
    assert main(["train", "--resume", str(tmp_path)]) == 0
    assert (capsys.readouterr().out.count("Resuming"), results(tmp_path)) == (2, scores)


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ("folder", None, "set data.path"),
        (ROWS, [1], "40 images and 1 labels"),
        (None, [1], "labels go with images"),
        (["none.png"], None, "is no file"),
        ([(ROWS[0], 1)], None, "apart"),
    ],
)
def test_mistakes_are_named(images, labels, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        train(configured("folder", {}), tmp_path, images=images, labels=labels)
