"""`update` against four steps of an independent float64 PyTorch program."""

import json
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from mvmoco_jax.config.build import build_method
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.ema import followed
from mvmoco_jax.method.queue import NO_IMAGE, Queues
from mvmoco_jax.method.state import State
from mvmoco_jax.method.update import update
from mvmoco_jax.optim.schedules import RunLength
from tests.support import SHARED, assert_same_tree, from_torch, resolved

TOLERANCE = 2e-4
CASES = ["moco_v1", "moco_v3", "multiview_chain", "multiview_star", "fast_moco"]
CASES += ["mvmoco", "mvmoco_grouped", "mvmoco_symmetric"]

pytestmark = pytest.mark.shared


def method_of(case):
    def head(layers):
        return ", ".join(f"{outputs} {words}" for outputs, words in layers)

    config = resolved(
        "cifar10:mvmoco_plain",
        {
            "model.backbone": "resnet10",
            "model.width": case["width"],
            "model.stem": "cifar",
            "model.bn_groups": case["groups"],
            "model.projector": head(case["projector"]),
            "model.predictor": head(case["predictor"]),
            "method.targets": case["targets"],
            "method.topology": "chain" if case["chain"] else "star",
            "method.momentum": case["ema"],
            "method.negatives": "queue" if case["queue"] else "batch",
            "method.queue_size": case["queue"],
            "method.mask_own_image": case["mask_own"],
            "method.grid": case["grid"],
            "method.subset": case["subset"],
            "method.symmetric": case["symmetric"],
            "method.temperature": case["temperature"],
            "optimizer.schedule": "constant",
            "optimizer.learning_rate": case["lr"],
            "optimizer.momentum": case["sgd_momentum"],
            "optimizer.weight_decay": case["weight_decay"],
            "optimizer.clip_norm": case["clip"],
        },
    )
    return replace(
        build_method(config, RunLength(1, case["steps"]), "float32"), loss_scale=case["scale"]
    )


def variables(trace, prefix):
    names = [name for name in trace if name.startswith(prefix)]
    return from_torch({name.removeprefix(prefix): trace[name] for name in names})


def first_state(case, method, trace):
    online = variables(trace, "initial/online/")
    params, queues = online["params"], None
    if case["queue"]:
        keys = tuple(trace["initial/queues"].astype(np.float32))
        queues = Queues(keys, np.full(case["queue"], NO_IMAGE, np.int32), np.int32(0))
    targets = (followed(params),) * (case["targets"] if case["chain"] else 1)
    optimizer = method.optimizer.init(params)
    return State(np.int32(0), params, online["batch_stats"], optimizer, targets, queues)


@pytest.mark.parametrize("name", CASES)
def test_update_follows_the_trace(name):
    cases = json.loads((SHARED / "golden/cases.json").read_text())
    assert cases.keys() == set(CASES)
    case, trace = cases[name], dict(np.load(SHARED / f"golden/{name}.npz"))
    method = method_of(case)
    devices = Devices(jax.devices()[:1])
    step = devices.jit(partial(update, method))
    state = jax.device_put(first_state(case, method, trace), devices.replicated)

    losses = []
    for views, ids, orders in zip(trace["views"], trace["ids"], trace["orders"], strict=True):
        if case["symmetric"]:  # the traces give the first target one order for both its calls
            orders = np.concatenate([orders, orders[:1]])
        state, metrics = step(state, {}, list(views / np.float32(127.5) - 1), ids, orders)
        losses.append(metrics["loss"])

    np.testing.assert_allclose(losses, trace["loss"], rtol=TOLERANCE, atol=TOLERANCE)
    online = {"params": state.params, "batch_stats": state.batch_stats}
    assert_same_tree(online, variables(trace, "final/online/"), TOLERANCE)
    for i in range(case["targets"]):
        target = {"params": state.targets[i if case["chain"] else 0]}
        assert_same_tree(target, variables(trace, f"final/target{i}/"), TOLERANCE)
    if case["queue"]:
        np.testing.assert_allclose(
            state.queues.keys, trace["final/queues"], rtol=TOLERANCE, atol=TOLERANCE
        )


@pytest.mark.usefixtures("optimised", "cpu_convolution_at_any_size")
def test_so_does_the_cpus_own_convolution_when_optimised():
    test_update_follows_the_trace("mvmoco")
