"""Weights & Biases offline, and MLflow with a local store."""

from dataclasses import replace

import pytest

from mvmoco_jax.cli.commands import main
from mvmoco_jax.config.schema import LogSettings
from mvmoco_jax.monitoring import trackers
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import losses, results


def resume(workdir, *steps, **log):
    for step in steps:
        (workdir / f"checkpoints/{step}").rename(workdir / f"unused-{len([*workdir.iterdir()])}")
    options = (f"--config.log.{name}={value}" for name, value in log.items())
    assert main(["train", "--resume", str(workdir), *options]) == 0


@pytest.mark.trackers
def test_mlflow_has_one_run_with_every_loss(workdir, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE"):
        monkeypatch.setenv(name, "true")
    import mlflow

    resume(workdir, 12, 10, mlflow="pets")
    resume(workdir, 12)
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("pets").experiment_id])
    logged = {(x.step, x.value) for x in client.get_metric_history(run.info.run_id, "loss")}
    assert sorted(logged) == losses(workdir)[8:]
    assert run.data.metrics["linear_top1"] == results(workdir)["linear_top1"]
    assert run.data.params["batch_size"] == "16"


@pytest.mark.trackers
def test_wandb_gets_the_lines(workdir, tmp_path, monkeypatch, capsys):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    settings = replace(Workdir(workdir).record().settings, log=LogSettings("pets", ""))
    with trackers.tracking(settings, Workdir(workdir)) as track:
        track({"step": 7, "loss": 1.2345})
    import wandb

    wandb.teardown()
    assert "has failed" not in capsys.readouterr().err
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(text in file.read_bytes() for text in (b"1.2345", b"pets", b"batch_size"))


def test_a_failure_ends_no_run_and_a_missing_extra_is_named(
    workdir, finished, monkeypatch, capsys, refusal
):
    monkeypatch.setattr(trackers, "find_spec", lambda name: None)
    assert "'.[wandb]'" in refusal("train", "--resume", workdir, "--config.log.wandb=pets")
    monkeypatch.setattr(trackers, "find_spec", lambda name: True)
    monkeypatch.setitem(trackers._TRACKERS, "wandb", lambda *given: next(given[-1])["nothing"])
    resume(workdir, 12, wandb="pets")
    assert capsys.readouterr().err.count("wandb has failed") == 1
    assert losses(workdir) == losses(finished[0])
