"""Scores a state, beside the state that its run started from."""

from typing import Any

import numpy as np

from mvmoco_jax.core.state import State
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.errors import Diverged
from mvmoco_jax.evaluate.collapse import effective_rank, has_collapsed, output_spread
from mvmoco_jax.evaluate.encoder import Encoder
from mvmoco_jax.evaluate.knn import knn_predict
from mvmoco_jax.evaluate.linear import linear_predict
from mvmoco_jax.runtime.checkpoints import Checkpoint
from mvmoco_jax.runtime.trainer import Trainer

Results = dict[str, Any]


class Evaluator:
    def __init__(self, trainer: Trainer, dataset: Dataset) -> None:
        self._trainer, self._dataset = trainer, dataset
        self._encode = Encoder(trainer)

    def scores(self, state: State, *, linear: bool = True) -> dict[str, float]:
        data, neighbours = self._dataset, self._trainer.config.eval.neighbours
        train, test = self._encode(state, data.train.images), self._encode(state, data.test.images)
        if not (np.isfinite(train).all() and np.isfinite(test).all()):
            raise Diverged(f"The features are not finite at step {int(state.step)}.")
        problem = (train, data.train.labels, test, data.classes)
        scores = {"knn_top1": self._top1(knn_predict(*problem, neighbours))}
        if linear:
            scores["linear_top1"] = self._top1(linear_predict(*problem))
        return scores | {"effective_rank": round(effective_rank(train), 2)}

    def results(self, checkpoint: Checkpoint) -> Results:
        """The content of `results.json`."""
        scores = self.scores(checkpoint.state)
        untrained = self.scores(self._trainer.initial_state())
        spread = output_spread(self._trainer, checkpoint.state, self._dataset.train.images)
        return {
            "step": int(checkpoint.state.step),
            "devices": checkpoint.devices,
            "data": self._dataset.name,
            "collapsed": has_collapsed(
                spread, scores["effective_rank"], untrained["effective_rank"]
            ),
            **scores,
            "output_spread": round(spread, 4),
            "untrained": untrained,
        }

    def _top1(self, predictions: np.ndarray) -> float:
        return round(100 * float(np.mean(predictions == self._dataset.test.labels)), 2)
