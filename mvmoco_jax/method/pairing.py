"""Which queries meet which keys. This is settled before the step, which only follows it."""

from collections.abc import Callable
from typing import NamedTuple

from mvmoco_jax.method.queries import Patching, Sample, Variant

LOCAL_SIDE, LOCAL_AREA = 96 / 224, (0.05, 0.14)  # SwAV's small crops


class Key(NamedTuple):
    target: int  # counted from zero; its queue has the negatives
    view: int


class Queries(NamedTuple):
    """One call of the online network. It adds a loss term for each of its keys."""

    views: tuple[int, ...]
    variant: Variant
    keys: tuple[Key, ...]
    weight: int = 1  # of each term


class Pairing(NamedTuple):
    views: int  # of the whole image: x_0, x_1 and so on
    keys: tuple[Key, ...]  # each target enqueues its first
    queries: tuple[Queries, ...]
    samples: tuple[Sample, ...]  # the views that follow the whole ones


# For each view that makes queries, the keys that it meets.
Meetings = list[tuple[Key, ...]]


def _first_view(targets: int, symmetric: bool) -> tuple[tuple[Key, ...], Meetings]:
    """The papers': x_0 makes the queries, and each target has a further view."""
    usual = tuple(Key(i, view=i + 1) for i in range(targets))
    swapped = (Key(0, view=0), *usual[1:])
    return ((*usual, swapped[0]), [usual, swapped]) if symmetric else (usual, [usual])


def _every_view(targets: int) -> tuple[tuple[Key, ...], Meetings]:
    """Each target's view makes queries too. A lone target takes two views."""
    keys = tuple(Key(view % targets, view) for view in range(max(targets, 2)))
    return keys, [tuple(key for key in keys if key != own) for own in keys]


def pair(
    variant: Callable[[Patching], Variant],
    patching: Patching,
    *,
    targets: int,
    symmetric: bool,
    every_view: bool,
    same_view: bool,
    local_crops: int,
    teacher: bool = False,
) -> Pairing:
    """A view is never its own key, but for the `same_view` ablation. Samples meet every key.

    A teacher is the last target. It has no view of its own, and meets all queries.
    """
    keys: tuple[Key, ...] = ()
    meetings: Meetings = [()]
    if targets:
        keys, meetings = _every_view(targets) if every_view else _first_view(targets, symmetric)
    if teacher:
        taught = Key(targets, view=0)
        keys, meetings = (*keys, taught), [(*met, taught) for met in meetings]
    usual, turned = variant(patching), variant(patching._replace(turned=True))
    samples, whole = usual.samples, 1 + max(key.view for key in keys)
    if samples:
        queries = [Queries(tuple(range(whole, whole + len(samples))), usual, keys)]
    else:
        queries = [
            Queries((met[0].view if same_view else view,), turned if view % 2 else usual, met)
            for view, met in enumerate(meetings)
        ]
    if local_crops:
        local = Variant((Sample(LOCAL_SIDE, LOCAL_SIDE, local_crops),))
        # As in SwAV, each small crop counts as much as a view.
        queries += [Queries((whole + len(samples),), local, keys, weight=local_crops)]
        samples += local.samples
    return Pairing(whole, keys, tuple(queries), samples)
