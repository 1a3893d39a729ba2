"""Runs one of the papers' protocols. Each training in it is a small run that resumes."""

import math
from contextlib import closing
from functools import partial

import jax
import numpy as np

from mvmoco_jax.augment.recipes import View
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.fields import flatten, from_fields
from mvmoco_jax.core import supervised
from mvmoco_jax.core.randomness import Stream, stream_key
from mvmoco_jax.core.state import State
from mvmoco_jax.data import resident
from mvmoco_jax.data.dataset import Dataset, Split
from mvmoco_jax.errors import Diverged, UserError
from mvmoco_jax.evaluate.encoder import Encoder
from mvmoco_jax.evaluate.protocols import CROP_AND_FLIP, Protocol
from mvmoco_jax.loop import loader_for, loop
from mvmoco_jax.runtime.checkpoints import resume
from mvmoco_jax.runtime.stepper import Stepper
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import Workdir
from mvmoco_jax.terminal import say


def balanced(split: Split, share: float) -> Split:
    """As many images of each class, or all that it has. They are the same for every run."""
    assert split.labels is not None
    order = np.random.RandomState(0).permutation(len(split.labels))
    classes = [order[split.labels[order] == label] for label in np.unique(split.labels)]
    each = max(round(share * len(order) / len(classes)), 1)
    return split.take(np.sort(np.concatenate([members[:each] for members in classes])))


def top_k(scores: np.ndarray, labels: np.ndarray, k: int) -> float:
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return round(100 * float(np.mean((best == labels[:, None]).any(axis=1))), 2)


class Supervisor(Stepper):
    """A protocol, for one run's backbone and one data set."""

    def __init__(self, protocol: Protocol, trainer: Trainer, dataset: Dataset) -> None:
        if dataset.test is None:
            raise UserError(f"This protocol needs labels, and {dataset.name} has none. Use --data.")
        self.train = dataset.train
        if protocol.labels < 1:
            self.train = balanced(dataset.train, protocol.labels)
        self._test, self._encode = dataset.test, Encoder(trainer)
        devices, inputs, count = trainer.devices, trainer.inputs, len(self.train.images)
        batch = min(protocol.batch_size, count - count % devices.count)
        if batch < 2 or batch % devices.count:
            raise UserError(
                f"{devices.count} devices cannot share batches of {protocol.batch_size} from "
                f"{count} labelled images. Use other devices, or another --batch-size."
            )
        fits = resident.fits(self.train.images, inputs.size)
        fields = {
            "epochs": protocol.epochs,
            "batch_size": batch,
            "data.loader": "resident" if fits else "streaming",
            "checkpoint.keep": 1,
            "profile.steps": 0,
        }
        config = from_fields(flatten(trainer.config) | fields)
        # Batches are always full, and as many as an epoch with a last short one would have.
        updates = math.ceil(count / protocol.batch_size)
        classifier = protocol.classifier(build_backbone(config), len(dataset.classes), updates)
        view = View(CROP_AND_FLIP, (inputs.size, inputs.size))
        assert self.train.labels is not None
        step = partial(
            supervised.train_step, classifier, view, inputs, self.train.labels, devices.shard
        )
        steps = count // batch, protocol.epochs * updates
        super().__init__(config, inputs, [view], devices, step, supervised.METRICS, *steps)
        key = stream_key(config.seed, Stream.CLASSIFIER)
        self._initialise = devices.jit(
            partial(supervised.initial_state, classifier, key), once=True
        )

    def scores(self, encoder: State, workdir: Workdir) -> dict[str, float]:
        """Trains from this backbone, or continues to, and scores the last step."""
        with workdir.held():
            state = self._initialise(encoder.backbone)
            if latest := resume(workdir, state):
                state = latest.state
                say(f"Resuming from step {state.step} of {self.total_steps}.")
            if state.step < self.total_steps:
                with closing(loader_for(self, self.train.images, state)) as loader:
                    state = loop(self, state, loader, workdir, "run the same command again")
        features = self._encode(state, self._test.images)
        scores = np.asarray(supervised.logits(jax.device_get(state.params), features))
        if not np.isfinite(scores).all():
            raise Diverged("The classifier's outputs are not finite.")
        assert self._test.labels is not None
        return {f"top{k}": top_k(scores, self._test.labels, k) for k in (1, 5)}
