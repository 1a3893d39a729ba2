"""Whole runs on folders of pictures."""

import json
import shutil

import numpy as np

from mvmoco_jax import evaluate_workdir, load_encoder, train
from mvmoco_jax.cli.commands import main
from tests.support import (
    TINY,
    configured,
    metrics,
    results,
    write_pictures,
)


def test_the_run_says_what_it_chose_and_what_it_skipped(streamed):
    workdir, _, output = streamed
    for fact in (
        "(36 images)",
        "model.stem=cifar",
        "method.momentum=0.8",
        "optimizer.name=muon",
        "2 classes; 4 images",
    ):
        assert fact in output
    assert "Skipped 1 unreadable" in output
    assert list(json.loads((workdir / "skipped.json").read_text())) == ["<b>&amp;/<script>.jpg"]
    assert results(workdir)["untrained"]["knn_top1"] == 100


def test_a_streamed_run_resumes_exactly_on_moved_pictures_and_not_on_changed_ones(
    streamed, tmp_path, refusal
):
    workdir = shutil.copytree(streamed[0], tmp_path / "run")
    for step in ("5", "6"):
        shutil.rmtree(workdir / "checkpoints" / step)
    moved = shutil.copytree(streamed[1], tmp_path / "moved")
    command = ["train", "--resume", str(workdir), f"--config.data.path={moved}"]
    assert main([*command, "--config.data.workers=1"]) == 0
    assert [row["loss"] for row in metrics(workdir)] == [
        row["loss"] for row in metrics(streamed[0])
    ]
    next(moved.glob("*/*.png")).unlink()
    assert "the data differs" in refusal(*command)


def test_a_run_without_labels_that_starts_from_another(streamed, tmp_path):
    earlier, workdir = shutil.copytree(streamed[0], tmp_path / "earlier"), tmp_path / "run"
    fields = {"data.path": write_pictures(tmp_path / "flat", ["."], 40), "model.weights": earlier}
    still = {"optimizer.pretrained_share": 0, "epochs": 1}
    config = configured("folder", TINY | fields | still)
    scores = train(config, workdir)
    assert (scores["knn_top1"], scores["linear_top1"], scores["pretrained"]) == (None, None, True)
    assert scores["effective_rank"] == scores["untrained"]["effective_rank"] > 1

    # With no share of the rate, the backbone is still the earlier one, normalisation included.
    images = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)
    np.testing.assert_array_equal(load_encoder(workdir)(images), load_encoder(earlier)(images))
    shutil.rmtree(earlier)
    assert train(config, workdir) == scores
    labelled = evaluate_workdir(workdir, data=streamed[1])
    assert labelled["untrained"]["effective_rank"] == results(streamed[0])["effective_rank"]
    assert labelled["knn_top1"] == results(streamed[0])["knn_top1"]
