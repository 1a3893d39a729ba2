"""The papers' protocols: their steps against PyTorch, and the command."""

import json
import os
import shutil
import signal
from functools import partial

import jax
import numpy as np
import pytest
from sklearn.metrics import top_k_accuracy_score

from mvmoco_jax import evaluate_workdir
from mvmoco_jax.cli.commands import main
from mvmoco_jax.data.dataset import Images, Split
from mvmoco_jax.evaluate.protocols import PROTOCOLS
from mvmoco_jax.evaluate.supervised import balanced, top_k
from mvmoco_jax.method import supervised
from mvmoco_jax.models.resnet import RESNETS
from mvmoco_jax.monitoring.monitor import Monitor
from mvmoco_jax.optim.schedules import RunLength
from tests.support import (
    assert_same_tree,
    losses,
    results,
    snapshot,
)
from tests.support.pytorch import (
    torch,
    torchvision_resnet,
    variables_of,
    with_trained_looking_norms,
)


@pytest.mark.parametrize(
    ("name", "batch", "rates", "backbone"),
    [
        ("linear_moco", 256, {0: 30, 59: 30, 60: 3, 80: 0.3, 99: 0.3}, 0),
        ("linear_multiview", 16, {0: 30, 59: 30, 60: 3, 80: 0.3, 99: 0.3}, 0),
        ("linear_multiview_128", 128, {0: 30, 59: 30, 60: 3, 80: 0.3, 99: 0.3}, 0),
        ("linear_moco_v3", 1024, {0: 0.4, 30: 0.3, 45: 0.2, 89: 0.000122}, 0),
        ("linear_moco_v3_vit", 1024, {0: 12, 30: 9, 45: 6, 89: 0.003655}, 0),
        ("linear_fast_moco", 4096, {0: 0.799821, 30: 0.589547, 89: 0.000005}, 0),  # by step
        ("finetune", 256, {0: 0.2, 11: 0.2, 12: 0.04, 16: 0.008, 19: 0.008}, 0.01),
        ("finetune_1", 256, {0: 5, 11: 5, 12: 1, 16: 0.2, 19: 0.2}, 0.02),
        ("finetune_10", 256, {0: 0.2, 11: 0.2, 12: 0.04, 16: 0.008, 19: 0.008}, 0.01),
    ],
)
def test_they_have_the_papers_rates(name, batch, rates, backbone):
    protocol = PROTOCOLS[name]
    classifier = protocol.classifier(RESNETS["resnet10"](), 3, RunLength(protocol.epochs, 7))
    assert (protocol.batch_size, protocol.epochs) == (batch, max(rates) + 1)
    assert {e: classifier.rate(7 * e + 6) for e in rates} == pytest.approx(
        rates, abs=1e-6, rel=1e-5
    )
    assert classifier.backbone_share * rates[0] == pytest.approx(backbone)


def small_resnet():
    model = torchvision_resnet("resnet10", "imagenet")
    model.conv1 = torch.nn.Conv2d(3, 2, 7, 2, 3, bias=False)
    model.bn1, model.inplanes, block = torch.nn.BatchNorm2d(2), 2, type(model.layer1[0])
    for i in range(4):
        setattr(model, f"layer{i + 1}", model._make_layer(block, 2 << i, 1, 2 if i else 1))
    return with_trained_looking_norms(model)


