"""`audit`, on faults that the tests plant."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from mvmoco_jax.cli.commands import main
from mvmoco_jax.tasks.duplicates import find_duplicates, thumbnail
from mvmoco_jax.tasks.suspects import find_outliers, find_wrong_labels
from tests.support import SHARED, snapshot, write_pictures


def audited(encoder, images, out, *options):
    assert main(["audit", str(encoder), str(images), f"--out={out}", *options]) == 0
    header, *rows = csv.reader(out.read_text().splitlines())
    assert header == ["finding", "path", "other", "score"]
    return {tuple(x.removeprefix(f"{images}/") for x in row[:3]) for row in rows}


def test_it_finds_each_kind_and_changes_nothing(finished, tmp_path):
    root = tmp_path / "set"
    write_pictures(root / "train", ["=a", "b"], each=30)
    (root / "test/b").mkdir(parents=True)
    shutil.copy(root / "train/b/01.png", root / "test/b/leak.png")
    Image.open(root / "train/b/02.png").resize((90, 90)).save(root / "train/b/copy.jpg")
    shutil.move(root / "train/=a/03.png", root / "train/b/wrong.png")
    (root / "train/b/broken.png").write_bytes(b"no image")
    before, findings = snapshot(root), audited(finished[0], root, tmp_path / "out.csv")
    assert {row for row in findings if row[0] != "outlier"} == {
        ("leak", "train/b/01.png", "test/b/leak.png"),
        ("duplicate", "train/b/copy.jpg", "train/b/02.png"),
        ("label", "train/b/wrong.png", "'=a"),
    }
    assert snapshot(root) == before


def test_labels_come_from_a_file_that_is_never_overwritten(finished, tmp_path, refusal):
    root, labels = write_pictures(tmp_path / "set", "ab", each=30), tmp_path / "labels.csv"
    rows = [f"{x}/{i:02}.png,{'x' if x == 'a' or not i else 'y'}" for x in "ab" for i in range(25)]
    labels.write_text("\n".join(["file,label", *rows]))
    findings = audited(finished[0], root, tmp_path / "out.csv", f"--labels={labels}")
    assert {row for row in findings if row[0] == "label"} == {("label", "b/00.png", "y")}
    assert "overwrite" in refusal("audit", finished[0], root, "--labels", labels, "--out", labels)


def test_an_arrays_own_splits_count_and_a_lone_picture_has_no_findings(finished, tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (24, 16, 16, 3), np.uint8)
    rows[21] = rows[3]
    arrays = {"train_images": rows[:20], "test_images": rows[20:]}
    np.savez(file := tmp_path / "rows.npz", **arrays)
    assert audited(finished[0], file, tmp_path / "out.csv") == {("leak", "test/1", "train/3")}
    lone = write_pictures(tmp_path / "lone", ["."], each=1)
    assert audited(finished[0], lone, tmp_path / "out.csv") == set()


@pytest.mark.shared
def test_copies_of_real_cells_are_found_and_other_cells_are_not():
    files = sorted(SHARED.glob("data/blood/test/*/*.jpg"))[::5]
    images = [Image.open(file).convert("RGB") for file in files]
    images += [images[7].crop((9, 2, 125, 117)), images[99].resize((70, 70))]
    thumbnails = np.array([thumbnail(image) for image in images])
    features = np.random.default_rng(0).normal(size=(len(images), 16))
    features[-2] = features[7]
    pairs = [pair[:2] for pair in find_duplicates(features, thumbnails)]
    assert pairs == [(len(files), 7), (len(files) + 1, 99)]


def test_many_copies_and_flat_pictures():
    flat = np.uint8([9, 9, 200] * 4)[:, None, None, None] * np.ones((32, 32, 3), np.uint8)
    pairs = find_duplicates(np.float32(flat[:, 0, 0] - [100.0, 0, 0]), flat)
    assert all((flat[a] == flat[b]).all() for a, b, _ in pairs)
    assert {row for pair in pairs for row in pair[:2]} == set(range(12))


def test_an_encoder_that_cannot_tell_the_classes_apart_judges_no_label(capsys):
    features = np.float32(np.random.default_rng(0).normal(size=(200, 128)))
    assert find_wrong_labels(features, np.arange(200) % 2) == []
    assert "not judged" in capsys.readouterr().out


def test_only_the_planted_row_is_unusual():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [100, 100, 100, 3])
    features = np.float32(np.eye(32)[labels % 3] + random.normal(0, 0.05, (303, 32)))
    features[50], labels[150] = np.eye(32)[9] + 0.7 * np.eye(32)[0], 2
    assert [row for row, _ in find_outliers(features)] == [50]
    assert [each[:2] for each in find_wrong_labels(features, labels)] == [(150, 1)]
