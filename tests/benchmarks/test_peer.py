"""The PyTorch peer does the work that ours does, and the benchmark runs. Nothing here is timed."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from etils import epy

from benchmarks import ours
from benchmarks.cases import PRESETS, Case, case
from benchmarks.contest import Entry, contest
from mvmoco_jax.method.ema import followed
from mvmoco_jax.method.queue import Queues
from mvmoco_jax.method.state import State
from mvmoco_jax.method.update import update
from tests.support import ROOT, TINY, from_torch, method_of, resolved
from tests.support.pytorch import torch

with epy.lazy_imports():
    from benchmarks.peer import pipeline, step

pytestmark = pytest.mark.torch

# With four channels, PyTorch 2.14 gets a channels-last gradient wrong on CPUs without AVX-512.
SHRUNK = TINY | {"model.width": 8, "method.queue_size": 32, "optimizer.schedule": "constant"}
SHRUNK |= {"optimizer.warmup_epochs": 0, "method.feature_steps": 0}


class Unrounded:
    def __getattr__(self, name):
        return getattr(torch, name.replace("bfloat16", "float32"))


@pytest.mark.parametrize("preset", ["mvmoco_plain", "fast_moco", "mvmoco"])
def test_the_tuned_step_has_our_losses(preset, monkeypatch):
    # Its Muon would round, by one of these in each version.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    monkeypatch.setitem(torch.optim.Muon.__init__.__globals__, "torch", Unrounded())
    config = resolved(f"small:{preset}", SHRUNK | {"model.bn_groups": 1})
    torch.manual_seed(0)
    peer, method = step.TunedStep(config, torch.device("cpu")), method_of(config, 9)
    tensors = peer.method.online.state_dict() | peer.method.predictor.state_dict(
        prefix="predictor."
    )
    params, statistics = map(
        jax.tree.map(np.copy, from_torch(tensors)).get, ("params", "batch_stats")
    )
    queues = Queues(tuple(peer.queues.numpy().copy()), np.full(32, -1, np.int32), np.int32(0))
    targets, optimizer = (followed(params),) * 2, method.optimizer.init(params)
    state = State(0, params, statistics, optimizer, targets, queues if method.queue_size else None)

    ids, learn = np.arange(16, dtype=np.int32), jax.jit(partial(update, method))
    shape = 3, method.pairing.views, 16, 16, 16, 3
    for views in np.random.default_rng(0).standard_normal(shape, np.float32):
        state, metrics = learn(
            state, {}, list(views), ids, np.tile(ids, (len(method.pairing.keys), 1))
        )
        loss = peer(list(torch.tensor(views).permute(0, 1, 4, 2, 3)), torch.tensor(ids).long())
        assert float(loss) == pytest.approx(float(metrics["loss"]), rel=1e-3)


@pytest.mark.parametrize("preset", PRESETS)
def test_arithmetic_counts_the_views_and_the_gradients(preset):
    resnet18 = case("resnet18", preset, on_cpu=True).changed({"optimizer.name": "sgd"})
    # ResNet-18 takes 0.556 G multiply-adds for a CIFAR image. Gradients cost two passes more.
    passes = {"moco_v2": 4, "moco_v3": 8, "fast_moco": 8, "mvmoco_plain": 6, "mvmoco": 8}[preset]
    assert step.arithmetic(resnet18) == pytest.approx(passes * 128 * 1.112e9, rel=0.02)


def test_a_contest_gives_each_entry_a_time_for_each_round():
    case = Case(resolved("small:mvmoco_plain", SHRUNK), images=48, steps=2)
    entries = [
        Entry("ours", partial(ours.epoch, case)),
        Entry("lightly", partial(pipeline.prepare, case, "float32")),
    ]
    results = contest(entries, rounds=2)
    assert [(r.entry.name, len(r.seconds)) for r in results] == [("ours", 2), ("lightly", 2)]
    assert all(result.peak_bytes > 10**8 for result in results)


def test_the_command_names_its_parts():
    usage = subprocess.check_output([sys.executable, "-m", "benchmarks", "-h"], cwd=ROOT, text=True)
    assert "epochs,steps,presets,patches,targets,dispatch,growth,start" in usage
