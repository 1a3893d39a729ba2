"""A run from start to end: claim the workdir, pretrain, evaluate."""

from contextlib import ExitStack
from typing import Any

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import SCORE_NAMES, summarise
from mvmoco_jax.files import PathLike
from mvmoco_jax.interop.files import copy_of
from mvmoco_jax.logging_state import logging_left_alone
from mvmoco_jax.monitoring.monitor import Callback
from mvmoco_jax.monitoring.trackers import tracking
from mvmoco_jax.terminal import describe_skipped, say
from mvmoco_jax.training.budget import epochs_in_time
from mvmoco_jax.training.fit import fit
from mvmoco_jax.training.memory import naming_remedies, remedies
from mvmoco_jax.training.prepare import Prepared, prepare
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir.given_images import stored_images
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import START, Workdir, classifier_name


@logging_left_alone()
def train(
    config: ConfigDict,
    workdir: PathLike,
    callback: Callback | None = None,
    *,
    images: Any = None,
    labels: Any = None,
) -> Results:
    """Pretrains, or continues the run that is in `workdir`, and then evaluates.

    Args:
        config: as from `load_config`.
        workdir: a directory or a gs:// path.
        callback: gets each line of `metrics.jsonl` as a dict, on the first host. If it raises,
            the run saves and ends.
        images: in place of `data.path`: an array, or a sequence of paths, PIL images or arrays.
        labels: one for each of those, or None where there is none. They serve only the scores.

    Returns:
        The content of `results.json`.

    Raises:
        UserError: the settings, the data or the workdir are at fault, or training diverged.
    """
    if images is None and labels is not None:
        raise UserError("labels go with images. For the labels of a folder, set data.labels.")
    place = Workdir(workdir)
    with ExitStack() as stack:
        source = {} if images is None else stack.enter_context(stored_images(place, images, labels))
        return run(prepare(flatten(config) | source, place), place, callback)


@hosts.quiet_unless_primary()
def run(prepared: Prepared, workdir: Workdir, callback: Callback | None = None) -> Results:
    record, dataset, weights, with_epochs = prepared
    if with_epochs and not hosts.gather(workdir.holds_run() and workdir.has_trained())[0]:
        with naming_remedies(remedies(record.settings)):
            record = with_epochs(epochs_in_time(prepared))
    with (
        workdir.claim(record) as record,
        naming_remedies(remedies(record.settings)),
        tracking(record.settings, workdir) as track,
    ):

        def log(line: dict[str, float]) -> None:
            track(dict(line))
            if callback:
                callback(line)

        devices = Devices.for_batch(record.settings.batch_size)
        trainer = Pretrainer(record.settings, record.inputs, record.length, devices)
        evaluator, images = Evaluator(record, trainer, dataset), dataset.train.images
        _introduce(record, dataset, trainer, workdir)
        workdir.note_skipped(dataset.skipped)
        if weights and START not in workdir.storage.names():
            workdir.write(START, copy_of(weights))
        start = weights.variables(record.backbone) if weights else None
        try:
            command = workdir.resume_command
            trained = fit(trainer, workdir, images, start, command, evaluator.quick_scores, log)
            say("Evaluating.")
            blend = hosts.gather(workdir.blend(int(trained.state.step)))[0]
            results, classifier = evaluator.results(trained, start, blend)
        finally:
            if failed := dict(images.failed):
                say(describe_skipped(failed))
                workdir.note_skipped(failed)
        with hosts.shared_errors():
            if blend is None:
                workdir.write_blend(results["blend"])
            if classifier:
                workdir.write(classifier_name(), classifier.to_bytes())
            workdir.write_results(results)
        track(
            {"step": results["step"]}
            | {row: results[row] for row in SCORE_NAMES if results.get(row) is not None}
        )
    say(summarise(results))
    return results


def _introduce(record: RunRecord, dataset: Dataset, trainer: Pretrainer, workdir: Workdir) -> None:
    settings, fields = record.settings, flatten(record.settings)
    say(
        f"{settings.preset} with {settings.model.backbone} on {dataset.name} "
        f"({record.data.images:,} images), {trainer.devices}, {trainer.precision}, in {workdir}"
    )
    if dataset.train.images.array is None:  # the user's own images
        chosen = (f"{name}={fields[name]}" for name in record.chosen if fields[name])
        say(f"Chose {', '.join(chosen) or 'nothing'}.")
    say("\n".join([*dataset.describe(), *trainer.devices.describe_idle()]))
    sizes, stored = dataset.train.images.sizes, settings.data.stored_size
    if stored < settings.encoder.size and sizes is not None and stored in sizes.min(axis=1):
        say(
            f"Scores see large pictures at data.stored_size, {stored}, below encoder.size. "
            "For their full detail, score them with eval --data."
        )
