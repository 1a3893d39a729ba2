"""Each ResNet against torchvision's."""

from functools import partial

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mvmoco_jax.models.resnet import RESNETS
from tests.support import assert_same_tree, from_torch, from_torch_extra

torch = from_torch_extra("torch")
models = from_torch_extra("torchvision.models")


def torchvision_resnet(name, stem, **options):
    torch.manual_seed(0)
    if name == "resnet10":
        model = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], **options)
    else:
        model = models.get_model(name, **options)
    model.fc = torch.nn.Identity()
    if stem == "cifar":
        model.conv1 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.maxpool = torch.nn.Identity()
    return model


def with_trained_looking_norms(model):
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Small last scales keep a hundred layers from amplifying rounding.
            module.weight.data.uniform_(*((0.1, 0.3) if name.endswith("bn3") else (0.5, 1.2)))
            module.bias.data.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return model


def variables_of(model):
    return from_torch({name: value.clone() for name, value in model.state_dict().items()})


def assert_same_features(ours, theirs):
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), strict=True)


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
        return middle, resnet.encode(middle, True, start=2), resnet(x, True)

    start = jax.jit(partial(RESNETS["resnet10"](width=2).init_with_output, method=both))
    images = np.random.default_rng(0).random((4, 32, 32, 3))
    (middle, apart, whole), _ = start(jax.random.key(0), images)
    assert middle.shape == (4, 4, 4, 4)
    np.testing.assert_allclose(apart, whole, atol=1e-5)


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
