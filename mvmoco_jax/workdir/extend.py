"""Carries a run into a new workdir, where it has more epochs."""

import json
import shutil
from dataclasses import replace

from mvmoco_jax.config.fields import (
    Fields,
    check_limits,
    flatten,
    training_differences,
    with_defaults,
)
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import UserError
from mvmoco_jax.workdir import checkpoints
from mvmoco_jax.workdir.workdir import CHECKPOINTS, FROZEN, METRICS, START, TEACHER_KEYS, Workdir


def extend(old: Workdir, new: Workdir, changes: Fields) -> None:
    """Copies the newest checkpoint and what belongs with it, unless `new` has trained already."""
    with hosts.shared_errors():
        record = old.record()
        stored = flatten(record.settings)
        wanted = with_defaults(stored | changes)
        epochs = wanted["epochs"]
        if set(training_differences(stored, wanted)) != {"epochs"} or not (
            isinstance(epochs, int) and epochs > record.settings.epochs
        ):
            raise UserError(
                f"To train {old} further in another --workdir, give --config.epochs above its "
                f"{record.settings.epochs}, and change nothing else that affects training."
            )
        check_limits({"epochs": epochs})
        _, step = checkpoints.restore_backbone(old)
    chosen = tuple(name for name in record.chosen if name != "epochs")
    longer = replace(record, settings=replace(record.settings, epochs=epochs), chosen=chosen)
    with new.claim(longer), hosts.shared_errors():
        if not hosts.is_primary() or new.saved_steps():
            return
        for name in (START, FROZEN, TEACHER_KEYS):
            if content := old.storage.read(name):
                new.write(name, content)
        rows = (json.dumps(row) + "\n" for row in old.metrics() if row["step"] <= step)
        name = f"{CHECKPOINTS}/{step}"
        with old.storage.reading(name) as source, new.storage.writing(name) as target:
            shutil.rmtree(draft := target.with_suffix(".draft"), ignore_errors=True)
            shutil.copytree(source, draft).rename(target)
        new.write(METRICS, "".join(rows).encode())
