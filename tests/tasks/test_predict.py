"""`predict`, against the scores of the evaluation that fitted its classifier."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from mvmoco_jax import evaluate_workdir, load_encoder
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


@pytest.mark.parametrize("protocol", ["quick", "finetune"])
def test_a_protocols_classifier_has_its_score_here_and_in_onnx(protocol, workdir, tmp_path):
    rows = np.random.default_rng(0).integers(0, 200, (60, 16, 16, 3), np.uint8)
    labels = np.array(["a", "b", "c"] * 20)
    rows[::3] += 30
    splits = {"train_images": rows[:30], "test_images": rows[30:]}
    np.savez(
        data := tmp_path / "set.npz", **splits, train_labels=labels[:30], test_labels=labels[30:]
    )
    scores = evaluate_workdir(workdir, data=data, protocol=protocol)
    (file,) = workdir.glob("classifier-*.npz")
    ours = predicted(workdir, data, tmp_path / "out.csv", f"--classifier={file.name}")[30:]
    hits = np.array([row["label"] for row in ours]) == labels[30:]
    assert round(100 * hits.mean(), 2) == scores.get("top1", scores.get("linear_top1"))

    out = tmp_path / "model.onnx"
    options = "--format=onnx", f"--out={out}", f"--classifier={file.name}"
    assert main(["export", str(workdir), *options]) == 0
    session = onnxruntime.InferenceSession(out)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    images = np.float32((rows[30:] / 255 - about["mean"]) / about["std"]).transpose(0, 3, 1, 2)
    features, chances = session.run(None, {"images": images})
    assert [about["classes"][i] for i in chances.argmax(axis=1)] == [row["label"] for row in ours]
    np.testing.assert_allclose(chances.max(1), [float(x["probability"]) for x in ours], atol=1e-3)
    is_unchanged = np.allclose(features, load_encoder(workdir)(rows[30:]), atol=1e-4)
    assert is_unchanged == (protocol == "quick")
