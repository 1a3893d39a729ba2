"""A real sweep, and its tables."""

import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from mvmoco_jax.cli.commands import main
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.evaluate.scores import Evaluator
from mvmoco_jax.sweep import run
from mvmoco_jax.sweep.plot import plot
from mvmoco_jax.sweep.table import Outcome, Table
from tests.support import (
    losses,
    metrics,
    results,
    snapshot,
    write_pictures,
)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_it_passes_failures_resumes_and_skips(tiny, finished, tmp_path, capsys, monkeypatch):
    def sweep(*more, grids=("3", "2")):
        grid = ["--grid", "method.grid", *grids]
        return main(["sweep", *tiny, "--seeds=2", f"--workdir={tmp_path}", *grid, *more])

    assert sweep("--collect", grids=["2"]) == 0
    assert rows((tmp_path / "grid.csv").read_text())[0]["note"] == "2 unfinished"
    first, second = (
        tmp_path / r["workdir"] for r in rows((tmp_path / "grid-runs.csv").read_text())
    )
    first = first.with_name("mvmoco_plain-0ther000-seed0")  # as another release might name it
    shutil.copytree(finished[0], first)  # cut off after step 8, at which it was scored
    for step in ("10", "12"):
        shutil.rmtree(first / "checkpoints" / step)
    (first / "results.json").write_text('{"step": 8}')

    assert sweep() == 1
    output = capsys.readouterr()
    assert "Resuming from step 8" in output.out
    assert "2 of 4 runs failed" in output.err
    assert "grid 3 does not divide" in output.err
    assert losses(first) == losses(finished[0]) != losses(second)
    failed, done = rows((tmp_path / "grid.csv").read_text())
    assert (failed["seeds"], failed["knn_top1_mean"], failed["note"]) == ("0", "", "2 failed")
    scores = [results(each)["linear_top1"] for each in (first, second)]
    assert float(done["linear_top1_mean"]) == pytest.approx(np.mean(scores), abs=1e-3)
    seconds = [sum(16 / row["images_per_second"] for row in metrics(w)) for w in (first, second)]
    assert float(done["training_seconds"]) == pytest.approx(np.mean(seconds), abs=1e-3)
    assert Image.open(tmp_path / "grid.png").width > 500

    before = snapshot(first), snapshot(second)
    assert sweep(grids=["2"]) == 0
    assert (snapshot(first), snapshot(second)) == before
    assert rows((tmp_path / "grid.csv").read_text()) == [done]

    # Other settings of the evaluation, or another protocol, are more to do. A bug ends one run.
    monkeypatch.setattr(Evaluator, "results", lambda *_: 1 / 0)
    monkeypatch.setattr(run, "evaluate_workdir", lambda _, protocol: {}[protocol])
    rescore = ("--config.eval.neighbours=3", "Zero")  # twice, since it stays to do if it fails
    for flag, cause in (rescore, rescore, ("--protocol=finetune_1", "fine")):
        assert sweep(flag, grids=["2"]) == 1
        notes = [row["note"] for row in rows((tmp_path / "grid-runs.csv").read_text())]
        assert [cause in note for note in notes] == [True, True]


def test_its_plot_is_no_part_of_the_data_that_it_lies_in(tmp_path):
    data = write_pictures(tmp_path, ["a", "b"])
    command = ["sweep", "--config=folder", f"--config.data.path={data}", "--collect"]
    before = load_dataset(str(data), "").fingerprint
    for workdir in (data, data / "a", data / "runs/sweep"):
        assert main([*command, f"--workdir={workdir}"]) == 0
        assert (workdir / "grid.png").exists()
    assert load_dataset(str(data), "").fingerprint == before


def test_a_users_file_of_a_tables_name_is_kept(tmp_path, refusal):
    (tmp_path / "grid.png").write_text("theirs")
    assert "would overwrite" in refusal("sweep", "--config=quickstart", f"--workdir={tmp_path}")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_seeds_on_different_data_are_not_averaged(tmp_path, monkeypatch, refusal):
    def train(prepared, workdir):
        with workdir.claim(prepared.record):
            workdir.write_results(scored(0, 40.0).results)
        next(data.glob("a/*.png")).unlink()

    data = write_pictures(tmp_path / "data", ["a", "b"])
    monkeypatch.setattr(run, "run", train)
    options = [f"--config.data.path={data}", "--seeds=2", f"--workdir={tmp_path}"]
    assert "data has changed" in refusal("sweep", "--config=folder", *options)
    assert rows((tmp_path / "grid.csv").read_text())[0]["seeds"] == "1"


def test_a_seed_without_a_score_is_not_counted():
    table = Table([], "quick", {(): [scored(0, 40.0), scored(1, None)]})
    assert rows(table.summary_csv())[0]["seeds"] == "1"
    assert "| 10.0 / 20.0 | 1 |" in table.markdown()


def scored(seed, knn, collapsed=False):
    scores = {"knn_top1": knn, "linear_top1": knn and 2 * knn, "effective_rank": 7.0}
    start = scores | ({"knn_top1": 10.0, "linear_top1": 20.0} if knn else {})
    return Outcome(
        seed, "w", scores | {"untrained": start, "collapsed": collapsed, "data": "D"}, 200.0
    )


def test_the_table_has_means_and_sample_deviations():
    cells = {("a",): [scored(0, 40.0), scored(1, 42.0), scored(2, 47.0, collapsed=True)]}
    cells[("b_c",)] = [scored(0, 30.0), Outcome(1, "w", failure="no"), Outcome(2, "w")]
    assert Table(["x"], "quick", cells).markdown().splitlines()[2:] == [
        "| x | kNN top-1 | linear top-1 | at the start | seeds | training time | note |",
        "|---|---|---|---|---|---|---|",
        "| a | 43.0 ± 3.6 | 86.0 ± 7.2 | 10.0 / 20.0 | 3 | 3.3 min | 1 collapsed |",
        "| b_c | 30.0 | 60.0 | 10.0 / 20.0 | 1 | 3.3 min | 1 failed, 1 unfinished |",
    ]
    assert rows(Table(["x"], "quick", cells).summary_csv())[0]["knn_top1_deviation"] == "3.606"


def test_labels_stay_text_and_unlabelled_data_has_its_rank():
    label = '=HYPERLINK("a,b") | <b>\n$\\frac$'
    table = Table(["@x"], "quick", {(label,): [scored(0, None)]})
    for text in (table.summary_csv(), table.runs_csv()):
        assert rows(text)[0]["'@x"] == f"'{label}"
    assert (
        table.markdown()
        .splitlines()[-1]
        .startswith(r'| =HYPERLINK("a,b") \| \<b\> \$\\frac\$ | 7.0 |')
    )
    assert plot(table).startswith(b"\x89PNG")
