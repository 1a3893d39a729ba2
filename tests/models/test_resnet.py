"""Each ResNet against torchvision's."""

from functools import partial

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mvmoco_jax.models.resnet import RESNETS
from tests.support import assert_same_tree
from tests.support.pytorch import (
    assert_same_features,
    torch,
    torchvision_resnet,
    variables_of,
    with_trained_looking_norms,
)


@pytest.mark.torch
@pytest.mark.parametrize(("stem", "shape"), [("cifar", (12, 10)), ("imagenet", (48, 37))])
@pytest.mark.parametrize("name", RESNETS)
def test_same_function_as_torchvision(name, stem, shape):
    theirs = with_trained_looking_norms(torchvision_resnet(name, stem)).eval()
    images = torch.randn(2, 3, *shape)
    ours = RESNETS[name](stem=stem)
    apply = jax.jit(partial(ours.apply, train=False))
    features = apply(variables_of(theirs), images.permute(0, 2, 3, 1).numpy())
    assert_same_features(features, theirs(images))
    assert features.shape[1] == ours.features


@pytest.mark.torch
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_training_mode_and_running_statistics(name):
    theirs = with_trained_looking_norms(torchvision_resnet(name, "imagenet"))
    images = torch.randn(4, 3, 64, 64)
    apply = jax.jit(partial(RESNETS[name]().apply, train=True, mutable="batch_stats"))
    features, updated = apply(variables_of(theirs), images.permute(0, 2, 3, 1).numpy())
    assert_same_features(features, theirs(images))
    assert_same_tree(updated["batch_stats"], variables_of(theirs)["batch_stats"], 1e-4)


def test_the_stages_can_be_run_apart():
    def both(resnet, x):
        middle = resnet.stages(x, True, stop=2)
        return middle, resnet.stages(middle, True, start=2).mean(axis=(1, 2)), resnet(x, True)

    start = jax.jit(partial(RESNETS["resnet10"](width=2).init_with_output, method=both))
    images = np.random.default_rng(0).random((4, 32, 32, 3))
    (middle, apart, whole), _ = start(jax.random.key(0), images)
    assert middle.shape == (4, 4, 4, 4)
    np.testing.assert_allclose(apart, whole, atol=1e-5)


@pytest.mark.torch
def test_starts_from_the_same_distribution():
    theirs = variables_of(torchvision_resnet("resnet10", "imagenet", zero_init_residual=True))
    model = RESNETS["resnet10"](zero_last_scale=True)
    ours = jax.jit(partial(model.init, train=True))(jax.random.key(0), np.zeros((2, 8, 8, 3)))
    ours, theirs = flatten_dict(ours), flatten_dict(theirs)
    assert ours.keys() == theirs.keys()
    for name, value in ours.items():
        if name[-1] == "kernel":
            assert value.std() == pytest.approx(theirs[name].std(), rel=0.04)
            assert np.abs(value).max() > 3 * value.std()  # not truncated
        else:
            np.testing.assert_array_equal(value, theirs[name])
