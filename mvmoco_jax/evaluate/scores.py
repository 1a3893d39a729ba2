"""Scores a state, beside the state that its run started from."""

from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.data.dataset import Dataset, Split
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import Diverged
from mvmoco_jax.evaluate.blend import BLENDS, MOST_IMAGES, choose_blend
from mvmoco_jax.evaluate.classifier import StoredClassifier
from mvmoco_jax.evaluate.collapse import effective_rank, has_collapsed, output_spread
from mvmoco_jax.evaluate.gains import judge, paired_interval
from mvmoco_jax.evaluate.knn import knn_predict, retrieval_precision, voters
from mvmoco_jax.evaluate.linear import Probe, fit_probe
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.method.state import Frozen, State
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.training.fit import Trained
from mvmoco_jax.training.trainer import Trainer
from mvmoco_jax.workdir.backbone import blended
from mvmoco_jax.workdir.record import RunRecord

Results = dict[str, Any]
_LABELLED = ("knn_top1", "linear_top1", "precision_at_10")


class Measured(NamedTuple):
    by_image: dict[str, np.ndarray]  # each test image's score, from 0 to 1
    effective_rank: float
    probe: Probe | None
    predicted: np.ndarray  # by it, for each test image

    def scores(self) -> dict[str, float]:
        means = {key: round(100 * float(each.mean()), 2) for key, each in self.by_image.items()}
        return means | {"effective_rank": round(self.effective_rank, 2)}


def scoring_settings(settings: Settings) -> Results:
    """Those that change a checkpoint's quick scores."""
    scoring = {"neighbours": settings.eval.neighbours, "train_images": settings.eval.train_images}
    size, crop = settings.encoder.size, settings.encoder.crop
    as_trained = (size, crop) == (settings.data.image_size, "centre")
    return scoring if as_trained else scoring | {"size": size, "crop": crop}


