"""`mvmoco predict`: each image's class, by the probe that a run's evaluation fitted."""

import shlex
from fnmatch import filter as matching

import jax
import numpy as np

from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.classifier import StoredClassifier
from mvmoco_jax.files import PathLike
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions, require_images
from mvmoco_jax.tables import write_csv
from mvmoco_jax.terminal import first_few, say
from mvmoco_jax.workdir.workdir import CLASSIFIERS, Workdir, classifier_name


@sharing_accelerators()
def predict(
    workdir: PathLike, images: PathLike, out: PathLike, name: str | None, options: EncoderOptions
) -> None:
    require_images(images)
    classifier = _stored(Workdir(workdir), name)
    embedder = Embedder(workdir, options._replace(step=classifier.step, size=classifier.size))
    path = embedder.output_path(out, images)
    names, features, _ = embedder.embed(images)
    best, chances = [], []
    for logits in classifier.probe.logits(features):
        best += logits.argmax(axis=1).tolist()
        chances += np.asarray(jax.nn.softmax(logits).max(axis=1), float).round(4).tolist()
    labels = (classifier.classes[i] for i in best)
    write_csv(path, [("path", "label", "probability"), *zip(names, labels, chances, strict=True)])
    say(f"Wrote the classes of {len(names):,} images to {out}, as learned from {classifier.data}")


def _stored(workdir: Workdir, name: str | None) -> StoredClassifier:
    """By default that of the run's own data, or else the only one."""
    record, found = workdir.record(), matching(workdir.storage.names(), CLASSIFIERS)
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
    encoder = record.settings.encoder.crop, workdir.blend(step) if step else 1
    if is_gone or encoder != (classifier.crop, classifier.blend):
        raise UserError(
            f"{workdir / name} is for an encoder that the run no longer has. "
            f"Fit it again with {command}."
        )
    return classifier
