"""Workdirs that earlier releases wrote, under `tests/workdirs`. They are never made anew.

Each is a finished run on the digits without its last checkpoint, so its logs say how it goes on.
"""

import json
import shutil

import numpy as np
import pytest

from mvmoco_jax import evaluate_workdir, load_encoder
from mvmoco_jax.cli.commands import main
from mvmoco_jax.config.fields import SCHEMA, flatten
from mvmoco_jax.config.migrations import migrate
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.workdir.record import FORMAT_VERSION
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import ROOT, losses, results
from tests.support.pytorch import assert_same_features, exported_features

STORED = ROOT / "tests/workdirs"
NAMES = sorted(path.name for path in STORED.iterdir())


def assert_embeds_as_stored(workdir, step=None):
    expected = np.load(workdir / "embedded.npz")
    vectors = load_encoder(workdir, step)(expected["images"])
    np.testing.assert_allclose(vectors, expected["embeddings"], atol=1e-5)


def test_every_format_has_a_stored_run():
    assert {f"format{version}" for version in range(1, FORMAT_VERSION + 1)} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_no_stored_field_is_left_to_todays_defaults(name):
    stored = json.loads((STORED / name / "config.json").read_text())
    assert migrate(flatten(stored["config"])).keys() == SCHEMA.keys()


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_run_embeds_exports_resumes_and_evaluates(name, tmp_path, capsys):
    stored = STORED / name
    workdir, expected = shutil.copytree(stored, tmp_path / "run"), np.load(stored / "embedded.npz")
    np.save(images := tmp_path / "images.npy", expected["images"])
    assert main(["embed", str(workdir), str(images), f"--out={tmp_path / 'vectors.npz'}"]) == 0
    vectors = np.load(tmp_path / "vectors.npz")["embeddings"]
    np.testing.assert_allclose(vectors, expected["embeddings"], atol=1e-5)
    capsys.readouterr()
    assert main(["export", str(workdir), "--format=onnx", f"--out={tmp_path / 'file'}"]) == 0
    lines = capsys.readouterr().out.partition("\n\n")[2]
    assert_same_features(exported_features("onnx", lines, expected["images"]), vectors)

    (workdir / "results.json").unlink()
    assert main(["train", "--resume", str(workdir)]) == 0
    assert "Resuming from step 7" in capsys.readouterr().out
    np.testing.assert_allclose(losses(workdir), losses(stored), rtol=1e-4)
    assert_embeds_as_stored(workdir, step=7)  # beside a checkpoint of today's format
    (workdir / "results.json").unlink()
    assert main(["eval", str(workdir)]) == 0
    now, then = results(workdir), results(stored)
    assert now["pretrained"] == then["pretrained"]
    for scores, wanted in ((now, then), (now["untrained"], then["untrained"])):
        for score in ("knn_top1", "linear_top1", "effective_rank"):
            assert scores[score] == pytest.approx(wanted[score], abs=1)  # five of the 500 images

    if (probed := stored / "results-linear_moco-epochs2.json").exists():
        scores = evaluate_workdir(workdir, protocol="linear_moco", epochs=2)
        assert capsys.readouterr().out.count("Resuming from step 12 of 12") == 2
        assert scores["top5"] == pytest.approx(json.loads(probed.read_text())["top5"], abs=1)


@pytest.mark.parametrize("name", ["pictures", "rows.npz"])
def test_a_stored_run_keeps_its_reading(name, tmp_path):
    """Today's rules would find other bands, colours, classes and splits in these images."""
    stored, data = ROOT / f"tests/readings/run-on-{name}", ROOT / f"tests/readings/{name}"
    workdir = shutil.copytree(stored, tmp_path / "run")
    assert main(["embed", str(workdir), str(data), f"--out={tmp_path / 'vectors.npz'}"]) == 0
    vectors = np.load(tmp_path / "vectors.npz")["embeddings"]
    np.testing.assert_allclose(vectors, np.load(stored / "embedded.npz")["embeddings"], atol=1e-5)
    assert main(["train", "--resume", str(workdir), f"--config.data.path={data}"]) == 0
    np.testing.assert_allclose(losses(workdir), losses(stored), rtol=1e-4)
    assert evaluate_workdir(workdir)["knn_top1"] == results(stored)["knn_top1"]


def test_the_same_command_resumes_with_the_stored_runs_size_and_crop(tmp_path):
    workdir = shutil.copytree(STORED / "format1-pretrained", tmp_path / "run")
    record = Workdir(workdir).record()
    today = record.requested | {"encoder.size": "auto", "encoder.crop": "auto"}
    assert prepare(today, Workdir(workdir)).record.settings == record.settings
    assert record.encoder_inputs == record.inputs == record.start_inputs


@pytest.mark.parametrize("folder", ["Photos [2024]", "back\\slash"])
def test_a_checkpoint_that_its_path_left_unmerged_opens(folder, tmp_path):
    workdir = shutil.copytree(STORED / "format1-default", tmp_path / folder / "run")
    checkpoint = workdir / "checkpoints/7"
    (checkpoint / "manifest.ocdbt").unlink()
    shutil.rmtree(checkpoint / "d")
    if "\\" in folder:
        astray = tmp_path / "back/slash/run/checkpoints/7.draft.orbax-checkpoint-tmp"
        astray.mkdir(parents=True)
        (checkpoint / "ocdbt.process_0").rename(astray / "ocdbt.process_0")
    assert Workdir(workdir).saved_steps() == [7]
    assert_embeds_as_stored(workdir)
