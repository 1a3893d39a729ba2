"""A run from start to end: claim the workdir, resume or begin, train, evaluate."""

from collections import ChainMap
from contextlib import closing

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.loop import loader_for, loop
from mvmoco_jax.prepare import Prepared, prepare
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.checkpoints import Checkpoint, resume
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.memory import naming_remedies, remedies
from mvmoco_jax.runtime.record import RunRecord
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import START, PathLike, Workdir
from mvmoco_jax.terminal import describe_skipped, say
from mvmoco_jax.weights.files import to_safetensors
from mvmoco_jax.weights.sources import starting_weights


def train(config: ConfigDict, workdir: PathLike) -> Results:
    """Pretrains, or continues the run that is in `workdir`, and then evaluates.

    Returns:
        The content of `results.json`.

    Raises:
        UserError: the settings, the data or the workdir are at fault, or training diverged.
    """
    return run(prepare(config, Workdir(workdir)), Workdir(workdir))


@hosts.one_voice()
def run(prepared: Prepared, workdir: Workdir) -> Results:
    (record, dataset, start), devices = prepared, Devices()
    with workdir.claim(record) as record, naming_remedies(remedies(record.config)):
        trainer = Trainer(record.config, record.inputs, record.data.images, devices)
        evaluator, failed = Evaluator(trainer, dataset), dataset.train.images.failed
        _introduce(record, dataset, trainer, workdir)
        workdir.note_skipped(dataset.skipped)
        if start and START not in workdir.storage.names():
            workdir.write(START, to_safetensors(start))
        if latest := resume(workdir, trainer.abstract_state()):
            say(f"Resuming from step {latest.state.step} of {trainer.total_steps}.")
        else:
            latest = Checkpoint(trainer.initial_state(start), devices.count)
        try:
            if latest.state.step < trainer.total_steps:
                with closing(loader_for(trainer, dataset.train.images, latest.state)) as loader:
                    command, score = workdir.resume_command, evaluator.quick_scores
                    state = loop(trainer, latest.state, loader, workdir, command, score)
                latest = Checkpoint(state, devices.count)
            say("Evaluating.")
            results = evaluator.results(latest, starting_weights(workdir))
            failed.update(ChainMap(*hosts.gather(failed)))
        finally:
            if failed:
                say(describe_skipped(dict(failed)))
                workdir.note_skipped(dict(failed))
        with hosts.together():
            workdir.write_results(results)
    say(summarise(results))
    return results


def _introduce(record: RunRecord, dataset: Dataset, trainer: Trainer, workdir: Workdir) -> None:
    config, fields = record.config, flatten(record.config)
    say(
        f"{config.preset} with {config.model.backbone} on {dataset.name} "
        f"({record.data.images:,} images), {trainer.devices}, {trainer.precision}, in {workdir}"
    )
    if dataset.train.images.array is None:  # the user's own images
        say(f"Chose {', '.join(f'{name}={fields[name]}' for name in record.chosen) or 'nothing'}.")
    say("\n".join(dataset.describe()))
