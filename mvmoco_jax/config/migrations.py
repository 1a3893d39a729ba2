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
    "data.kept_views": 0,
    "data.image_column": "",
    "data.label_column": "",
    "data.bands": (),
    "data.range": (),
    "model.trained_blocks": 0,
    "model.options": "",
    "model.teacher_head": "1024 bn relu",
    "encoder.crop": "centre",
    "encoder.blend": 1.0,
    "method.feature_steps": 0,
    "method.shuffle": "random",
    "method.teacher": "",
    "method.teacher_size": 0,
    "method.teacher_features": 0,
    "method.teacher_weight": 1.0,
    "optimizer.tokens_are_kernels": True,
    "minutes": 0.0,
    "log.wandb": "",
    "log.mlflow": "",
}
# Those of them that the same command now leaves "auto".
_NOW_CHOSEN = (
    "model.options",
    "encoder.size",
    "encoder.crop",
    "method.feature_steps",
    "method.teacher_size",
    "method.teacher_features",
    "optimizer.tokens_are_kernels",
)


def migrate(stored: Fields) -> Fields:
    return _BEFORE_THEY_EXISTED | {"encoder.size": stored["data.image_size"]} | stored


def migrate_data(stored: Fields) -> Fields:
    """What was measured on the data. Without `reading`, the run read it by the first rules."""
    if "reading" in stored:
        return stored
    rest = {name: value for name, value in stored.items() if name != "value_range"}
    return rest | {"reading": 1, "ranges": list(filter(None, [stored.get("value_range")]))}


def migrate_chosen(stored: Fields, chosen: list[str]) -> tuple[str, ...]:
    return (*chosen, *(name for name in _NOW_CHOSEN if name not in stored))
