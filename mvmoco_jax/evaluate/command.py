"""`mvmoco eval`: scores a stored run by any protocol, on any data."""

import re
from pathlib import Path

from mvmoco_jax.config.fields import Fields
from mvmoco_jax.config.schema import MAX_BATCH_SIZE, MAX_EPOCHS
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.data.sources import absolute_labels, load_dataset
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import Diverged, UserError
from mvmoco_jax.evaluate.classifier import StoredClassifier
from mvmoco_jax.evaluate.protocols import PROTOCOLS, QUICK
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.stored import StoredRun, own_dataset
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.evaluate.supervised import ProtocolTrainer
from mvmoco_jax.files import PathLike
from mvmoco_jax.logging_state import logging_left_alone
from mvmoco_jax.terminal import say
from mvmoco_jax.training.memory import naming_remedies
from mvmoco_jax.workdir.backbone import blended
from mvmoco_jax.workdir.workdir import PROTOCOL_RUNS, Workdir, classifier_name


@logging_left_alone()
@hosts.quiet_unless_primary()
@sharing_accelerators()
def evaluate_workdir(
    workdir: PathLike,
    step: int | None = None,
    data: PathLike | None = None,
    protocol: str = QUICK,
    epochs: int | None = None,
    batch_size: int | None = None,
    labels: PathLike | None = None,
    image_column: str = "",
    label_column: str = "",
) -> Results:
    """Scores a checkpoint, prints the scores, and writes them into the workdir.

    Args:
        workdir: the run's directory.
        step: the checkpoint to score, by default the newest.
        data: the path of the images to score on, by default those that the run trained on.
        protocol: "quick", or one of the papers', which trains and resumes when called again.
        epochs: in place of a paper's protocol's own.
        batch_size: likewise.
        labels: as `data.labels`, for the images that are scored on.
        image_column: as `data.image_column`.
        label_column: as `data.label_column`.

    Returns:
        The content of `results.json`. With any option, it is written beside that file.
    """
    changes = _checked_changes(protocol, epochs=epochs, batch_size=batch_size)
    run = StoredRun(Workdir(workdir), step)
    with hosts.shared_errors():
        asked = labels, image_column, label_column
        is_other = bool(data or any(asked))
        dataset = _other_dataset(run, data, *asked) if is_other else own_dataset(run.workdir)
    tags = [] if protocol == QUICK else [protocol, *(f"{n}{v}" for n, v in changes.items())]
    tags += [] if step is None else [f"step{step}"]
    if is_other:
        tags += [re.sub(r"[^\w-]+", "-", dataset.name.lower())[:40], dataset.fingerprint[:6]]
    if protocol == QUICK:
        evaluator = Evaluator(run.record, run.trainer, dataset)
        results, classifier = evaluator.results(run.trained, run.start, run.blend)
    else:
        with naming_remedies("use more devices, or a lower --batch-size"):
            results, classifier = _by_protocol(run, dataset, protocol, changes)
    say(summarise(results))  # first, so that a read-only workdir still shows its scores
    with hosts.shared_errors():
        if classifier:
            run.workdir.write(classifier_name(*tags), classifier.to_bytes())
        say(f"Wrote {run.workdir.write_results(results, *tags)}")
    return results


def _checked_changes(protocol: str, **changes: int | None) -> dict[str, int]:
    given = {name: value for name, value in changes.items() if value is not None}
    if protocol not in (QUICK, *PROTOCOLS):
        raise UserError(f"Unknown protocol {protocol!r}. Choose {QUICK}, {', '.join(PROTOCOLS)}.")
    if given and protocol == QUICK:
        raise UserError("The quick protocol has no epochs or batches. Name a paper's --protocol.")
    for name, most in (("epochs", MAX_EPOCHS), ("batch_size", MAX_BATCH_SIZE)):
        if not 1 <= given.get(name, 1) <= most:
            raise UserError(f"A protocol's {name} must be at least 1, and at most {most:,}.")
    return given


def _by_protocol(
    run: StoredRun, dataset: Dataset, name: str, changes: Fields
) -> tuple[Results, StoredClassifier]:
    trainer = ProtocolTrainer(PROTOCOLS[name]._replace(**changes), run.trainer, dataset)
    settings, images = trainer.settings, len(trainer.train.images)
    (state, frozen, _), step = run.trained, int(run.trained.state.step)
    batch = settings.batch_size
    say(f"{name}: {settings.epochs} epochs of {images:,} images, in batches of {batch}.")
    # Whatever decides a training's result is in the name of its folder.
    data = f"{dataset.fingerprint[:8]}-{images}"
    folder = f"{PROTOCOL_RUNS}/{name}-epochs{settings.epochs}-batch{batch}-{data}"
    if revision := PROTOCOLS[name].revision:
        folder += f"-revision{revision}"
    try:
        encoder = blended(run.start, state.backbone(frozen), run.blend)
        tag = f"step{step}" + f"-blend{run.blend:g}" * (run.blend != 1)
        trained, head = trainer.scores(encoder, Workdir(run.workdir / f"{folder}/{tag}"))
    except Diverged as error:
        raise UserError(f"{error.args[0]} {name}'s rates are too high for this run.") from None
    say(f"Top-1 is {trained['top1']:.1f}%. Now the same for the weights that the run started from.")
    try:
        state, frozen = run.trainer.initial(run.start)
        untrained, _ = trainer.scores(
            state.backbone(frozen), Workdir(run.workdir / f"{folder}/step0")
        )
    except Diverged as error:  # a rate that suits learned features may not suit random ones
        say(f"{error.args[0]} They have no score.")
        untrained = {}
    tuned, inputs = f"{folder}/{tag}" * bool(PROTOCOLS[name].backbone_rate), trainer.inputs
    fitted = head, list(dataset.classes), list[list[int]](), dataset.name
    classifier = StoredClassifier(*fitted, step, inputs.size, inputs.crop, run.blend, tuned)
    results = {
        "step": step,
        "data": dataset.name,
        "protocol": name,
        "epochs": settings.epochs,
        "batch_size": settings.batch_size,
        "labelled_images": images,
        **trained,
        "pretrained": run.start is not None,
        "untrained": {key: untrained.get(key) for key in trained},
    }
    return results, classifier


def _other_dataset(
    run: StoredRun, path: PathLike | None, labels: PathLike | None, images: str, classes: str
) -> Dataset:
    """The images look as they did in training. Their splits and labels are found anew."""
    own, options = run.record.settings.data, run.record.read_options
    # The run's label file is for its own images, wherever they lie now.
    is_own = not path or Path(path).name == Path(own.path).name
    keeps = own.labels in ("folders", "leaves") or (is_own and own.labels != "none")
    if labels or not keeps:
        source = absolute_labels(str(labels or "auto"))
        options = options._replace(labels=source, image_column="", label_column="")
    options = options._replace(
        image_column=str(images or options.image_column),
        label_column=str(classes or options.label_column),
        stored_size=max(options.stored_size, run.record.encoder_inputs.size),
        format1=False,
    )
    dataset = load_dataset(str(path or own.path), own.name, options)
    say("\n".join(dataset.describe()))
    return dataset
