"""The step takes other objectives, targets, frozen weights and channel counts as they are."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_views
from mvmoco_jax.data.dataset import Images, from_arrays
from mvmoco_jax.data.loaders.streaming import crop_view
from mvmoco_jax.data.statistics import mean_and_deviation
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.inference.encoder import Encoder
from mvmoco_jax.method.method import Encoded, Target
from mvmoco_jax.method.objectives import Term, byol
from mvmoco_jax.method.step import initial_state, repeat
from mvmoco_jax.method.update import update
from mvmoco_jax.models.families import BACKBONES
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.fit import fit
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import TINY, losses, method_of, resolved
from tests.support.backbones import MeanPixel

IDS = jnp.arange(4)
VIEWS = list(np.random.default_rng(0).normal(size=(3, 4, 1, 1, 3)).astype("f4"))


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.fixture
def method(monkeypatch):
    """Two targets, whose keys are a view's only pixel."""
    monkeypatch.setitem(BACKBONES, "resnet10", MeanPixel)
    fields = {"model.projector": "", "method.targets": 2, "method.queue_size": 8}
    return method_of(resolved("small:multiview", fields | {"model.bn_groups": 1}))


def test_a_teacher_is_a_target_with_frozen_weights_and_its_own_objective(method):
    def teach(state, frozen, images, ids):
        return Encoded(images.mean(axis=(1, 2)) @ frozen["teacher"])

    def distance(queries, keys, negatives):
        loss = ((queries[:, 0] - keys) ** 2).sum(axis=1).mean()
        return Term(loss, {"distance": loss})

    first = method.targets[0]._replace(objective=partial(byol, temperature=1))
    method = replace(method, targets=(first, Target(teach, distance)), ema_copies=1)
    state, _ = initial_state(method, 3, jax.random.key(0))
    teacher = np.random.default_rng(1).normal(size=(3, 3)).astype("f4")

    def step(state, frozen, feed, key):
        return update(method, state, frozen, VIEWS, IDS, np.tile(IDS, (2, 1)))

    after, history = jax.jit(partial(repeat, step))(state, {"teacher": teacher}, None, None, 1)
    queries, keys, taught = (
        unit(VIEWS[0][:, 0, 0]),
        unit(VIEWS[1][:, 0, 0]),
        unit(VIEWS[2][:, 0, 0] @ teacher),
    )
    own, theirs = (((queries - k) ** 2).sum(axis=1).mean() for k in (keys, taught))
    assert (history["loss"][0], history["distance"][0]) == pytest.approx(
        ((own + theirs) / 2, theirs)
    )
    np.testing.assert_allclose(
        [queue[:4] for queue in after.queues.keys], [keys, taught], atol=1e-6
    )
    assert len(after.targets) == 1


def test_frozen_layers_are_used_but_are_no_part_of_the_state(method, monkeypatch):
    monkeypatch.setattr(MeanPixel, "frozen", ("gain",), raising=False)
    gain = np.float32([1, 2, 3])
    state, frozen = initial_state(method, 3, jax.random.key(0), {"params": {"gain": gain}})
    assert jax.tree.leaves([state.params, state.targets]) == []
    after, _ = update(method, state, frozen, VIEWS, IDS, np.tile(IDS, (2, 1)))
    np.testing.assert_allclose(after.queues.keys[0][:4], unit(gain * VIEWS[1][:, 0, 0]), atol=1e-6)


def test_a_wrong_shape_is_stopped_at_the_seam(method):
    state, frozen = initial_state(method, 3, jax.random.key(0))
    with pytest.raises(AssertionError, match="assert_shape"):
        update(method, state, frozen, VIEWS, IDS[:3], np.tile(IDS, (2, 1)))


def test_five_channels_are_measured_cropped_trained_on_and_encoded(tmp_path):
    pixels = (np.random.default_rng(0).random((32, 12, 12, 5)) * 50 * np.arange(1, 6)).astype("u1")
    labels = np.arange(32, dtype=np.int32) % 2
    mean, std = mean_and_deviation(from_arrays("bands", 2, pixels, labels, pixels, labels))
    np.testing.assert_allclose(mean, pixels.mean(axis=(0, 1, 2)) / 255)
    np.testing.assert_allclose(std, pixels.std(axis=(0, 1, 2)) / 255)

    fields = {"data.image_size": 8, "method.targets": 1, "model.width": 2, "epochs": 1}
    settings = resolved("small:moco_v2", TINY | fields | {"model.predictor": ""})
    view = build_views(settings)[0]
    bands, first_three = (
        crop_view(x, view, np.random.default_rng(0)) for x in (pixels[0], pixels[0, ..., :3])
    )
    np.testing.assert_array_equal(bands[..., :3], first_three)

    inputs, images = InputFormat(8, mean, std), Images.of(pixels, "train")
    trainer = Pretrainer(settings, inputs, RunLength(1, 2), Devices())
    state, frozen, _ = fit(trainer, Workdir(tmp_path), images, None, "")
    assert len(losses(tmp_path)) == 2
    encode = Encoder(trainer.method.network.backbone, state.backbone(frozen), inputs)
    darker = Images.of(pixels * np.uint8([1, 1, 1, 1, 0]), "train")
    assert not np.allclose(encode(images), encode(darker))


@pytest.mark.parametrize(("step", "weight"), [(0, 1), (5, 0.25), (10, 0), (30, 0)])
def test_the_loss_on_the_features_is_added_and_fades(monkeypatch, step, weight):
    monkeypatch.setitem(BACKBONES, "resnet10", MeanPixel)
    fields = {"method.queue_size": 8, "method.grid": 1, "method.subset": 1}
    totals = []
    for steps in (0, 10):
        method = method_of(resolved("small", fields | {"method.feature_steps": steps}))
        state = initial_state(method, 3, jax.random.key(0))[0]._replace(step=jnp.int32(step))
        _, metrics = jax.jit(partial(update, method))(
            state, {}, VIEWS[:2], IDS, np.tile(IDS, (2, 1))
        )
        totals.append(metrics["loss"])
    first, second = (unit(view[:, 0, 0] - view[:, 0, 0].mean(axis=0)) for view in VIEWS[:2])
    logits = first @ second.T / 0.1
    expected = -np.mean([np.diag(log_softmax(logits, axis)) for axis in (0, 1)])
    assert totals[1] - totals[0] == pytest.approx(weight * expected, rel=1e-4, abs=1e-5)
