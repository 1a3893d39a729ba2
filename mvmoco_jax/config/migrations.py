"""Brings the fields that an earlier release stored up to today's schema."""

from mvmoco_jax.config.fields import Fields

# For each field that a stored run may lack, the value that such a run trained with.
_BEFORE_THEY_EXISTED: Fields = {
    # Added within format 1.
    "data.holdout": 0.0,
    "method.queries": "divide_encode_combine",
    "method.combine_stage": 0,
    "method.local_crops": 0,
    "method.same_view": False,
    "method.every_view": False,
    "optimizer.base_batch_size": 0,
    # Added in format 2.
    "method.objective": "info_nce",
}


def migrate(stored: Fields) -> Fields:
    return _BEFORE_THEY_EXISTED | stored
