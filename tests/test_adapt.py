"""Runs with frozen blocks, from a tiny DINOv2."""

import shutil
from dataclasses import replace
from functools import partial

import chex
import jax
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from mvmoco_jax import UserError, evaluate_workdir, load_encoder, train
from mvmoco_jax.cli.commands import main
from mvmoco_jax.config.automatic import Pretrained, resolve
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.evaluate import scores as scoring
from mvmoco_jax.evaluate.stored import own_dataset
from mvmoco_jax.interop.sources import load_weights
from mvmoco_jax.method.feeds import Crops, KeptViews
from mvmoco_jax.method.step import train_step
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Architecture
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir.workdir import START, Workdir
from tests.support import (
    configured,
    fields_of,
    finish,
    flags,
    losses,
    results,
    start,
    write_pictures,
)
from tests.support.backbones import write_model
from tests.support.pytorch import IMAGES

DINOV2_SMALL = Pretrained(Architecture("dinov2", 384, "imagenet"), 224)
SMALL = {
    "epochs": 4,
    "batch_size": 16,
    "log_every_steps": 1,
    "checkpoint.every_steps": 5,
    "data.image_size": 12,
    "model.projector": "16 bias bn relu, 8 bias bn",
    "model.predictor": "16 bias bn relu, 8 bias",
    "augment.jitter": 0.0,
    "precision": "float32",
    "encoder.blend": 1,
}


@pytest.fixture(scope="session")
def fields(made_once):
    def make(folder):
        write_model(folder / "model.safetensors")
        write_pictures(folder / "pictures", "abc", each=20)

    folder, _ = made_once("to-adapt", make)
    return SMALL | {"data.path": folder / "pictures", "model.weights": folder / "model.safetensors"}


@pytest.fixture(scope="session")
def adapted(fields, made_once):
    return made_once("adapted", partial(train, configured("adapt", fields)))[0]


def test_only_the_last_blocks_learn(adapted, fields):
    before, after = (load_weights(str(x)).tensors for x in (fields["model.weights"], adapted))
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert {name.split(".")[1] for name in changed if name.startswith("blocks")} == {"1", "2"}
    assert {name.split(".")[0] for name in changed} == {"blocks", "norm"}
    assert Workdir(adapted).record().settings.data.kept_views > 0


def test_it_trains_small_and_scores_what_embed_gives_at_the_models_size(adapted, fields):
    data, scores = own_dataset(Workdir(adapted)), results(adapted)
    assert (scores["size"], scores["untrained"]["size"], scores["neighbours"]) == (20, 20, 5)
    assert scores["majority_top1"] == pytest.approx(100 / 3, abs=0.01)
    for encode, expected in (
        (load_encoder(adapted), scores),
        (load_encoder(adapted, step=0), scores["untrained"]),
        (load_encoder(fields["model.weights"]), scores["untrained"]),
    ):
        train, test = (
            encode([split.images[i] for i in range(len(split.images))])
            for split in (data.train, data.test)
        )
        knn = KNeighborsClassifier(10, metric="cosine").fit(train, data.train.labels)
        shares = knn.predict_proba(test)[np.arange(len(test)), data.test.labels]
        assert 100 * shares.mean() == pytest.approx(expected["precision_at_10"], abs=0.01)
        values = np.linalg.svd(train - train.mean(axis=0), compute_uv=False)
        rank = np.exp(-np.sum(values / values.sum() * np.log(values / values.sum() + 1e-12)))
        assert rank == pytest.approx(expected["effective_rank"], abs=0.02)
    assert scores["effective_rank"] != scores["untrained"]["effective_rank"]


def test_it_resumes_exactly_and_a_smaller_size_does_not_hold_the_start_back(adapted, tmp_path):
    workdir = shutil.copytree(adapted, tmp_path / "run")
    for step in (10, 12):
        shutil.rmtree(workdir / f"checkpoints/{step}")
    assert main(["train", "--resume", str(workdir), "--config.encoder.size=12"]) == 0
    assert losses(workdir) == losses(adapted)
    assert results(workdir)["size"] == 12
    assert results(workdir)["untrained"] == results(adapted)["untrained"]


def test_the_chosen_blend_is_what_is_scored_stored_and_embedded(
    adapted, tmp_path, monkeypatch, refusal, capsys
):
    workdir, tried = shutil.copytree(adapted, tmp_path / "run"), {}
    monkeypatch.setattr(scoring, "choose_blend", lambda features: tried.update(features) or 0.5)
    command = ["train", "--resume", str(workdir), "--config.encoder.blend=auto"]
    assert main(command) == 0
    assert "keeps 50%" in capsys.readouterr().out
    first, last, half = (load_weights(str(x)).tensors for x in (adapted / START, adapted, workdir))
    for name in first:
        np.testing.assert_allclose(half[name], (first[name] + last[name]) / 2, atol=1e-6)
    images = own_dataset(Workdir(workdir)).train.images
    for blend, encode in ((0, load_encoder(workdir, 0)), (0.5, load_encoder(workdir))):
        expected = encode([images[i] for i in range(len(images))])
        np.testing.assert_allclose(tried[blend], expected, atol=1e-5)
    chosen = results(workdir)
    assert chosen == evaluate_workdir(workdir) != results(adapted)

    (workdir / "blend.json").unlink()  # as if it had been stopped while choosing
    assert "--resume" in refusal("embed", workdir, tmp_path, f"--out={tmp_path / 'a.npz'}")
    assert main([*command[:3], "--config.encoder.blend=1"]) == 0
    assert results(workdir) == results(adapted)


