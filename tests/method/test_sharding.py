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

from benchmarks.programs import IMAGENET, arguments, trainer_for
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.step import repeat, train_step
from tests.support import ROOT, resolved

ON_ONE_AND_FOUR = """
import json, jax
from unittest.mock import Mock
from benchmarks.programs import collectives, compile_step
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.models.layers import cpu_convolution
from tests.support import TINY, resolved

cpu_convolution.pays_off = Mock(return_value=False)  # as on an accelerator
fields = TINY | {"batch_size": 256, "method.queue_size": 256, "method.targets": 1}
fields |= {"augment.jitter": 0, "data.loader": "streaming"}
cases = (1, 4, "random"), (4, 4, "random"), (4, 1, "random"), (4, 4, "even")
for devices, groups, shuffle in cases:
    fields |= {"model.bn_groups": groups, "method.shuffle": shuffle}
    config = resolved("small:mvmoco_plain", fields)
    step = compile_step(config, Devices(jax.devices()[:devices]), 10_000)
    moved = sum(each.size for each in collectives(step.as_text()))
    print(json.dumps([step.cost_analysis()["flops"], moved]))
"""

WHAT_CROSSES = """
import json, jax
from benchmarks.programs import collectives, compile_step
from mvmoco_jax.distributed.mesh import Devices
from tests.support import TINY, resolved

fields = TINY | {"method.queue_size": 100_000, "augment.jitter": 0, "data.loader": "streaming"}
step = compile_step(resolved("small:PRESET", fields), Devices(), 10_000)
print(json.dumps([shape for each in collectives(step.as_text()) for shape in each.shapes]))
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
    *programs, (even_share, even) = printed_with_four_devices(ON_ONE_AND_FOUR)
    (whole, alone), (share, shuffled), (_, unshuffled) = programs
    assert 0.24 < share / whole < 0.29  # a target that encoded the whole batch would give 0.44
    # Only the shuffle of a key view moves images. No feature map leaves its device.
    view = 256 * 16 * 16 * 3 * 4
    assert alone == 0 < unshuffled < 0.5 * view < view < shuffled < 1.5 * view
    assert 0.24 < even_share / whole < 0.29
    assert shuffled - even > 0.7 * view  # a device receives its own quarter, and not all of it


@pytest.mark.parametrize("preset", ["mvmoco", "mvmoco_plain"])  # with batch negatives, and without
def test_no_queue_crosses_devices(preset):
    (shapes,) = printed_with_four_devices(WHAT_CROSSES.replace("PRESET", preset))
    assert 0 < max(side for shape in shapes for side in shape) < 1000  # a queue has 100,000 rows


@pytest.mark.parametrize(
    ("config", "tensor"),
    [
        ("imagenet:fast_moco", "2048x112x112x3xbf16"),  # four patches of 512 images
        ("papers/moco_v3_vit_small", "12x197x197x"),  # each head's attention
    ],
)
def test_the_imagenet_step_lowers_for_64_accelerators(config, tensor):
    fields = {"precision": "bfloat16", "data.loader": "streaming"}
    trainer = trainer_for(resolved(config, fields, IMAGENET), Devices(), IMAGENET)
    mesh = AbstractMesh((64,), ("batch",))
    replicated, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("batch",)))

    def shard(batch, whole=False):
        return jax.lax.with_sharding_constraint(batch, replicated if whole else split)

    step = partial(train_step, trainer.method, trainer.views, trainer.inputs, shard)
    exported = jax.export.export(jax.jit(partial(repeat, step)), platforms=["tpu", "cuda"])(
        *arguments(trainer, IMAGENET, replicated, split)
    )
    assert (exported.nr_devices, exported.platforms) == (64, ("tpu", "cuda"))
    assert tensor in exported.mlir_module()
