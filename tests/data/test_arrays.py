import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.data.sources import load_dataset
from tests.support.files import classes, load, pixels

RGB = np.random.default_rng(0).integers(0, 256, (20, 8, 6, 3), np.uint8)
LABELS = np.arange(20) % 2


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (RGB, RGB),
        (RGB.transpose(0, 3, 1, 2), RGB),
        (RGB / 255, RGB),
        (RGB.astype(np.int64), RGB),
        (np.round(RGB * (4095 / 255)).astype(np.uint16), RGB),
        (RGB[..., 0], RGB[..., [0, 0, 0]]),
        (np.concatenate([RGB, np.full_like(RGB[..., :1], 255)], -1), RGB),
    ],
)
def test_every_layout_gives_the_same_pixels(tmp_path, stored, expected):
    np.save(tmp_path / "a.npy", stored)
    dataset = load_dataset(str(tmp_path / "a.npy"), "")
    np.testing.assert_array_equal(pixels(dataset.train), expected, strict=True)
    assert dataset.test is None


@pytest.mark.parametrize(
    "names",
    ["x_train y_train x_test y_test", "train_images train_labels val_images val_labels"],
)
def test_splits_share_their_classes(tmp_path, names):
    arrays = RGB, np.array(["ant", "bee"])[LABELS], RGB[:2], np.array([["bee"], ["bee"]])
    np.savez(tmp_path / "a.npz", **dict(zip(names.split(), arrays, strict=True)))
    dataset = load_dataset(str(tmp_path / "a.npz"), "")
    assert (dataset.classes, dataset.test.labels.tolist()) == (["ant", "bee"], [1, 1])


def test_labels_without_a_test_split_are_held_out(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", images=RGB, labels=LABELS)
    dataset = load_dataset(str(tmp_path / "a.npz"), "")
    assert (len(dataset.train.images), sorted(dataset.test.labels)) == (18, [0, 1])
    np.testing.assert_array_equal(LABELS[dataset.test.images.ids], dataset.test.labels)


@pytest.mark.parametrize(
    "labels",
    [
        np.r_[LABELS[:14], [-1] * 6],
        np.r_[LABELS[:14], [np.nan] * 6],
        np.r_[np.eye(2)[LABELS[:14]], np.zeros((6, 2))],
        np.array([*map(str, LABELS[:14]), *[""] * 6], "S"),
    ],
)
def test_images_without_a_label_train_and_are_not_scored(tmp_path, labels):
    np.savez(tmp_path / "a.npz", images=RGB, labels=labels)
    dataset = load(tmp_path / "a.npz")
    assert (dataset.classes, len(dataset.train.images)) == (["0", "1"], 19)
    for split in (dataset.train.labelled(), dataset.test):
        assert split.images.ids.max() < 14
        np.testing.assert_array_equal(split.labels, LABELS[split.images.ids])


def test_minus_one_beside_one_alone_is_a_class(tmp_path):
    np.savez(tmp_path / "a.npz", images=RGB, labels=2 * LABELS - 1)
    assert load(tmp_path / "a.npz").classes == ["-1", "1"]


@pytest.mark.parametrize("labels", [np.ones((20, 14), int), np.linspace(0, 1, 20), RGB[..., 0]])
@pytest.mark.parametrize("setting", ["auto", "none"])
def test_labels_that_are_no_classes_give_no_scores(tmp_path, labels, setting):
    np.savez(tmp_path / "a.npz", images=RGB, labels=labels)
    dataset = load(tmp_path / "a.npz", labels=setting)
    assert (len(dataset.train.images), dataset.test) == (20, None)


def test_labels_may_lie_in_a_file_of_their_own(tmp_path):
    np.save(tmp_path / "a.npy", RGB)
    np.save(tmp_path / "y.npy", LABELS)
    (tmp_path / "y.csv").write_text("".join(f"{i},{y}\n" for i, y in enumerate(LABELS)))
    for name in ("y.npy", "y.csv"):
        dataset = load(tmp_path / "a.npy", labels=str(tmp_path / name))
        assert classes(dataset, dataset.train) == [str(i % 2) for i in dataset.train.images.ids]


def test_copies_stay_on_one_side(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.r_[RGB, RGB], labels=np.r_[LABELS, [-1] * 20])
    dataset = load(tmp_path / "a.npz")
    assert len(dataset.test.images) == 2
    assert not set(dataset.test.images.ids) & set(dataset.train.images.ids % 20)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"foo": RGB, "bar": LABELS}, "has the arrays foo, bar"),
        ({"images": RGB[:, None]}, "depth or time stacks"),
        ({"images": RGB[0]}, r"uint8 \[8, 6, 3\]"),
        ({"images": RGB, "labels": LABELS[1:]}, "20 images and labels of shape"),
        ({"images": np.array([RGB[0], None], object)}, "Python objects"),
    ],
)
def test_what_cannot_be_understood_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load_dataset(str(tmp_path / "a.npz"), "")
