"""Scores a state, beside the state that its run started from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.data.dataset import Dataset, Split
from mvmoco_jax.errors import Diverged
from mvmoco_jax.evaluate.collapse import effective_rank, has_collapsed, output_spread
from mvmoco_jax.evaluate.knn import knn_predict
from mvmoco_jax.evaluate.linear import linear_predict
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.method.state import Frozen, State
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.training.fit import Trained
from mvmoco_jax.training.trainer import Trainer

Results = dict[str, Any]


def scoring_settings(settings: Settings) -> Results:
    """Those that change a checkpoint's quick scores."""
    return {"neighbours": settings.eval.neighbours, "train_images": settings.eval.train_images}


class Evaluator:
    def __init__(self, trainer: Trainer, dataset: Dataset) -> None:
        self._trainer, self._dataset = trainer, dataset
        self._train = dataset.train.sample(trainer.settings.eval.train_images)

    def scores(
        self,
        state: State,
        frozen: Frozen,
        *,
        linear: bool = True,
        between_blocks: Callable[[], None] = lambda: None,
    ) -> dict[str, float]:
        """Without labels, only the effective rank."""
        trainer, backbone = self._trainer, build_backbone(self._trainer.settings)
        encode = Encoder(backbone, state.backbone(frozen), trainer.inputs, trainer.devices)

        def features(split: Split) -> Features:
            encoded = encode(split.images, between_blocks)
            if not np.isfinite(encoded).all():
                raise Diverged(f"The features are not finite at step {int(state.step)}.")
            return encoded

        train, scores = features(self._train), {}
        if (test := self._dataset.test) and (labels := self._train.labels) is not None:
            problem = (train, labels, features(test), len(self._dataset.classes))
            neighbours = trainer.settings.eval.neighbours
            scores["knn_top1"] = _top1(knn_predict(*problem, neighbours), test)
            if linear:
                scores["linear_top1"] = _top1(linear_predict(*problem), test)
        return scores | {"effective_rank": round(effective_rank(train), 2)}

    def quick_scores(
        self, state: State, frozen: Frozen, between_blocks: Callable[[], None]
    ) -> dict[str, float]:
        """Those that are logged during training."""
        return self.scores(state, frozen, linear=False, between_blocks=between_blocks)

    def results(self, trained: Trained, start: Variables | None) -> Results:
        """The content of `results.json`."""
        state, frozen, devices = trained
        scores, untrained = self.scores(state, frozen), self.scores(*self._trainer.initial(start))
        spread = output_spread(self._trainer, state.variables(frozen), self._train)
        unscored = dict.fromkeys(("knn_top1", "linear_top1"))
        return {
            "step": int(state.step),
            "devices": devices,
            "data": self._dataset.name,
            "eval": scoring_settings(self._trainer.settings),
            "collapsed": has_collapsed(
                spread, scores["effective_rank"], untrained["effective_rank"]
            ),
            **unscored | scores,
            "output_spread": round(spread, 4),
            "pretrained": start is not None,
            "untrained": unscored | untrained,
        }


def _top1(predictions: np.ndarray, test: Split) -> float:
    return round(100 * float(np.mean(predictions == test.labels)), 2)
