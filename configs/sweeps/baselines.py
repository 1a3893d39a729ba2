"""A search over crop, rate and momentum for the default's two rivals. No paper has this table."""

from itertools import product

from mvmoco_jax.config.fields import Fields
from mvmoco_jax.sweep import Sweep

CROPS = (0.2, 0.5, 0.8)
FACTORS = (1, 3, 9)  # of the preset's own rate, and of its own 1 - momentum


def trial(crop: float, rate: int, pace: int) -> tuple[str, Fields]:
    return f"crop {crop}, rate {rate}x, pace {pace}x", {
        "augment.crop_area": (crop, 1.0),
        "optimizer.learning_rate": lambda config: round(rate * config.optimizer.learning_rate, 4),
        "method.momentum": lambda config: round(1 - pace * (1 - config.method.momentum), 4),
    }


SWEEP = Sweep(
    "small",
    {
        # Each takes as long as the config's epochs of `mvmoco`.
        "baseline": {
            "moco_v2": {"preset": "moco_v2", "epochs": lambda config: 2 * config.epochs},
            "fast_moco": {"preset": "fast_moco", "model.bn_groups": 1},
        },
        # A Latin square: in nine runs, each value meets each value of the other fields once.
        "trial": dict(
            trial(CROPS[(i + j) % 3], FACTORS[i], FACTORS[j])
            for i, j in product(range(3), repeat=2)
        ),
    },
    fields={"data.holdout": 0.2, "optimizer.schedule": "linear", "optimizer.warmup_epochs": 0.5},
)
