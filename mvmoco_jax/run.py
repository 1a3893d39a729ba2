"""A run from start to end: claim the workdir, pretrain, evaluate."""

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.files import PathLike
from mvmoco_jax.interop.files import copy_of
from mvmoco_jax.logging_state import logging_left_alone
from mvmoco_jax.monitoring.monitor import Callback
from mvmoco_jax.terminal import describe_skipped, say
from mvmoco_jax.training.fit import fit
from mvmoco_jax.training.memory import naming_remedies, remedies
from mvmoco_jax.training.prepare import Prepared, prepare
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import START, Workdir, classifier_name


@logging_left_alone()
def train(config: ConfigDict, workdir: PathLike, callback: Callback | None = None) -> Results:
    """Pretrains, or continues the run that is in `workdir`, and then evaluates.

    Args:
        config: as from `load_config`.
        workdir: a directory or a gs:// path.
        callback: gets each line of `metrics.jsonl` as a dict, on the first host. If it raises,
            the run saves and ends.

    Returns:
        The content of `results.json`.

    Raises:
        UserError: the settings, the data or the workdir are at fault, or training diverged.
    """
    return run(prepare(flatten(config), Workdir(workdir)), Workdir(workdir), callback)


@hosts.quiet_unless_primary()
def run(prepared: Prepared, workdir: Workdir, callback: Callback | None = None) -> Results:
    record, dataset, weights = prepared
    with workdir.claim(record) as record, naming_remedies(remedies(record.settings)):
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
            trained = fit(
                trainer, workdir, images, start, command, evaluator.quick_scores, callback
            )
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
