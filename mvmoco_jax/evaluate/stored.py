"""Uses a run from its workdir."""

from collections.abc import Callable, Sequence
from functools import partial

from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.encoder import Encoder, Features
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.runtime.checkpoints import Checkpoint, restore
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.progress import say
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import PathLike, Workdir

PROTOCOLS = ("quick",)


def load_encoder(
    workdir: PathLike, step: int | None = None
) -> Callable[[Images | Sequence[Images]], Features]:
    """A function from uint8 RGB images to float32 embeddings `[images, features]`.

    It takes an array `[images, height, width, 3]`, or a list of images of any sizes. Those that
    do not have the training size are resized and cropped to it. The training data is not needed.

    Args:
        workdir: the run's directory.
        step: the checkpoint to use, by default the newest.
    """
    trainer, checkpoint = _open(Workdir(workdir), step)
    return partial(Encoder(trainer), checkpoint.state)


def evaluate_workdir(
    workdir: PathLike, step: int | None = None, data: PathLike | None = None
) -> Results:
    """Scores a checkpoint, prints the scores, and writes them into the workdir.

    Args:
        workdir: the run's directory.
        step: the checkpoint to score, by default the newest.
        data: the path of the images to score on, by default those that the run trained on.

    Returns:
        The content of `results.json`. With `step` or `data`, it is written beside that file.
    """
    directory = Workdir(workdir)
    record = directory.record()
    dataset = load_dataset(str(data or record.config.data.path), record.config.data.name)
    if not data and dataset.fingerprint != record.data.fingerprint:
        raise UserError(
            f"The data at {record.config.data.path or record.config.data.name} has changed since "
            f"{directory} trained on it. To score on it all the same, name it with --data."
        )
    trainer, checkpoint = _open(directory, step)
    results = Evaluator(trainer, dataset).results(checkpoint)
    tags = [] if step is None else [f"step{step}"]
    if data:
        tags += [dataset.name.lower(), dataset.fingerprint[:6]]
    say(summarise(results))  # first, so that a read-only workdir still shows its scores
    say(f"Wrote {directory.write_results(results, *tags)}")
    return results


def _open(workdir: Workdir, step: int | None) -> tuple[Trainer, Checkpoint]:
    record = workdir.record()
    trainer = Trainer(record.config, record.inputs, record.data.images, Devices())
    return trainer, restore(workdir, trainer.abstract_state(), step)
