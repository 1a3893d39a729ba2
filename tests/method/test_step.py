"""The whole step: its randomness, its precision, and the platforms that it lowers for."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mvmoco_jax.augment.recipes import InputFormat, Source
from mvmoco_jax.config.build import build_views
from mvmoco_jax.config.presets import PRESETS
from mvmoco_jax.data.dataset import Dataset, Images, Split
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.evaluate.protocols import PROTOCOLS
from mvmoco_jax.evaluate.supervised import ProtocolTrainer
from mvmoco_jax.method.feeds import Epoch
from mvmoco_jax.method.step import draw, initial_state
from mvmoco_jax.method.update import encode_keys
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.pretrain import Pretrainer
from tests.support import TINY, method_of, resolved

INPUTS = InputFormat(16, (0.0,) * 3, (1.0,) * 3)
IMAGES = np.random.default_rng(0).integers(0, 256, (64, 16, 16, 3), np.uint8)
SIZES = np.full((64, 2), 16)
PLAIN = TINY | {"method.targets": 1, "augment.jitter": 0}  # quick to compile


def trainer_and_epoch(spec, fields):
    config = resolved(spec, fields)
    batches = np.arange(config.batch_size, dtype=np.int32)[None] % len(IMAGES)
    return Pretrainer(
        config, INPUTS, RunLength.of(config.epochs, 1000, config.batch_size), Devices()
    ), Epoch(IMAGES, SIZES, batches)


@pytest.mark.parametrize("preset", PRESETS)
def test_step_lowers_for_accelerators(preset):
    trainer, epoch = trainer_and_epoch(f"small:{preset}", {"precision": "bfloat16"})
    state = trainer.abstract()[0]
    exported = jax.export.export(trainer.steps, platforms=["tpu", "cuda"])(
        state, {}, epoch, trainer.step_key, 1
    )
    assert exported.platforms == ("tpu", "cuda")
    module = exported.mlir_module()
    convolutions = [line for line in module.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("xf32>" not in line for line in convolutions)
    assert ("dynamic_update_slice" in module) == (state.queues is not None)
    assert "optimization_barrier" not in module  # nothing of the CPU's convolution
    # Whatever the compute precision, nothing that accumulates is rounded.
    after, _ = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    chex.assert_trees_all_equal_shapes_and_dtypes(after, state)
    assert {leaf.dtype.name for leaf in exported.out_avals} == {"float32", "int32"}


@pytest.mark.parametrize("protocol", [None, "finetune_10"])
def test_float32_is_not_rounded_on_accelerators(protocol):
    trainer, epoch = trainer_and_epoch("small", TINY | {"precision": "float32"})
    state, frozen = trainer.abstract()
    if protocol:
        split = Split(Images.of(IMAGES, "train"), np.arange(64) % 2)
        dataset = Dataset("made up", ("a", "b"), split, split, "")
        trainer = ProtocolTrainer(PROTOCOLS[protocol], trainer, dataset)
        state, frozen = trainer.abstract(state.backbone(frozen))
    export = jax.export.export(trainer.steps, platforms=["tpu", "cuda"])
    lines = export(state, frozen, epoch, trainer.step_key, 1).mlir_module().splitlines()
    for operation in ("stablehlo.convolution", "stablehlo.dot_general"):
        assert {"HIGHEST" in line for line in lines if operation in line} == {True}


def test_bfloat16_follows_float32():
    losses = []
    for precision in ("float32", "bfloat16"):
        trainer, epoch = trainer_and_epoch("small:mvmoco_plain", PLAIN | {"precision": precision})
        _, history = trainer.steps(trainer.initial()[0], {}, epoch, trainer.step_key, 3)
        losses.append(history["loss"][:3].tolist())
    assert losses[0] != losses[1]
    np.testing.assert_allclose(*losses, rtol=0.05)


def test_one_dispatch_is_its_steps_one_by_one():
    trainer, epoch = trainer_and_epoch("small:mvmoco_plain", PLAIN | {"precision": "float32"})
    state, losses = trainer.initial()[0], []
    for _ in range(3):
        donated = state
        state, history = trainer.steps(state, {}, epoch, trainer.step_key, 1)
        losses.append(history["loss"][0])
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(donated))
    at_once, history = trainer.steps(trainer.initial()[0], {}, epoch, trainer.step_key, 3)
    chex.assert_trees_all_equal(at_once, state)
    assert history["loss"][:4].tolist() == [*losses, 0]


def test_remat_needs_less_memory_for_the_same_step():
    fields = {"model.backbone": "resnet18", "model.width": 8, "batch_size": 32}
    states, sizes = [], []
    for remat in (False, True):
        trainer, epoch = trainer_and_epoch(
            "small:mvmoco_plain", PLAIN | fields | {"model.remat": remat}
        )
        arguments = trainer.initial()[0], {}, epoch, trainer.step_key, 1
        compiled = trainer.steps.lower(*arguments).compile()
        states.append(compiled(*arguments)[0])
        sizes.append(compiled.memory_analysis().temp_size_in_bytes)
    chex.assert_trees_all_close(*states, atol=1e-5)
    assert sizes[1] < 0.8 * sizes[0]


def test_star_targets_share_their_weights():
    chain, star = (trainer_and_epoch(f"small:{p}", {})[0] for p in ("multiview", "multiview_star"))
    assert (len(chain.abstract()[0].targets), len(star.abstract()[0].targets)) == (3, 1)


def drawn(fields):
    config = resolved("small:mvmoco_plain", TINY | fields)
    method = method_of(config)
    views = jax.jit(partial(draw, method, build_views(config), INPUTS))
    return views(jax.random.key(0), [Source(IMAGES, SIZES)] * 3)


def test_each_view_and_each_target_call_is_drawn_afresh():
    views, orders = drawn({"method.symmetric": True})
    assert len(np.unique(views, axis=0)) == 3
    assert len(np.unique([*orders, np.arange(64)], axis=0)) == 4
    assert (jnp.sort(orders) == np.arange(64)).all()


def test_each_view_follows_its_own_recipe():
    nothing = {"augment.crop_area": (1, 1), "augment.crop_aspect": (1, 1), "augment.flip": 0}
    changes = {"augment.jitter": 0, "augment.grey": 0, "augment.views": [{}, {"flip": 1}]}
    views, _ = drawn(nothing | changes)
    for view, expected in zip(views, [IMAGES, IMAGES[:, :, ::-1], IMAGES], strict=True):
        np.testing.assert_allclose(view, expected / 255, atol=1e-6)


def test_the_microscopes_recipe_turns_every_way_and_keeps_the_hue():
    whole = {"augment.crop_area": (1, 1), "augment.crop_aspect": (1, 1)}
    views, _ = drawn(whole | {"augment.recipe": "microscope", "augment.jitter": 0})
    turns = [np.rot90(side, k, (1, 2)) for side in (IMAGES, IMAGES[:, ::-1]) for k in range(4)]
    matches = np.array([[abs(v - t / 255).max((1, 2, 3)) < 1e-5 for t in turns] for v in views])
    assert (matches.sum(axis=1) == 1).all()
    assert matches.sum(axis=(0, 2)).min() >= 12  # of 24 expected

    recipe = build_views(resolved("small", {"augment.recipe": "microscope"}))[0].recipe
    assert (recipe.jitter_strengths[2:], recipe.grey) == ((0, 0), 0)
    fields = {"augment.recipe": "microscope", "augment.grey": 0.2}
    assert build_views(resolved("small", fields))[0].recipe.grey == 0.2


def test_the_even_shuffle_deals_each_group_out_to_all():
    fields = PLAIN | {"model.bn_groups": 4, "batch_size": 32}
    random, even = (
        method_of(resolved("small:mvmoco_plain", fields | {"method.shuffle": shuffle}))
        for shuffle in ("random", "even")
    )
    state, _ = jax.jit(partial(initial_state, random, 3))(jax.random.key(0))
    view, ids = np.float32(IMAGES[:32] / 255), np.arange(32)
    dealt = np.array([8 * (i % 4) + i // 4 for i in ids])  # 0, 8, 16, 24, 1, 9, ...

    def keys(method, order):
        encode = partial(encode_keys, method.targets[0], shard=lambda rows: rows)
        return np.hstack(jax.jit(encode)(state, {}, view, ids, order))

    np.testing.assert_allclose(keys(even, ids), keys(random, dealt), atol=1e-5)
    assert abs(keys(even, ids) - keys(random, ids)).max() > 0.01
