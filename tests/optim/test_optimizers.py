"""The optimisers and schedules against PyTorch's."""

import jax
import numpy as np
import optax
import pytest

from mvmoco_jax.config.build import build_optimizer, build_rate
from mvmoco_jax.optim.muon import orthogonalise, orthogonalise_by_gram, orthogonalise_together
from mvmoco_jax.optim.schedules import RunLength, momentum_schedule
from tests.support import assert_same_tree, resolved
from tests.support.pytorch import torch

pytestmark = pytest.mark.torch

STEPS, RATE, DECAY = 6, 0.3, 0.05


def tree(seed):
    random = np.random.default_rng(seed)
    return {
        part: {"kernel": random.random((3, 2), np.float32), "bias": random.random(2, np.float32)}
        for part in ("backbone", "predictor")
    }


def config_with(epochs, **optimizer):
    fields = {"learning_rate": RATE, "weight_decay": DECAY} | optimizer
    return resolved(
        "cifar10:mvmoco_plain",
        {"epochs": epochs} | {f"optimizer.{k}": v for k, v in fields.items()},
    )


def ours(**fields):
    optimizer, params = build_optimizer(config_with(STEPS, **fields), RunLength(STEPS, 1)), tree(0)
    state = optimizer.init(params)
    for step in range(STEPS):
        updates, state = optimizer.update(tree(step + 1), state, params)
        params = optax.apply_updates(params, updates)
    return params


def theirs(make, *, before_step=lambda optimizer, tensors: None):
    params = jax.tree.map(torch.tensor, tree(0))
    tensors = jax.tree.leaves(params)
    optimizer = make([{"params": [tensor]} for tensor in tensors])
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(STEPS):
        for tensor, grad in zip(tensors, jax.tree.leaves(tree(step + 1)), strict=True):
            tensor.grad = torch.tensor(grad)
        before_step(optimizer, tensors)
        optimizer.step()
        cosine.step()
    return jax.tree.map(np.asarray, params)


def sgd(groups, decay=DECAY):
    return torch.optim.SGD(groups, RATE, momentum=0.9, weight_decay=decay)


def test_sgd():
    assert_same_tree(ours(), theirs(sgd), 1e-5)


def test_sgd_with_clipping_and_a_constant_rate_for_the_predictor():
    def as_fast_moco(optimizer, tensors):
        torch.nn.utils.clip_grad_norm_(tensors, 1.0)
        for group in optimizer.param_groups[2:]:
            group["lr"] = RATE

    expected = theirs(sgd, before_step=as_fast_moco)
    assert_same_tree(ours(clip_norm=1.0, constant_predictor_rate=True), expected, 1e-5)


def test_adamw():
    expected = theirs(lambda groups: torch.optim.AdamW(groups, RATE, weight_decay=DECAY))
    assert_same_tree(ours(name="adamw"), expected, 1e-4)


def test_lars_is_sgd_on_trusted_gradients_and_spares_biases():
    def trust(_, tensors):
        for weight in (tensor for tensor in tensors if tensor.ndim > 1):
            direction = weight.grad + DECAY * weight
            weight.grad = direction * 0.1 * weight.norm() / direction.norm()

    expected = theirs(lambda groups: sgd(groups, decay=0), before_step=trust)
    assert_same_tree(ours(name="lars", trust=0.1, decay_norms_and_biases=False), expected, 1e-5)


def warm_cosine(optimizer):
    parts = [
        torch.optim.lr_scheduler.LinearLR(optimizer, 0.25, total_iters=8),
        torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 32),
    ]
    return torch.optim.lr_scheduler.SequentialLR(optimizer, parts, [8])


@pytest.mark.parametrize(
    ("fields", "make", "every"),
    [
        ({"warmup_epochs": 2, "warmup_from": 0.25}, warm_cosine, 1),
        (
            {"schedule": "cosine_by_epoch"},
            lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 10),
            4,
        ),
        ({"schedule": "step"}, lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [6, 8], 0.1), 4),
    ],
)
def test_rates(fields, make, every):
    rate = build_rate(config_with(10, **fields), RunLength(10, 4))
    optimizer = sgd([torch.zeros(1)])
    scheduler = make(optimizer)
    for step in range(40):
        assert rate(step) == pytest.approx(scheduler.get_last_lr()[0], abs=1e-6), step
        optimizer.step()
        if (step + 1) % every == 0:
            scheduler.step()


