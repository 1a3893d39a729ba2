"""Fast-MoCo, table 4b: multi-crop, patches, and both.

Ours: every crop counts the same in the loss, however many queries it is divided into.
"""

from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/fast_moco:fast_moco",
    {
        "patches": {"no": {"method.grid": 1, "method.subset": 1}, "yes": {}},
        "multi_crop": {"no": {}, "yes": {"method.local_crops": 6, "augment.crop_area": (0.14, 1)}},
    },
    protocol="linear_fast_moco",
)
