"""What the compiler makes of the step on many devices."""

import json
import os
import subprocess
import sys
from functools import partial

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from benchmarks.scaling import IMAGES, arguments
from mvmoco_jax import load_config
from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.core.step import repeat, train_step
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.trainer import Trainer
from tests.support import ROOT

ON_ONE_AND_FOUR = """
import json, jax
from benchmarks.scaling import collectives, compile_step
from mvmoco_jax.runtime.devices import Devices
from tests.support import TINY, configured

fields = TINY | {"batch_size": 256, "method.queue_size": 256, "method.targets": 1}
fields |= {"augment.jitter": 0}
for devices, groups in ((1, 4), (4, 4), (4, 1)):
    config = configured("small:mvmoco_plain", fields | {"model.bn_groups": groups})
    step = compile_step(config, Devices(jax.devices()[:devices]))
    print(json.dumps([step.cost_analysis()["flops"], sum(n for _, n in collectives(step))]))
"""


def test_each_device_encodes_only_its_share():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", ON_ONE_AND_FOUR], cwd=ROOT, env=env)
    (whole, alone), (share, shuffled), (_, unshuffled) = map(json.loads, output.splitlines())
    assert 0.24 < share / whole < 0.29  # a target that encoded the whole batch would give 0.44
    # Only the shuffle of a key view moves images. No feature map leaves its device.
    view = 256 * 16 * 16 * 3 * 4
    assert alone == 0 < unshuffled < 0.5 * view < view < shuffled < 1.5 * view


def test_the_imagenet_step_lowers_for_64_accelerators():
    config = load_config("imagenet:fast_moco")
    config.precision = "bfloat16"
    mesh, inputs = AbstractMesh((64,), ("batch",)), InputFormat(224, (0.5,) * 3, (0.25,) * 3)
    replicated, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("batch",)))
    trainer = Trainer(config, inputs, IMAGES, Devices())
    shard = partial(jax.lax.with_sharding_constraint, shardings=split)
    step = partial(train_step, trainer.method, trainer.views, inputs, shard)
    exported = jax.export.export(jax.jit(partial(repeat, step)), platforms=["tpu", "cuda"])(
        *arguments(trainer, replicated, split)
    )
    assert (exported.nr_devices, exported.platforms) == (64, ("tpu", "cuda"))
    assert "tensor<2048x112x112x3xbf16>" in exported.mlir_module()  # four patches of 512 images