@pytest.mark.torch
@pytest.mark.parametrize("name", ["linear_moco", "linear_fast_moco", "finetune_10"])
def test_their_steps_are_pytorchs(name):
    protocol, body, head = PROTOCOLS[name], small_resnet(), torch.nn.Linear(16, 3)
    classifier = protocol.classifier(
        RESNETS["resnet10"](width=2, groups=4), 3, RunLength(protocol.epochs, 9)
    )
    state, frozen = jax.jit(partial(supervised.initial_state, classifier))(
        jax.random.key(0), variables_of(body)
    )
    head.weight.data = torch.tensor(np.array(state.params["head"]["kernel"].T))
    head.bias.data.zero_()
    body.train(bool(protocol.backbone_rate))
    groups = [{"params": body.parameters(), "lr": protocol.backbone_rate}]
    groups += [{"params": head.parameters(), "lr": 0 if protocol.lars else protocol.rate}]
    optimizer, step = (
        torch.optim.SGD(groups, momentum=0.9),
        jax.jit(partial(supervised.update, classifier)),
    )
    for i in range(3):
        images, labels = torch.randn(16, 3, 40, 40), torch.randint(3, (16,))
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(head(body(images)), labels)).backward()
        optimizer.step()
        for weights in head.parameters() if protocol.lars else ():
            momentum, norm = optimizer.state[weights]["momentum_buffer"], weights.data.norm()
            rate = 0.4 * (1 + np.cos(np.pi * i / 810))
            weights.data -= rate * momentum * (0.001 * norm / weights.grad.norm() if norm else 1)
        state, metrics = step(state, frozen, images.permute(0, 2, 3, 1).numpy(), labels.numpy())
        assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-3)
    assert_same_tree(state.backbone(frozen), variables_of(body), 1e-3)
    theirs = {"kernel": head.weight.data.numpy().T, "bias": head.bias.data.numpy()}
    assert_same_tree(state.params["head"], theirs, 1e-5 if protocol.lars else 1e-3)


@pytest.mark.parametrize(
    ("share", "counts"), [(0.1, [33, 33, 10]), (0.01, [3] * 3), (1e-4, [1] * 3)]
)
def test_a_share_of_the_labels_is_balanced_and_always_the_same(share, counts):
    labels = np.repeat([0, 1, 2], [700, 290, 10])
    split = Split(Images.of(np.zeros((1000, 1, 1, 3), np.uint8), "train"), labels)
    chosen = balanced(split, share)
    assert np.bincount(chosen.labels).tolist() == counts
    np.testing.assert_array_equal(labels[chosen.images.ids], chosen.labels)
    np.testing.assert_array_equal(balanced(split, share).images.ids, chosen.images.ids)


@pytest.mark.parametrize("k", [1, 5])
def test_top_k_is_scikit_learns(k):
    random = np.random.default_rng(0)
    scores, labels = random.random((200, 12)), random.integers(0, 12, 200)
    assert top_k(np.argsort(-scores), labels, k) == pytest.approx(
        100 * top_k_accuracy_score(labels, scores, k=k)
    )


def test_a_probe_learns_resumes_exactly_and_leaves_the_run_alone(workdir, monkeypatch, capsys):
    before = snapshot(workdir / "checkpoints"), results(workdir)
    scores = evaluate_workdir(workdir, protocol="linear_multiview", epochs=4)
    assert scores["top1"] > 60  # by chance, a third
    assert scores["top5"] >= scores["top1"]
    assert (scores["step"], scores["labelled_images"]) == (12, 65)
    (trained,) = workdir.glob("protocols/*/step12")
    undisturbed = losses(trained)
    assert len(undisturbed) == 4 * 5
    assert losses(trained.with_name("step0")) != undisturbed
    shutil.rmtree(trained)

    def signalling(monitor, steps, history, observe=Monitor.observe):
        if 7 in steps:
            os.kill(os.getpid(), signal.SIGTERM)
        observe(monitor, steps, history)

    monkeypatch.setattr(Monitor, "observe", signalling)
    command = ["eval", str(workdir), "--protocol=linear_multiview", "--epochs=4"]
    assert main(command) == 128 + signal.SIGTERM
    assert "run the same command again" in capsys.readouterr().err
    assert main(command) == 0
    assert "Resuming from step 8 of 20" in capsys.readouterr().out
    assert losses(trained) == undisturbed
    assert json.loads((workdir / "results-linear_multiview-epochs4.json").read_text()) == scores
    assert (snapshot(workdir / "checkpoints"), results(workdir)) == before


def test_mistakes_are_named(workdir, refusal, tmp_path):
    assert "no epochs or batches" in refusal("eval", workdir, "--epochs=3")
    assert "at least 1" in refusal("eval", workdir, "--protocol=finetune_1", "--batch-size=0")
    assert "at most" in refusal("eval", workdir, "--protocol=finetune_1", f"--epochs={10**20}")
    np.save(tmp_path / "bare.npy", np.zeros((20, 16, 16, 3), np.uint8))
    unlabelled = f"--data={tmp_path / 'bare.npy'}"
    assert "needs labels" in refusal("eval", workdir, "--protocol=finetune_1", unlabelled)
