"""Whole runs on images of many bands, with a label file, from an archive, and while files go."""

import shutil

import numpy as np
import pytest
from PIL import Image

from mvmoco_jax import evaluate_workdir, load_encoder, train
from mvmoco_jax.cli.commands import main
from mvmoco_jax.evaluate.scores import Evaluator
from mvmoco_jax.evaluate.stored import StoredRun
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import TINY, configured, flags, losses, results, write_pictures
from tests.support.files import load, names, profile, write_tiffs
from tests.support.pytorch import assert_same_features

SMALL = TINY | {"model.backbone": "resnet10", "checkpoint.every_steps": 1, "epochs": 1}


@pytest.fixture(scope="session")
def banded(made_once):
    """Six bands in a zip, of which only the last shows the class. Some tiles have no label."""

    def make(folder):
        tiles = np.random.default_rng(0).integers(0, 500, (50, 20, 24, 6), np.uint16)
        tiles[::2, ..., 5] += 9000
        shutil.make_archive(folder / "tiles", "zip", write_tiffs(folder / "tiles", tiles))
        rows = "".join(f"{i},{'dry' if i % 2 else 'wet'}\n" for i in range(40))
        (folder / "labels.csv").write_text(rows)
        data = {"data.path": folder / "tiles.zip", "data.labels": folder / "labels.csv"}
        more = {"data.loader": "streaming", "batch_size": 8, "data.bands": (6, 1, 2, 3, 4)}
        train(configured("folder:mvmoco_plain", SMALL | data | more), folder / "run")

    return made_once("banded", make)[0]


def embedded(encoder, images, out):
    assert main(["embed", str(encoder), str(images), f"--out={out}"]) == 0
    return np.load(out)["embeddings"]


def test_the_labelled_tiles_are_scored_and_all_but_the_tested_train(banded):
    assert Workdir(banded / "run").record().data.images == 46
    assert results(banded / "run")["untrained"]["knn_top1"] == 100


def test_it_resumes_exactly_after_its_files_have_moved(banded, tmp_path):
    moved = shutil.copytree(banded, tmp_path / "moved")
    for step in ("4", "5"):
        shutil.rmtree(moved / "run/checkpoints" / step)
    data = {"data.path": moved / "tiles.zip", "data.labels": moved / "labels.csv"}
    assert main(["train", "--resume", str(moved / "run"), *flags(data)]) == 0
    assert losses(moved / "run") == losses(banded / "run")
    assert main(["report", str(moved / "run")]) == 0
    assert (moved / "run/report.html").read_text().count("data:image/jpeg") > 46


def test_eval_takes_other_labels(banded, tmp_path):
    workdir = shutil.copytree(banded / "run", tmp_path / "run")
    rows = "".join(f"{i:02}.tif;{i % 2};{i % 5}\n" for i in range(50))
    (labels := tmp_path / "sites.csv").write_text(f"file;state;site\n{rows}")
    assert evaluate_workdir(workdir, labels=labels, label_column="site")["majority_top1"] == 20
    assert results(workdir) == results(banded / "run")


@pytest.mark.parametrize("format", ["onnx", pytest.param("torchvision", marks=pytest.mark.torch)])
def test_an_export_reads_the_same_bands_and_ranges(banded, tmp_path, capsys, format):
    expected, out = (
        embedded(banded / "run", banded / "tiles.zip", tmp_path / "a.npz"),
        tmp_path / "x",
    )
    capsys.readouterr()
    assert main(["export", str(banded / "run"), f"--format={format}", f"--out={out}"]) == 0
    exec(capsys.readouterr().out.partition("\n\n")[2], lines := {})
    assert_same_features(lines["embed"](banded / "tiles/07.tif"), expected[7])
    if format == "torchvision":
        assert_same_features(embedded(out, banded / "tiles", tmp_path / "b.npz"), expected)


def test_an_exports_lines_follow_a_colour_profile(streamed, tmp_path, capsys):
    picture = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(picture[..., ::-1]).save(tmp_path / "a.png", icc_profile=profile())
    assert main(["export", str(streamed[0]), "--format=onnx", f"--out={tmp_path / 'x'}"]) == 0
    exec(capsys.readouterr().out.partition("\n\n")[2], lines := {})
    expected = load_encoder(streamed[0])([picture])[0]
    np.testing.assert_allclose(lines["embed"](tmp_path / "a.png"), expected, atol=1e-2)


@pytest.mark.parametrize("field", ["model.weights", "method.teacher"])
def test_a_model_of_three_bands_asks_which(banded, streamed, tmp_path, refusal, field):
    fields = {"data.path": banded / "tiles", field: streamed[0]}
    message = refusal("train", "--config=folder", *flags(fields), f"--workdir={tmp_path}")
    assert "takes 3 bands, and tiles gives 6" in message
    assert "data.bands=" in message


def test_blank_images_are_refused_before_training(tmp_path, refusal):
    write_tiffs(tmp_path / "white", np.full((20, 8, 8), 255, np.uint8))
    path, workdir = f"--config.data.path={tmp_path / 'white'}", tmp_path / "run"
    assert "blank" in refusal("train", "--config=folder", path, f"--workdir={workdir}")
    assert not workdir.exists()


def test_a_file_that_vanishes_is_left_out_of_the_scores(streamed, tmp_path):
    dataset = load(write_pictures(tmp_path, ["a", "b"], each=20))
    (tmp_path / names(dataset.test)[1]).unlink()  # its neighbour is of the other class
    run = StoredRun(Workdir(streamed[0]))
    scores, _ = Evaluator(run.record, run.trainer, dataset).results(run.trained, run.start)
    assert scores["knn_top1"] == scores["untrained"]["linear_top1"] == 100
    assert scores["majority_top1"] == 33.33