def test_four_devices_train_alike(adapted, fields, tmp_path):
    finish(start("--config=adapt", *flags(fields), f"--workdir={tmp_path}", devices=4))
    np.testing.assert_allclose(losses(tmp_path)[:3], losses(adapted)[:3], rtol=2e-3)


def test_no_epochs_only_scores(adapted, fields, tmp_path):
    scores = train(configured("adapt", fields | {"epochs": 0}), tmp_path)
    assert scores["untrained"] == results(adapted)["untrained"]
    assert (scores["knn_top1"], scores["verdict"]) == (scores["untrained"]["knn_top1"], None)
    assert evaluate_workdir(tmp_path) == scores
    np.testing.assert_array_equal(load_encoder(tmp_path)(IMAGES), load_encoder(adapted, 0)(IMAGES))


def trainer_of(fields):
    record, _, weights, _ = prepare(fields_of("adapt", fields))
    trainer = Pretrainer(record.settings, record.inputs, record.length, Devices())
    return trainer, *trainer.initial(weights.variables(record.backbone))


@pytest.mark.parametrize("family", ["dinov2", "resnet10"])
def test_sharing_the_frozen_blocks_changes_no_step(fields, tmp_path, family):
    if family == "resnet10":
        fields = fields | {"model.weights": write_model(tmp_path / "w.pt", family, 2, "")}
    trainer, state, frozen = trainer_of(
        fields | {"optimizer.name": "sgd", "optimizer.warmup_epochs": 0}
    )
    shared, network = trainer.method, trainer.method.network
    assert network.backbone.takes_activations
    whole = network.clone(backbone=network.backbone.clone(takes_activations=False))
    targets = [
        t._replace(encode=partial(t.encode.func, whole, i)) for i, t in enumerate(shared.targets)
    ]
    crops = np.random.default_rng(0).integers(0, 256, (2, 16, 1, 12, 12, 3), np.uint8)
    first, second = (
        jax.jit(
            partial(train_step, method, trainer.views, trainer.inputs, lambda x, whole=False: x)
        )(state, frozen, Crops(list(crops), np.arange(16)), jax.random.key(0))
        for method in (shared, replace(shared, network=whole, targets=tuple(targets)))
    )
    chex.assert_trees_all_close(first, second, rtol=1e-4, atol=1e-6)


def test_kept_views_are_the_frozen_blocks_output_for_their_own_image(fields):
    trainer, state, frozen = trainer_of(fields)
    # Any crop of a flat image is the image.
    flat = np.tile(np.arange(0, 250, 5, np.uint8).reshape(-1, 1, 1, 1), (1, 12, 12, 3))
    feed = trainer.loader(Images.of(flat, ""), state.backbone(frozen), range(1)).feed(0)
    ids, views = feed.draw(0, jax.random.key(0), 2, lambda x, whole=False: x)
    expected = trainer.method.network.backbone.apply(
        state.backbone(frozen), (flat[ids] / 255 - 0.5) / 0.25, method=Backbone.activations
    )
    for view in views:
        np.testing.assert_allclose(np.float32(view), expected, rtol=1e-2, atol=1e-3)


def test_a_step_takes_different_kept_views_and_in_time_all():
    numbers = KeptViews.pack(np.tile(np.arange(4, dtype="f4"), (200, 1)))
    _, views = KeptViews(numbers, np.arange(200)[None]).draw(
        0, jax.random.key(0), 2, lambda x, whole=False: x
    )
    pairs = {*zip(*np.float32(views), strict=True)}
    assert pairs == {(a, b) for a in range(4) for b in range(4) if a != b}


@pytest.mark.parametrize("images", [200, 3000, 10_000, 30_000, 1_000_000])
def test_views_are_kept_only_within_the_bound(images):
    settings = resolve(fields_of("adapt"), images, side=500, start=DINOV2_SMALL)
    assert (settings.data.image_size, settings.encoder.size) == (112, 224)
    assert images * settings.data.kept_views * 65 * 384 * 2 <= 2 * 2**30
    assert bool(settings.data.kept_views) == (images <= 10_000)


@pytest.mark.parametrize(
    "changes",
    [
        {"data.kept_views": 0, "data.loader": "streaming", "precision": "bfloat16"},
        {"method.grid": 3, "method.subset": 2},
    ],
)
def test_it_also_trains_on_new_views_and_on_patches(fields, tmp_path, changes):
    train(configured("adapt", fields | changes | {"epochs": 1}), tmp_path)
    assert not np.allclose(load_encoder(tmp_path)(IMAGES), load_encoder(tmp_path, 0)(IMAGES))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"encoder.size": 22}, "encoder.size must be a multiple of the model's tokens of 4"),
        ({"model.weights": ""}, "would freeze random weights"),
        ({"data.kept_views": 1}, "takes 2 views"),
        ({"data.kept_views": 4, "method.grid": 3}, "whole views"),
        ({"data.kept_views": 256, "data.image_size": 512}, "the limit is 2"),
        ({"model.options": "colour=1"}, "none of this backbone's"),
        ({"model.options": "depth=x"}, "depth takes a value like 12"),
    ],
)
def test_what_cannot_work_is_refused(fields, changes, cause):
    with pytest.raises(UserError, match=cause):
        prepare(fields_of("adapt", fields | changes))
