import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.data.sources import load_dataset

RGB = np.random.default_rng(0).integers(0, 256, (20, 8, 6, 3), np.uint8)
LABELS = np.arange(20) % 2


def pixels(split):
    return np.stack([split.images[i] for i in range(len(split.images))])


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
    ("arrays", "message"),
    [
        ({"foo": RGB, "bar": LABELS}, "has the arrays foo, bar"),
        ({"images": RGB[0]}, r"uint8 \[8, 6, 3\]"),
        ({"images": RGB, "labels": LABELS[1:]}, "20 images and labels of shape"),
        ({"images": np.array([RGB[0], None], object)}, "Python objects"),
    ],
)
def test_what_cannot_be_understood_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load_dataset(str(tmp_path / "a.npz"), "")
