"""`minutes`, by a clock that the test moves."""

from itertools import count
from types import SimpleNamespace

import pytest

from mvmoco_jax.cli.commands import main
from mvmoco_jax.training import budget
from mvmoco_jax.training.prepare import prepare
from tests.support import TINY, fields_of, losses, write_pictures
from tests.support.backbones import write_model


def test_the_length_is_chosen_once_and_the_run_is_one_of_that_length(
    tiny, finished, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(budget, "seconds_per_step", lambda *_: 5.0)  # four make an epoch
    command = ["train", *tiny, "--config.epochs=77", "--config.minutes=1.05"]
    assert main(command) == 0
    assert "Chose epochs=3" in capsys.readouterr().out
    (run,) = tmp_path.glob("runs/*")
    assert losses(run) == losses(finished[0])
    monkeypatch.setattr(budget, "seconds_per_step", lambda *_: 1 / 0)
    for again in (command, ["train", "--resume", str(run)]):
        assert main(again) == 0
        assert "Resuming from step 12 of 12" in capsys.readouterr().out


@pytest.mark.parametrize("config", ["distil", "adapt"])
def test_timing_leaves_out_the_step_that_compiles(config, tmp_path, monkeypatch):
    model, pictures = write_model(tmp_path / "model.safetensors"), tmp_path / "pictures"
    fields = {"data.path": write_pictures(pictures, ["."], each=16), "minutes": 1, "batch_size": 16}
    taught = TINY | {"method.teacher": model, "method.targets": 0, "data.loader": "streaming"}
    fields |= taught if config == "distil" else {"model.weights": model, "data.image_size": 12}
    ticks = count(100, 2)
    clock = iter([0, *(next(ticks) for _ in range(99))])
    monkeypatch.setattr(budget, "time", SimpleNamespace(perf_counter=clock.__next__))
    prepared = prepare(fields_of(config, fields | {"augment.jitter": 0, "augment.views": ()}))
    assert budget.seconds_per_step(prepared, seconds=5) == 2
