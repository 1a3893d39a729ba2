"""Runs one of the papers' protocols. Each training in it is a small run that resumes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from mvmoco_jax.augment.recipes import View
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.schema import MAX_STEPS
from mvmoco_jax.data.dataset import Dataset, Split
from mvmoco_jax.data.loaders import resident
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import Diverged, UserError
from mvmoco_jax.evaluate.linear import Probe, logits_in_blocks
from mvmoco_jax.evaluate.protocols import Protocol
from mvmoco_jax.inference.encoder import Encoder
from mvmoco_jax.method import supervised
from mvmoco_jax.method.randomness import Stream
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.fit import fit
from mvmoco_jax.training.trainer import Trainer
from mvmoco_jax.workdir.workdir import Workdir


def balanced(split: Split, share: float) -> Split:
    """As many images of each class, or all that it has. They are the same for every run."""
    assert split.labels is not None
    order = np.random.RandomState(0).permutation(len(split.labels))
    classes = [order[split.labels[order] == label] for label in np.unique(split.labels)]
    each = max(round(share * len(order) / len(classes)), 1)
    return split.take(np.sort(np.concatenate([members[:each] for members in classes])))


def top_k(best: np.ndarray, labels: np.ndarray, k: int) -> float:
    """`best` has each image's likeliest classes, in order."""
    return round(100 * float(np.mean((best[:, :k] == labels[:, None]).any(axis=1))), 2)


class ProtocolTrainer(Trainer):
    """A protocol, for the backbone of one pretraining and for one data set."""

    def __init__(self, protocol: Protocol, pretrainer: Trainer, dataset: Dataset) -> None:
        if dataset.test is None:
            raise UserError(f"This protocol needs labels, and {dataset.name} has none. Use --data.")
        self.train, self._test = dataset.train.labelled(), dataset.test
        if protocol.labels < 1:
            self.train = balanced(self.train, protocol.labels)
        devices, count = pretrainer.devices, len(self.train.images)
        inputs = pretrainer.inputs._replace(size=pretrainer.settings.encoder.size)
        batch = min(protocol.batch_size, count - count % devices.count)
        if batch < 2 or batch % devices.count:
            raise UserError(
                f"{devices.count} devices cannot share batches of {protocol.batch_size} from "
                f"{count} labelled images. Use other devices, or another --batch-size."
            )
        # Batches are always full, and as many as an epoch with a last short one would have.
        length = RunLength(protocol.epochs, math.ceil(count / protocol.batch_size))
        if length.total_steps > MAX_STEPS:
            raise UserError(f"--epochs {length.epochs} makes more than {MAX_STEPS:,} steps.")
        usual, fits = pretrainer.settings, resident.fits(self.train.images, inputs.size)
        settings = replace(
            usual,
            epochs=protocol.epochs,
            batch_size=batch,
            data=replace(usual.data, loader="resident" if fits else "streaming"),
            checkpoint=replace(usual.checkpoint, keep=1),
            profile=replace(usual.profile, steps=0),
        )
        classifier = protocol.classifier(build_backbone(settings), len(dataset.classes), length)
        view = View(protocol.recipe, (inputs.size, inputs.size))
        assert self.train.labels is not None
        step = partial(
            supervised.train_step, classifier, view, inputs, self.train.labels, devices.shard
        )
        initialise = partial(supervised.initial_state, classifier)
        super().__init__(
            settings, inputs, [view], length, devices, step, initialise, Stream.CLASSIFIER
        )

    def scores(self, start: Variables, workdir: Workdir) -> tuple[dict[str, float], Probe]:
        """Trains from this backbone, or continues to. Gives the last step's scores and head."""
        with workdir.locked():
            again = "run the same command again"
            state, frozen, _ = fit(self, workdir, self.train.images, start, again)
        backbone, head = build_backbone(self.settings), state.params["head"]
        encode = Encoder(backbone, state.backbone(frozen), self.inputs, self.devices)
        best = []
        for logits in logits_in_blocks((head["kernel"], head["bias"]), encode(self._test.images)):
            if not np.isfinite(logits).all():
                raise Diverged("The classifier's outputs are not finite.")
            best.append(np.argsort(-logits, axis=1, kind="stable")[:, :5].copy())
        assert self._test.labels is not None
        kept = np.all(hosts.gather(self._test.images.still_readable().tolist()), axis=0)
        ranked, labels = np.concatenate(best)[kept], self._test.labels[kept]
        probe = Probe(np.zeros(()), np.ones(()), *map(np.asarray, (head["kernel"], head["bias"])))
        return {f"top{k}": top_k(ranked, labels, k) for k in (1, 5)}, probe
