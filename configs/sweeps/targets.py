"""Multi-view MoCo, section 3.3: one to five chained targets.

Ours: ResNet-50, as in its section 3.1. This section names no network.
"""

from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/multiview_cifar10:multiview",
    {"method.targets": [1, 2, 3, 4, 5]},
    seeds=5,
    protocol="linear_multiview",
)
