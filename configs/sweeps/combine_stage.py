"""Fast-MoCo, figure 3a: where two or four patches are combined.

Ours: before pooling, two patches are stitched into the halves of a view.
"""

from mvmoco_jax.config.fields import Fields
from mvmoco_jax.sweep import Sweep


def stitched(stage: int) -> Fields:
    return {"method.queries": "divide_combine_encode", "method.combine_stage": stage}


SWEEP = Sweep(
    "papers/fast_moco:fast_moco",
    {
        "method.subset": [2, 4],
        "stage": {"input": stitched(0), **{str(n): stitched(n) for n in (1, 2, 3)}, "pooled": {}},
    },
    protocol="linear_fast_moco",
)
