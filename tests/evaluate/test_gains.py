import json

import numpy as np
import pytest

from mvmoco_jax.cli.commands import main
from mvmoco_jax.evaluate.gains import judge, paired_interval
from mvmoco_jax.evaluate.summary import summarise
from tests.support import results


def test_the_interval_is_bonett_and_prices():
    gained, lost, images = 30, 12, 400
    trained, start = np.zeros((2, images), bool)
    trained[:gained] = start[gained : gained + lost] = True
    up, down = (gained + 1) / (images + 2), (lost + 1) / (images + 2)
    margin = 1.96 * ((up + down - (up - down) ** 2) / (images + 2)) ** 0.5
    expected = [100 * (up - down - margin), 100 * (up - down + margin)]
    assert paired_interval(trained, start) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("images", [20, 100, 1500])
def test_it_covers_the_true_gain(images):
    gains = np.random.default_rng(0).choice([1, -1, 0], (1000, images), p=[0.07, 0.03, 0.9])
    low, high = np.transpose([paired_interval(each > 0, each < 0) for each in gains])
    assert np.mean((low <= 4) & (high >= 4)) > 0.93


@pytest.mark.parametrize("images", [20, 400])
def test_four_images_raise_no_alarm(images):
    interval = paired_interval(np.arange(images) >= 4, np.ones(images, bool))
    assert judge({"knn_top1": interval, "linear_top1": interval}) == "too close to tell"


@pytest.mark.parametrize(
    ("knn", "linear", "last_line"),
    [
        ((1, 3), (-1, 1), "Better than the untrained network, in kNN top-1."),
        ((-1, 1), (-3, -1), "Worse than the untrained network, in linear top-1."),
        ((1, 3), (-3, -1), "Too close to tell from the untrained network: kNN top-1 rose, but"),
    ],
)
def test_the_last_line_is_the_verdict(finished, knn, linear, last_line):
    intervals = {"knn_top1": knn, "linear_top1": linear}
    scores = results(finished[0]) | {"gain_intervals": intervals, "verdict": judge(intervals)}
    assert summarise(scores).splitlines()[-1].startswith(last_line)


@pytest.mark.parametrize("outcome", [{}, {"verdict": "worse"}, {"collapsed": True}])
def test_embed_and_export_say_when_a_run_did_harm(workdir, tmp_path, capsys, outcome):
    (workdir / "results.json").write_text(json.dumps(results(workdir) | outcome))
    np.save(images := tmp_path / "images.npy", np.zeros((2, 16, 16, 3), np.uint8))
    for command in (["embed", workdir, images], ["export", workdir, "--format=onnx"]):
        for step in ([], ["--step=0"]):
            assert main([*map(str, command), *step, f"--out={tmp_path / 'out'}"]) == 0
            assert ("--step 0" in capsys.readouterr().err) == bool(outcome and not step)
