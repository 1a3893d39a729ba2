"""`predict`, against the scores of the evaluation that fitted its classifier."""

import csv
import shutil
from pathlib import Path

import numpy as np

from mvmoco_jax.cli.commands import main
from tests.support import results, write_pictures


def predicted(workdir, images, out, *options):
    assert main(["predict", str(workdir), str(images), f"--out={out}", *options]) == 0
    return list(csv.DictReader(out.read_text().splitlines()))


def test_it_has_the_scores_of_the_evaluation(finished, tiny, tmp_path):
    data = Path(next(flag for flag in tiny if "data.path" in flag).partition("=")[2])
    rows = predicted(finished[0], data, tmp_path / "out.csv")[65:]
    truth = np.fromfile(data / "test_batch.bin", np.uint8)[::3073]
    hits = np.array([row["label"] for row in rows]) == truth.astype(str)
    scores = results(finished[0])
    assert round(100 * hits.mean(), 2) == scores["linear_top1"]
    by_class = {str(i): round(100 * hits[truth == i].mean(), 2) for i in range(3)}
    assert scores["linear_top1_by_class"] == by_class
    assert all(0.1 < float(row["probability"]) <= 1 for row in rows)


def test_each_evaluation_keeps_its_classifier_and_names_stay_text(workdir, tmp_path, refusal):
    pictures, out = write_pictures(tmp_path / "pets", ["=1+1", "b"], each=15), tmp_path / "out.csv"
    assert main(["eval", str(workdir), f"--data={pictures}"]) == 0
    (other,) = workdir.glob("classifier-*.npz")
    assert {row["label"] for row in predicted(workdir, pictures, out)} <= set("0123456789")
    rows = predicted(workdir, pictures, out, f"--classifier={other.name}")
    assert [row["label"] for row in rows] == ["'=1+1"] * 15 + ["b"] * 15
    command = "predict", workdir, pictures, f"--out={out}"
    assert other.name in refusal(*command, "--classifier=../config.json")
    (workdir / "classifier.npz").unlink()
    assert predicted(workdir, pictures, out) == rows


def test_a_missing_damaged_or_outdated_classifier_is_refused(workdir, tmp_path, refusal):
    command = "predict", workdir, write_pictures(tmp_path / "pets", ["a"]), "--out"
    assert "belongs to the run" in refusal(*command, workdir / "classifier.npz")
    shutil.rmtree(workdir / "checkpoints/12")
    assert "no longer has" in refusal(*command, out := tmp_path / "out.csv")
    (workdir / "classifier.npz").write_bytes(b"rot")
    assert "is damaged" in refusal(*command, out)
    (workdir / "classifier.npz").unlink()
    assert "mvmoco eval" in refusal(*command, out)
    assert not out.exists()
