"""PyTorch, imported on first use, so that tests marked `torch` can be collected without it."""

import numpy as np
from etils import epy
from PIL import Image

from tests.support import from_torch

with epy.lazy_imports():
    import timm  # noqa: F401
    import torch
    import torchvision
    import transformers  # noqa: F401

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)


def torchvision_resnet(name, stem, **options):
    torch.manual_seed(0)
    models = torchvision.models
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


def exported_features(format, lines, images=IMAGES):
    """Runs the lines that `export` printed."""
    exec(lines, names := {})
    if format == "onnx":
        return names["encode"](images)
    batch = torch.stack([names["prepare"](Image.fromarray(image)) for image in images])
    return names["model"](batch)


def assert_same_features(ours, theirs):
    ours, theirs = (x.detach().numpy() if hasattr(x, "detach") else x for x in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), strict=True)
