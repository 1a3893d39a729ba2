"""Which images are tested on."""

from dataclasses import replace

import numpy as np

from mvmoco_jax.data.dataset import UNLABELLED, Dataset, Split
from mvmoco_jax.errors import UserError


def train_and_test(train: Split, test: Split | None) -> tuple[Split, Split | None, list[str]]:
    """The user's own test split, or else a held-out tenth, and what the user should know."""
    unlabelled = 0 if train.labels is None else int(np.sum(train.labels == UNLABELLED))
    notes = [f"{unlabelled:,} images have no label: they train, and are not scored."]
    if test and unlabelled < len(train.images) and len((test := test.labelled()).images):
        ours, theirs = train.images.digests, test.images.digests
        copies = 0 if ours is None or theirs is None else int(np.isin(theirs, ours).sum())
        leak = f"{copies:,} test images are copies of training images, which flatters the scores."
        return train, test, notes * bool(unlabelled) + [leak] * bool(copies)
    kept, held = hold_out(train)
    if held is None and train.labels is not None and unlabelled < len(train.images):
        return kept, None, ["Scores need two classes, and ten labelled images."]
    return kept, held, notes * bool(unlabelled and held)


def for_validation(dataset: Dataset, share: float) -> Dataset:
    """Tests on this share of each class's training images instead, and trains on the rest."""
    if not share:
        return dataset
    train, held = hold_out(dataset.train, share)
    if held is None:
        raise UserError(f"data.holdout needs labelled images, and {dataset.name} has too few.")
    return replace(dataset, name=f"{dataset.name}, held out", train=train, test=held)


def hold_out(split: Split, share: float = 0.1) -> tuple[Split, Split | None]:
    """Sets a share of each class aside for testing, the same whatever the run's seed.

    Copies of an image count as one, and stay together.
    """
    if split.labels is None:
        return split, None
    digests = split.images.digests
    digests = np.arange(len(split.images)) if digests is None else digests
    labelled = np.flatnonzero(split.labels != UNLABELLED)
    distinct = labelled[np.sort(np.unique(digests[labelled], return_index=True)[1])]
    count, labels = len(distinct), split.labels[distinct]
    if count * share < 1 or np.ptp(labels) == 0:
        return split._replace(labels=None), None
    by_class = distinct[np.lexsort((np.random.RandomState(0).permutation(count), labels))]
    chosen = by_class[np.diff(np.floor(np.arange(count + 1) * share + 1e-6)) > 0]
    held = np.isin(digests, digests[chosen])
    return split.take(~held), split.take(held).labelled()
