"""Multi-view MoCo, section 3.1: MoCo against two and three targets, in a star and in a chain."""

from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/multiview_cifar10:multiview",
    {
        "targets": {
            "1 (MoCo)": {"method.targets": 1},
            "2, star": {"preset": "multiview_star", "method.targets": 2},
            "3, star": {"preset": "multiview_star", "method.targets": 3},
            "2, chain": {"method.targets": 2},
            "3, chain": {"method.targets": 3},
        }
    },
    seeds=5,
    protocol="linear_multiview",
)
