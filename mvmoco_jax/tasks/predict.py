"""`mvmoco predict`: each image's class, by the classifier that a run's evaluation fitted."""

import shlex
from fnmatch import filter as matching

import jax
import numpy as np

from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.classifier import StoredClassifier
from mvmoco_jax.files import PathLike
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions, require_images
from mvmoco_jax.inference.export import export_opened
from mvmoco_jax.inference.opening import Opened, open_encoder
from mvmoco_jax.models.family import Head
from mvmoco_jax.tables import write_csv
from mvmoco_jax.terminal import first_few, say
from mvmoco_jax.workdir.checkpoints import restore_backbone
from mvmoco_jax.workdir.workdir import CLASSIFIERS, Workdir, classifier_name


@sharing_accelerators()
def predict(
    workdir: PathLike, images: PathLike, out: PathLike, name: str | None, options: EncoderOptions
) -> None:
    require_images(images)
    classifier, opened = _open(Workdir(workdir), name)
    embedder = Embedder(workdir, options, opened)
    path = embedder.output_path(out, images)
    names, features, _ = embedder.embed(images)
    best, chances = [], []
    for logits in classifier.probe.logits(features):
        best += logits.argmax(axis=1).tolist()
        chances += np.asarray(jax.nn.softmax(logits).max(axis=1), float).round(4).tolist()
    labels = (classifier.classes[i] for i in best)
    write_csv(path, [("path", "label", "probability"), *zip(names, labels, chances, strict=True)])
    say(f"Wrote the classes of {len(names):,} images to {out}, as learned from {classifier.data}")


@sharing_accelerators()
def export_classifier(
    workdir: PathLike, format: str, out: PathLike, name: str, step: int | None, size: int | None
) -> str:
    """As `export`, with the encoder that the classifier was fitted to."""
    if format != "onnx" or (step, size) != (None, None):
        raise UserError("--classifier needs --format onnx, and has its own --step and --size.")
    classifier, opened = _open(Workdir(workdir), name)
    mean, std, kernel, bias = classifier.probe
    head = Head(classifier.classes, mean, 1 / std, kernel, bias)
    return export_opened(workdir, opened, format, out, head)


def _open(workdir: Workdir, name: str | None) -> tuple[StoredClassifier, Opened]:
    """The classifier, and the encoder whose features it takes."""
    classifier = _stored(workdir, name)
    opened = open_encoder(str(workdir), classifier.step, classifier.size)
    model = opened.model._replace(inputs=opened.model.inputs._replace(crop=classifier.crop))
    if classifier.finetuned:
        if not (tuned := Workdir(workdir / classifier.finetuned)).saved_steps():
            raise UserError(f"{tuned} is gone. Fine-tune again, with the same mvmoco eval.")
        model = model._replace(variables=restore_backbone(tuned)[0])
    return classifier, opened._replace(model=model, caution="")


def _stored(workdir: Workdir, name: str | None) -> StoredClassifier:
    """By default that of the run's own data, or else the only one."""
    workdir.record()  # which refuses what is no run
    found = matching(workdir.storage.names(), CLASSIFIERS)
    command = f"mvmoco eval {shlex.quote(str(workdir))}"
    if not found:
        raise UserError(
            f"{workdir} has no classifier yet. To fit one, run {command}, with --data or --labels "
            "if the run had no labels."
        )
    name = name or (found[0] if len(found) == 1 else classifier_name())
    if name not in found:
        raise UserError(f"Choose a classifier with --classifier: {first_few(found)}.")
    content = workdir.storage.read(name) or b""
    try:
        classifier = StoredClassifier.from_bytes(content)
    except ValueError:
        raise UserError(f"{workdir / name} is damaged. Fit it again with {command}.") from None
    step = classifier.step
    is_gone = step and step not in workdir.saved_steps()
    if is_gone or (step and workdir.blend(step) != classifier.blend):
        raise UserError(
            f"{workdir / name} is for an encoder that the run no longer has. "
            f"Fit it again with {command}."
        )
    return classifier
