"""What the compiler makes of the step on many devices."""

import json
import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from benchmarks.scaling import IMAGES, arguments
from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.step import repeat, train_step
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.pretrain import Pretrainer
from tests.support import ROOT, resolved

ON_ONE_AND_FOUR = """
import json, jax
from benchmarks.scaling import collectives, compile_step
from mvmoco_jax.distributed.mesh import Devices
from tests.support import TINY, method_of, resolved

fields = TINY | {"batch_size": 256, "method.queue_size": 256, "method.targets": 1}
fields |= {"augment.jitter": 0}
for devices, groups in ((1, 4), (4, 4), (4, 1)):
    config = resolved("small:mvmoco_plain", fields | {"model.bn_groups": groups})
    step = compile_step(config, Devices(jax.devices()[:devices]))
    print(json.dumps([step.cost_analysis()["flops"], sum(n for _, n in collectives(step))]))
"""

THE_DEFAULT_UPDATES = """
import json, jax, numpy as np
from functools import partial
from jax.flatten_util import ravel_pytree
from mvmoco_jax.method.step import initial_state
from mvmoco_jax.method.update import update
from mvmoco_jax.distributed.mesh import Devices
from tests.support import TINY, method_of, resolved

fields = {"model.bn_groups": 1, "optimizer.name": "muon", "optimizer.warmup_epochs": 0}
method = method_of(resolved("small", TINY | fields, images=64), 4)
start, _ = jax.jit(partial(initial_state, method, 3))(jax.random.key(0))
views, ids = np.random.default_rng(0).normal(size=(2, 16, 16, 16, 3)), np.arange(16)
orders = np.stack([ids] * 2)
for count in (1, 4):
    devices = Devices(jax.devices()[:count])
    step = devices.jit(partial(update, method, shard=devices.shard))
    state, metrics = step(start, {}, jax.device_put([*views], devices.split), ids, orders)
    moved = ravel_pytree(state.params)[0] - ravel_pytree(start.params)[0]
    print(json.dumps([each.tolist() for each in (metrics["loss"], *state.queues.keys, moved)]))
"""


def printed_with_four_devices(program):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=env)
    return [json.loads(line) for line in output.splitlines()]


def test_the_default_preset_makes_the_same_update_on_four_devices():
    one, four = printed_with_four_devices(THE_DEFAULT_UPDATES)
    (loss, *keys, moved), (loss_4, *keys_4, moved_4) = one, four
    assert loss_4 == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(keys_4, keys, atol=1e-5)
    # Rounding may flip a ReLU, and Muon magnifies what that does to the gradient.
    assert np.linalg.norm(np.subtract(moved_4, moved)) < 0.01 * np.linalg.norm(moved)


def test_each_device_encodes_only_its_share():
    (whole, alone), (share, shuffled), (_, unshuffled) = printed_with_four_devices(ON_ONE_AND_FOUR)
    assert 0.24 < share / whole < 0.29  # a target that encoded the whole batch would give 0.44
    # Only the shuffle of a key view moves images. No feature map leaves its device.
    view = 256 * 16 * 16 * 3 * 4
    assert alone == 0 < unshuffled < 0.5 * view < view < shuffled < 1.5 * view


def test_the_imagenet_step_lowers_for_64_accelerators():
    config = resolved("imagenet:fast_moco", {"precision": "bfloat16"}, IMAGES)
    mesh, inputs = AbstractMesh((64,), ("batch",)), InputFormat(224, (0.5,) * 3, (0.25,) * 3)
    replicated, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("batch",)))
    trainer = Pretrainer(config, inputs, RunLength.of(100, IMAGES, 512), Devices())
    shard = partial(jax.lax.with_sharding_constraint, shardings=split)
    step = partial(train_step, trainer.method, trainer.views, inputs, shard)
    exported = jax.export.export(jax.jit(partial(repeat, step)), platforms=["tpu", "cuda"])(
        *arguments(trainer, replicated, split)
    )
    assert (exported.nr_devices, exported.platforms) == (64, ("tpu", "cuda"))
    assert "tensor<2048x112x112x3xbf16>" in exported.mlir_module()  # four patches of 512 images
