"""Flags, and the mistakes that people make with them."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from mvmoco_jax.cli import commands
from mvmoco_jax.cli.commands import main
from mvmoco_jax.config.fields import flatten
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.distributed import mesh
from mvmoco_jax.evaluate.stored import own_dataset
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import (
    finish,
    losses,
    metrics,
    results,
    snapshot,
    start,
    write_cifar,
)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture
def planned(monkeypatch):
    """Runs `train` as far as logging a step, and returns its config and that workdir."""
    plans = []

    def claim(prepared, workdir):
        with workdir.claim(prepared.record) as record:
            workdir.write("metrics.jsonl", b'{"step": 1}')
            plans.append((record.settings, str(workdir)))

    def plan(*arguments):
        assert main(["train", *arguments]) == 0
        return plans.pop()

    monkeypatch.setattr(commands, "run", claim)
    return plan


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config.epoch=3", "Did you mean 'epochs'"),
        ("--config.width=3", "Did you mean 'model.width'"),
        ("--config.optimiser.learning-rate=3", "Did you mean 'optimizer.learning_rate'"),
        ("--config=quickstart:simclr", "moco_v1, moco_v2, moco_v3, multiview, multiview_star"),
        (
            "--config=quikstart",
            "adapt, cifar10, cifar100, distil, folder, imagenet, quickstart, small",
        ),
        ("--config.preset=moco_v2", "--config=CONFIG:moco_v2"),
        ("--config.model.backbone=vgg", "resnet10, resnet18, resnet34, resnet50, resnet101"),
        ("--config.data.path=no/such", "no/such does not exist"),
        ("--config.data.name=mnist", "cifar10, cifar100, digits"),
        ("--config.batch_size=1300 --config.method.queue_size=2000", "larger than the data, 1297"),
        ("--config.model.bn_groups=3", "not divisible by model.bn_groups"),
        ("--config.model.bn_groups=64", "one image in each"),
        ("--config.method.queue_size=32", "queue_size 32 is shorter than batch_size 64"),
        ("--config.method.grid=3", "grid 3 does not divide data.image_size 16"),
        ("--config.method.grid=1", "subset 2 is more than the number of patches"),
        ("--config.method.grid=8 --config.method.subset=9", "more than 20,000 queries"),
        ("--config.method.combine_stage=2", "needs method.queries=divide_combine_encode"),
        ("--config.method.queries=montage --config.method.same_view", "needs divided views"),
        ("--config.method.queries=divide_combine_encode --config.method.subset=3", "tiles"),
        ("--config.model.backbone=vit_small --config.method.queries=montage", "a ResNet's"),
        ("--config.model.backbone=vit_small --config.model.stem=imagenet", "multiple of 32"),
        ("--config.model.backbone=vit_small --config.model.width=3", "Make it even"),
        ("--config.data.holdout=0.0001", "too few"),
        ("--config.epochs=-1", "epochs must be between 0 and 1,000,000"),
        ("--config.method.targets=1000", "targets must be between 0 and 16"),
        ("--config.data.image_size=100000", "between 2 and 2,048"),
        (f"--config.method.queue_size={10**20}", "between 0 and 4,194,304"),
        (f"--config.optimizer.trust={10**400}", "must be a finite number"),
        ("--config.model.projector=1000000000", "of width 65,536 at most"),
        ("--config.epochs=2.5", "epochs must be a whole number"),
        ("--config.epochs", "epochs must be a whole number"),
        ("--config.optimizer.learning_rate=0,1", "must be a finite number"),
        ("--config.optimizer.learning_rate=nan", "must be a finite number"),
        ("--config.method.symmetric=maybe", "true or false"),
        ("--config.augment.crop_area=0.5", "numbers in brackets"),
        ("--config.augment.crop_area=1,0.5", "0 < low <= high <= 1"),
        ("--config.augment.views=[{'blur':2}]", "augment.blur must be between 0 and 1"),
        ("--config.augment.views=[{'blurr':1}]", "Did you mean 'augment.blur'"),
        ("--config.model.projector=big", "model.projector: 'big' is not a layer"),
        ("--config.model.projector=64", "the same width"),
        ("--config=folder", "--config.data.path=FOLDER"),
        ("--config.augment.recipe=drone", "photo, overhead, microscope"),
        ("--config.seed=auto", "seed must be a whole number"),
        ("--config.model.weights=resnet18.pth", "resnet18.pth does not exist"),
        ("--workdir=s3://bucket/run", "a directory or a gs:// path"),
        ("--config.data.path=gs://bucket/pictures", "Mount it"),
        ("--heartbeat=0", "whole number of seconds"),
        ("--epochs=3", "--config.FIELD=VALUE"),
        ("--resume=somewhere", "not allowed with"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(refusal, arguments, message):
    assert message in refusal("train", "--config=quickstart", *arguments.split())
    assert not list(Path().iterdir())


def test_a_run_resumes_on_as_many_devices_as_share_its_batch(workdir, finished):
    (workdir / "checkpoints/12").rename(workdir / "unused")
    output = finish(start("--resume", workdir, devices=3))
    assert "2 x cpu" in output
    assert "To use all 3 devices" in output
    np.testing.assert_allclose(losses(workdir), losses(finished[0]), rtol=1e-3)


def test_hosts_refuse_a_batch_that_their_devices_cannot_share(locally, tiny, tmp_path):
    with pytest.raises(AssertionError, match="batch_size 6 is not divisible by the 4 devices"):
        locally("train", *tiny, "--config.batch_size=6", f"--workdir={tmp_path}")


@pytest.mark.parametrize(("platforms", "lines"), [(None, 1), ("cpu", 0)])
def test_an_idle_gpu_is_named_unless_the_cpu_was_asked_for(platforms, lines, tmp_path, monkeypatch):
    devices = mesh.Devices(jax.devices("cpu"))
    monkeypatch.setattr(mesh, "_NVIDIA_DRIVER", tmp_path)
    monkeypatch.setattr(type(jax.config), "values", {"jax_platforms": platforms})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert ["cuda12" in line for line in devices.describe_idle()] == [True] * lines


def test_a_checkouts_path_finds_the_shipped_config_elsewhere_unless_there_is_such_a_file(planned):
    assert planned("--config=configs/quickstart.py:moco_v2")[1] == "runs/quickstart-moco_v2"
    Path("configs").mkdir()
    Path("configs/small.py").write_text("def get_config(): return {'data': {'name': 'digits'}}")
    assert planned("--config=configs/small.py")[0].data.name == "digits"


def test_overrides_in_every_spelling(planned):
    config, _ = planned(
        *("--config", "quickstart:moco_v2", "--config.epochs", "3", "--config.method.symmetric"),
        *("--config.method.temperature=1", "--config.augment.crop_area=[0.3, 1]"),
        "--config.augment.grey_first=False",
    )
    assert (config.preset, config.epochs, config.method.symmetric) == ("moco_v2", 3, True)
    assert (config.method.temperature, config.augment.crop_area) == (1.0, (0.3, 1.0))
    assert config.augment.grey_first is False


def test_the_default_workdir_follows_only_what_affects_training(planned):
    def name(*overrides):
        return planned("--config=quickstart", *(f"--config.{each}" for each in overrides))[1]

    assert name() == name("log_every_steps=1", "seed=0") == "runs/quickstart-mvmoco"
    assert name("seed=1", "epochs=2") == name("epochs=2", "seed=1", "checkpoint.keep=9")
    assert len({name(), name("seed=1"), name("seed=2")}) == 3
    assert name("seed=1", "epochs=2") == "runs/quickstart-mvmoco-40b3e8"  # as 0.2.0 named it
    views = "augment.views=[{'blur_sigma': (1, 2)}]"
    assert name(views) == name(views) != name()


def test_the_default_workdir_follows_moved_data_and_notices_changed_data(planned, refusal):
    def arguments(path):
        return "--config=quickstart", f"--config.data.path={path}"

    write_cifar(Path("first"))
    write_cifar(Path("other"), seed=1)
    _, first = planned(*arguments("first"))
    assert planned(*arguments("other"))[1] != first
    assert planned(*arguments(Path("first").rename("moved")))[1] == first
    shutil.rmtree("moved")
    write_cifar(Path("moved"), seed=2)
    assert "the data differs" in refusal("train", *arguments("moved"))


def test_a_workdir_of_other_settings_is_refused_and_untouched(tiny, workdir, refusal):
    before = snapshot(workdir)
    message = refusal("train", *tiny, "--config.seed=5", "--config.epochs=9", "--workdir", workdir)
    assert "epochs is 3 there and 9 here; seed is 0 there and 5 here" in message
    assert "epochs is 3 there" in refusal("train", "--resume", workdir, "--config.epochs=9")
    other = f"--config.data.path={write_cifar(Path('other'), seed=1)}"
    assert "the data differs" in refusal("train", "--resume", workdir, other)
    assert snapshot(workdir) == before


def test_resume_needs_no_config_and_takes_moved_data(workdir, finished):
    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    with (workdir / "metrics.jsonl").open("a") as log:
        log.write('{"step": 13, "lo')
    changes = [f"--config.data.path={write_cifar(Path('moved'))}", "--config.log_every_steps=2"]
    assert main(["train", "--resume", str(workdir), *changes]) == 0
    expected = [row["loss"] for row in metrics(finished[0]) if row["step"] not in (9, 11)]
    assert [row["loss"] for row in metrics(workdir)] == expected
    assert results(workdir) == results(finished[0])
    stored = json.loads((workdir / "config.json").read_text())["config"]["data"]["path"]
    assert stored == str(Path("moved/cifar-10-batches-bin").absolute())


def test_eval_writes_the_results_anew_or_with_flags_beside_them(workdir, finished):
    (workdir / "results.json").unlink()
    assert main(["eval", str(workdir)]) == 0
    other = write_cifar(Path("other"), "cifar100")
    assert main(["eval", str(workdir), "--step=8", f"--data={other}"]) == 0
    assert results(workdir) == results(finished[0])
    (beside,) = (json.loads(path.read_text()) for path in workdir.glob("results-step8-cifar-100-*"))
    assert (beside["step"], beside["data"]) == (8, "CIFAR-100")


def test_a_holdout_takes_the_place_of_the_test_split(planned):
    config, workdir = planned("--config=quickstart", "--config.data.holdout=0.25")
    whole, parted = load_dataset("", "digits").train, prepare(flatten(config)).dataset
    kept, held = parted.train.images.ids, parted.test.images.ids
    assert sorted([*kept, *held]) == list(range(1297))
    np.testing.assert_array_equal(parted.test.images.array, whole.images.array[held])
    np.testing.assert_allclose(
        np.bincount(parted.test.labels), np.bincount(whole.labels) / 4, atol=1
    )
    np.testing.assert_array_equal(own_dataset(Workdir(workdir)).test.images.ids, held)


def test_eval_names_what_is_missing(workdir, refusal):
    assert "empty or missing" in refusal("eval", "nowhere")
    assert "no config.json" in refusal("eval", "..")
    assert "[8, 10, 12]" in refusal("eval", workdir, "--step=7")
    assert "quick" in refusal("eval", workdir, "--protocol=other")
    shutil.rmtree(workdir / "checkpoints")
    assert "no checkpoint yet" in refusal("eval", workdir)