def test_cosine_momentum_rises_to_one():
    momentum = momentum_schedule("cosine", 0.9, total_steps=60)
    np.testing.assert_allclose([momentum(s) for s in (0, 20, 30, 60)], [0.9, 0.925, 0.95, 1], 1e-6)


def test_muon_with_a_linear_decay():
    def tensors(seed):
        random = np.random.default_rng(seed)
        shapes = {"wide": (6, 20), "conv": (3, 3, 4, 8), "bias": (8,)}
        return {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}

    def as_torch(x):
        return torch.tensor(x.reshape(-1, x.shape[-1]).T if x.ndim > 1 else x)

    optimizer = build_optimizer(
        config_with(STEPS, name="muon", schedule="linear"), RunLength(STEPS, 1)
    )
    params, step = {"backbone": tensors(0)}, jax.jit(optimizer.update)
    state, start = optimizer.init(params), tensors(0)
    wide, conv, bias = expected = [as_torch(x) for x in start.values()]
    muon = torch.optim.Muon([wide, conv], RATE, DECAY, momentum=0.9)
    adam = torch.optim.AdamW([bias], 0.4 * RATE, weight_decay=DECAY / 0.4)
    decays = [torch.optim.lr_scheduler.LinearLR(each, 1, 0, STEPS) for each in (muon, adam)]
    for i in range(STEPS):
        updates, state = step({"backbone": tensors(i + 1)}, state, params)
        params = optax.apply_updates(params, updates)
        for tensor, grad in zip(expected, tensors(i + 1).values(), strict=True):
            tensor.grad = as_torch(grad)
        for each in (muon, adam, *decays):
            each.step()
    for name, tensor in zip(start, expected, strict=True):
        moved = (tensor - as_torch(start[name])).norm()
        error = (tensor - as_torch(np.asarray(params["backbone"][name]))).norm()
        assert error < (1e-4 if name == "bias" else 0.03) * moved  # PyTorch's Muon is in bfloat16


def test_muon_moves_a_class_token_as_it_does_a_bias():
    optimizer = build_optimizer(config_with(STEPS, name="muon"), RunLength(STEPS, 1))
    bias = np.float32(np.random.default_rng(0).normal(size=8))
    tree = {"backbone": {"bias": bias, "cls_token": bias[None, None]}}
    moved = optimizer.update(tree, optimizer.init(tree), tree)[0]["backbone"]
    assert moved["bias"].all()
    np.testing.assert_array_equal(moved["cls_token"][0, 0], moved["bias"])


def test_adamw_does_not_get_sgds_rate():
    optimizer = resolved("small", {"optimizer.name": "adamw"}).optimizer
    assert (optimizer.learning_rate, optimizer.weight_decay) == (1e-3, 0.05)


def test_layers_orthogonalised_together_move_as_they_do_alone():
    random = np.random.default_rng(0)
    shapes = [(3, 3, 3, 16), (3, 3, 16, 16), (1, 1, 16, 32), (64, 16), (8, 8)]
    kernels = [np.float32(random.normal(size=shape) * 10.0**-i) for i, shape in enumerate(shapes)]
    for kernel, together in zip(kernels, jax.jit(orthogonalise_together)(kernels), strict=True):
        alone = orthogonalise(kernel)
        assert np.linalg.norm(together - alone) < 0.1 * np.linalg.norm(alone)  # bfloat16's rounding


@pytest.mark.parametrize("decades", [0, 3, 8])
def test_the_gram_matrix_gives_the_same_direction_at_any_condition(decades):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(288, 32)), False)
    kernel = np.float32(left * np.logspace(0, -decades, 32) @ right).reshape(3, 3, 32, 32)
    plain = orthogonalise(kernel)
    assert np.linalg.norm(orthogonalise_by_gram(kernel) - plain) < 1e-3 * np.linalg.norm(plain)
