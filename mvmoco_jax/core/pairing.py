"""Which queries meet which keys. This is settled before the step, which only follows it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from mvmoco_jax.core.queries import Patching, Pixels, Sample, Variant, encode_each

LOCAL_SIDE, LOCAL_AREA = 96 / 224, (0.05, 0.14)  # SwAV's small crops


class Key(NamedTuple):
    target: int  # counted from zero; its queue has the negatives
    view: int


class Queries(NamedTuple):
    """One call of the online network. It adds a loss term for each of its keys."""

    views: tuple[int, ...]
    features: Callable[[Any, Pixels], jax.Array]
    keys: tuple[Key, ...]
    weight: int = 1  # of each term


class Pairing(NamedTuple):
    keys: tuple[Key, ...]  # first those that are enqueued, one for each target
    queries: tuple[Queries, ...]
    samples: tuple[Sample, ...]  # the views that follow x_0 ... x_n


def pair(
    variant: Variant,
    patching: Patching,
    *,
    targets: int,
    symmetric: bool,
    same_view: bool,
    local_crops: int,
) -> Pairing:
    """A view is never its own key, but for the `same_view` ablation. Samples meet every key."""
    usual = tuple(Key(i, view=i + 1) for i in range(targets))
    swapped = (Key(0, view=0), *usual[1:])
    keys = (*usual, swapped[0]) if symmetric else usual
    samples, first = variant.samples(patching), targets + 1

    def features(turned: bool = False) -> Callable[[Any, Pixels], jax.Array]:
        own = patching._replace(turned=turned)
        return lambda backbone, pixels: variant.features(backbone, pixels, own)

    if samples:
        queries = [Queries(tuple(range(first, first + len(samples))), features(), keys)]
    else:
        queries = [Queries((1 if same_view else 0,), features(), usual)]
        if symmetric:
            queries += [Queries((0 if same_view else 1,), features(turned=True), swapped)]
    if local_crops:
        # As in SwAV, each small crop counts as much as a view.
        each = partial(encode_each, number=local_crops)
        queries += [Queries((first + len(samples),), each, keys, weight=local_crops)]
        samples += [Sample(LOCAL_SIDE, LOCAL_SIDE, local_crops)]
    return Pairing(keys, tuple(queries), tuple(samples))
