"""Workdirs of each released format, under `tests/workdirs`. They are never made anew.

Each is a finished run on the digits without its last checkpoint, so its logs say how it goes on.
"""

import shutil

import numpy as np
import pytest

from mvmoco_jax.cli import main
from mvmoco_jax.runtime.record import FORMAT_VERSION
from tests.support import ROOT, losses, results


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_embeds_resumes_and_evaluates(version, tmp_path):
    stored = ROOT / f"tests/workdirs/format{version}"
    workdir, expected = shutil.copytree(stored, tmp_path / "run"), np.load(stored / "embedded.npz")
    np.save(images := tmp_path / "images.npy", expected["images"])
    assert main(["embed", str(workdir), str(images), f"--out={tmp_path / 'vectors.npz'}"]) == 0
    vectors = np.load(tmp_path / "vectors.npz")["embeddings"]
    np.testing.assert_allclose(vectors, expected["embeddings"], atol=1e-5)

    (workdir / "results.json").unlink()
    assert main(["train", "--resume", str(workdir)]) == 0
    np.testing.assert_allclose(losses(workdir), losses(stored), rtol=1e-4)
    (workdir / "results.json").unlink()
    assert main(["eval", str(workdir)]) == 0
    now, then = results(workdir), results(stored)
    for scores, wanted in ((now, then), (now["untrained"], then["untrained"])):
        for name in ("knn_top1", "linear_top1", "effective_rank"):
            assert scores[name] == pytest.approx(wanted[name], abs=1)  # five of the 500 images
