"""The workdir of a run that was given none."""

import hashlib
from pathlib import Path

from mvmoco_jax.config.fields import Fields, training_differences
from mvmoco_jax.errors import UserError
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import Workdir

RUNS = Path("runs")


def default_workdir(name: str, base: Fields, record: RunRecord) -> Workdir:
    """`runs/<name>-<preset>`, with a hash of whatever was changed from `base` and affects training.

    Data counts by its fingerprint, so a run is found again after its data has moved.
    """
    fields, stem = record.requested, f"{name}-{record.settings.preset}"
    changes = {field: new for field, (_, new) in training_differences(base, fields).items()}
    if _data(fields) != _data(base):
        changes["data"] = record.data.fingerprint
    if not changes:
        return Workdir(RUNS / stem)
    workdir = Workdir(RUNS / f"{stem}-{digest(changes)[:6]}")
    if not workdir.holds_run():
        # Data that changed in place must meet its run and be refused, not quietly start another.
        for sibling in sorted(RUNS.glob("*")):
            if sibling.name.startswith(stem) and _same_command(Workdir(sibling), fields):
                return Workdir(sibling)
    return workdir


def digest(fields: Fields) -> str:
    """Stored runs are found by it, so it must stay as it is."""
    return hashlib.sha256(repr(sorted(fields.items())).encode()).hexdigest()


def _data(fields: Fields) -> tuple[str, str]:
    return fields["data.path"], fields["data.name"]


def _same_command(workdir: Workdir, fields: Fields) -> bool:
    try:
        stored = workdir.record().requested
    except UserError:
        return False
    return _data(stored) == _data(fields) and not training_differences(stored, fields)
