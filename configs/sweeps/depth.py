"""Multi-view MoCo, section 3.2: deeper networks, with one target (MoCo) and with three."""

from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/multiview_cifar10:multiview",
    {"model.backbone": ["resnet18", "resnet34", "resnet50"], "method.targets": [1, 3]},
    seeds=5,
    protocol="linear_multiview",
)