class Evaluator:
    def __init__(self, record: RunRecord, trainer: Trainer, dataset: Dataset) -> None:
        self._record, self._trainer, self._dataset = record, trainer, dataset
        self._train = dataset.train.labelled().sample(record.settings.eval.train_images)
        self._test = dataset.test

    def quick_scores(
        self, state: State, frozen: Frozen, between_blocks: Callable[[], None]
    ) -> dict[str, float]:
        """Those that are logged during training."""
        inputs = self._record.encoder_inputs
        encode = partial(self._encode, int(state.step), inputs, [state.backbone(frozen)])
        features = tuple(encode(split, between_blocks)[0] for split in self._splits)
        return self._measure(features, only_knn=True).scores()

    def results(
        self, trained: Trained, start: Variables | None, blend: float | None = 1
    ) -> tuple[Results, StoredClassifier | None]:
        """The content of `results.json`, and any probe. Without a `blend`, it chooses one."""
        (state, frozen, devices), record = trained, self._record
        blend, encoded = self._encode_both(trained, start, blend)
        # Only now, so that both leave out the same lost files.
        measured = list(map(self._measure, encoded))
        after, before = measured[0], measured[-1]
        spread = output_spread(self._trainer, state.variables(frozen), self._train)
        step, unscored = int(state.step), dict.fromkeys(_LABELLED)
        intervals = {
            key: paired_interval(after.by_image[key], before.by_image[key])
            for key in (after.by_image if step else ())
        }
        results = {
            "step": step,
            "devices": devices,
            "data": self._dataset.name,
            "eval": scoring_settings(record.settings),
            "blend": blend,
            "collapsed": has_collapsed(spread, after.effective_rank, before.effective_rank),
            **unscored | after.scores(),
            "size": (record.encoder_inputs if step else record.start_inputs).size,
            **self._about_the_labels(),
            "linear_top1_by_class": self._by_class(after),
            "output_spread": round(spread, 4),
            "pretrained": start is not None,
            "untrained": unscored | before.scores() | {"size": record.start_inputs.size},
            "gain_intervals": intervals,
            "verdict": judge(intervals) if intervals else None,
        }
        inputs = record.encoder_inputs if step else record.start_inputs
        if after.probe is None:
            return results, None
        pairs = np.column_stack([self._labels()[1], after.predicted])
        confusions = np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()
        fitted = list(self._dataset.classes), confusions, self._dataset.name
        return results, StoredClassifier(
            after.probe, *fitted, step, inputs.size, inputs.crop, blend
        )

    def _by_class(self, measured: Measured) -> dict[str, float] | None:
        """Of the classes that have a test image."""
        if self._test is None:
            return None
        truth, names = self._labels()[1], self._dataset.classes
        hits, counts = np.bincount(truth, measured.by_image["linear_top1"]), np.bincount(truth)
        return {names[i]: round(float(100 * hits[i] / counts[i]), 2) for i in np.unique(truth)}

    def _encode_both(
        self, trained: Trained, start: Variables | None, blend: float | None
    ) -> tuple[float, list[tuple[Features, ...]]]:
        """The blend, and each split's features by the encoder and by its start, if they differ."""
        record, step = self._record, int(trained.state.step)
        if start is None:
            state, frozen = self._trainer.initial()
            start = state.backbone(frozen)
        last, inputs = trained.state.backbone(trained.frozen), record.encoder_inputs

        def alone(inputs: InputFormat, variables: Variables) -> tuple[Features, ...]:
            return tuple(self._encode(step, inputs, [variables], x)[0] for x in self._splits)

        if not step:
            return 1.0, [alone(record.start_inputs, start)]
        known = []  # the training split's, if choosing has encoded just those images
        if blend is None:
            sample = self._dataset.train.sample(MOST_IMAGES)
            tried = [blended(start, last, each) for each in BLENDS]
            features = dict(zip(BLENDS, self._encode(step, inputs, tried, sample), strict=True))
            blend = choose_blend(features)
            if np.array_equal(sample.images.ids, self._train.images.ids):
                known = [[features[blend], features[0]]]
        last = blended(start, last, blend)
        if not record.backbone.frozen_blocks or record.start_inputs != inputs:
            return blend, [alone(inputs, last), alone(record.start_inputs, start)]
        rest = [self._encode(step, inputs, [last, start], x) for x in self._splits[len(known) :]]
        return blend, list(zip(*known, *rest, strict=True))

    def _encode(
        self,
        step: int,
        inputs: InputFormat,
        variables: list[Variables],
        split: Split,
        between_blocks: Callable[[], None] = lambda: None,
    ) -> list[Features]:
        """By each of the variables, which share their frozen blocks."""
        first, *beside = variables
        encode = Encoder(self._record.backbone, first, inputs, self._trainer.devices, beside)
        features = encode(split.images, between_blocks)
        split.images.failed.update(ChainMap(*hosts.gather(split.images.failed)))
        if not np.isfinite(features).all():
            raise Diverged(f"The features are not finite at step {step}.")
        return list(np.hsplit(features, len(variables)))

    def _measure(self, features: tuple[Features, ...], only_knn: bool = False) -> Measured:
        """Without labels, only the effective rank."""
        features = tuple(map(_without_lost, features, self._splits))
        scores, train, probe, predicted = {}, features[0], None, np.empty(0)
        if self._test:
            test, (labels, truth), classes = features[1], self._labels(), len(self._dataset.classes)
            neighbours = voters(labels, self._record.settings.eval.neighbours)
            scores["knn_top1"] = knn_predict(train, labels, test, classes, neighbours) == truth
            if not only_knn:
                probe = fit_probe(train, labels, classes)
                predicted = probe.classify(test)
                scores["linear_top1"] = predicted == truth
                scores["precision_at_10"] = retrieval_precision(train, labels, test, truth)
        return Measured(scores, effective_rank(train), probe, predicted)

    def _about_the_labels(self) -> Results:
        if self._test is None:
            return {"neighbours": None, "majority_top1": None}
        labels, truth = self._labels()
        return {
            "neighbours": voters(labels, self._record.settings.eval.neighbours),
            "majority_top1": round(100 * float(np.mean(truth == np.bincount(labels).argmax())), 2),
        }

    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        train, test = (_without_lost(np.asarray(split.labels), split) for split in self._splits)
        return train, test

    @property
    def _splits(self) -> list[Split]:
        return [split for split in (self._train, self._test) if split]


def _without_lost(rows: np.ndarray, split: Split) -> np.ndarray:
    """A file that vanished during the run has its neighbour's row."""
    return rows[split.images.still_readable()] if split.images.failed else rows
