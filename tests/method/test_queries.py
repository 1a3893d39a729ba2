"""Every way to make queries: what all must do, and then what each shows the backbone."""

from functools import partial
from itertools import combinations
from types import SimpleNamespace
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from mvmoco_jax.config.build import build_pairing, build_views
from mvmoco_jax.config.validation import validate
from mvmoco_jax.method import update as update_module
from mvmoco_jax.method.pairing import Key
from mvmoco_jax.method.queries import VARIANTS
from mvmoco_jax.method.step import initial_state
from mvmoco_jax.method.update import encode_queries, update
from mvmoco_jax.models.families import BACKBONES
from tests.support import method_of, resolved
from tests.support.backbones import MeanPixel

BATCH = 32
X0, X1 = Key(target=0, view=0), Key(target=0, view=1)
NO_HEADS = {"model.projector": "", "model.predictor": ""}
STITCHED = {"method.queries": "divide_combine_encode"}
# The fields, and how many queries an image has in the paper's table.
CASES = {
    "divide_encode_combine": ({}, 12),
    "divide_combine_encode": (STITCHED, 4),
    "sample_encode_combine": ({"method.queries": "sample_encode_combine"}, 28),
    "sample_combine_encode": ({"method.queries": "sample_combine_encode"}, 4),
    "montage": ({"method.queries": "montage"}, 28),
    "encode_only": ({"method.queries": "encode_only"}, 4),
    "after stage 2": (STITCHED | {"method.combine_stage": 2}, 4),
    "multi-crop": ({"method.grid": 1, "method.subset": 1, "method.local_crops": 6}, 8),
    "multi-crop with patches": ({"method.local_crops": 6}, 18),
    "same view": ({"method.same_view": True}, 12),
}


class Averaging:
    """A backbone whose features are the mean pixel. It keeps what it was shown."""

    features = 3

    def __init__(self):
        self.shown = []

    def embed(self, images):
        return images

    def stages(self, x, train, start=0, stop=4):
        self.shown.append((np.asarray(x), start, stop))
        return np.asarray(x)

    def encode(self, x, train):
        return self.stages(x, train).mean(axis=(1, 2))

    __call__ = encode


def paper(case, **fields):
    return resolved("papers/fast_moco", CASES[case][0] | fields)


def pixels(config, batch=BATCH):
    shapes = [(batch * view.number, *view.shape, 3) for view in build_views(config)]
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def made(config, views):
    """Each set of queries without heads or normalisation, and all that the backbone was shown."""
    backbone, sources = Averaging(), build_pairing(config.method).queries
    network = SimpleNamespace(backbone=backbone, queries=lambda features: {"predictor": features})
    with patch.object(update_module, "normalise", lambda queries: queries):
        queries = [encode_queries(network, [views[i] for i in s.views], s.variant) for s in sources]
    return [heads["predictor"] for heads, _ in queries], backbone.shown


def shrunk(case, **fields):
    config = paper(case, **{"data.image_size": 8} | fields)
    return (views := pixels(config)), *made(config, views)


def test_every_variant_is_a_case():
    assert VARIANTS.keys() <= CASES.keys()


@pytest.mark.parametrize("case", CASES)
def test_an_images_queries_are_as_many_as_the_papers_and_come_from_it_alone(case):
    config = paper(case, **{"data.image_size": 8})
    validate(config, devices=8)
    numbered = [
        np.broadcast_to(np.arange(BATCH).repeat(len(x) // BATCH)[:, None, None, None], x.shape)
        for x in pixels(config)
    ]
    queries = np.concatenate(made(config, numbered)[0], axis=1)
    expected = np.broadcast_to(np.arange(BATCH)[:, None, None], (BATCH, CASES[case][1], 3))
    np.testing.assert_allclose(queries, expected, 1e-5)
    assert queries.shape == expected.shape


@pytest.mark.parametrize("case", CASES)
def test_a_resnet_takes_each_at_the_papers_size(case):
    config = paper(case, **{"model.backbone": "resnet10", "model.width": 1} | NO_HEADS)
    network = method_of(config).network
    views = [jax.ShapeDtypeStruct((2 * v.number, *v.shape, 3), "f4") for v in build_views(config)]

    def queries(network, views):
        sources = build_pairing(config.method).queries
        each = [encode_queries(network, [views[i] for i in s.views], s.variant) for s in sources]
        return jnp.hstack([heads["predictor"] for heads, _ in each])

    start = partial(network.init_with_output, method=queries)
    assert jax.eval_shape(start, jax.random.key(0), views)[0].shape == (2, CASES[case][1], 8)


@pytest.mark.parametrize(
    ("case", "samples", "keys"),
    [
        ("divide_encode_combine", [], [{X1}, {X0}]),
        ("divide_combine_encode", [], [{X1}, {X0}]),
        ("sample_encode_combine", [(8, 112, 112)], [{X0, X1}]),
        ("sample_combine_encode", [(2, 112, 224), (2, 224, 112)], [{X0, X1}]),
        ("montage", [(8, 112, 112)], [{X0, X1}]),
        ("encode_only", [(4, 158, 158)], [{X0, X1}]),
        ("multi-crop", [(6, 96, 96)], [{X1}, {X0}, {X0, X1}]),
    ],
)
def test_the_papers_crops_and_keys(case, samples, keys):
    config = paper(case)
    shapes = [(view.number, *view.shape) for view in build_views(config)]
    assert shapes == [(1, 224, 224)] * 2 + samples
    assert [set(source.keys) for source in build_pairing(config.method).queries] == keys


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("same_view", [False, True])
def test_only_the_ablation_lets_a_view_meet_its_own_key(same_view, symmetric):
    fields = {"method.same_view": same_view, "method.symmetric": symmetric, "method.targets": 3}
    for source in build_pairing(resolved("papers/fast_moco", fields).method).queries:
        assert (source.views[0] in [key.view for key in source.keys]) == same_view
        assert [key.target for key in source.keys] == [0, 1, 2]


@pytest.mark.parametrize(
    ("targets", "terms"),
    [  # the queries' view, and the key's target and view
        (1, [(0, 0, 1), (1, 0, 0)]),
        (2, [(0, 1, 1), (1, 0, 0)]),
        (3, [(0, 1, 1), (0, 2, 2), (1, 0, 0), (1, 2, 2), (2, 0, 0), (2, 1, 1)]),
    ],
)
def test_every_view_meets_the_keys_of_all_others(targets, terms):
    config = resolved("small", {"method.targets": targets})
    pairing = build_pairing(config.method)
    assert [(*each.views, *key) for each in pairing.queries for key in each.keys] == terms
    assert [key.target for key in pairing.keys[:targets]] == [*range(targets)]  # as enqueued
    assert len(build_views(config)) == max(targets, 2)


def test_local_crops_are_small_and_rectangles_are_not_distorted():
    *whole, local = build_views(paper("multi-crop"))
    assert [view.recipe.crop_area for view in (*whole, local)] == [(0.2, 1)] * 2 + [(0.05, 0.14)]
    *_, wide, tall = build_views(paper("sample_combine_encode", **{"augment.recipe": "overhead"}))
    assert wide.recipe.crop_area == tall.recipe.crop_area == (0.1, 0.5)
    assert (wide.recipe.crop_aspect, tall.recipe.crop_aspect) == ((3 / 2, 8 / 3), (3 / 8, 2 / 3))
    assert wide.recipe.transpose == 0


def test_divide_encode_combine_pairs_the_quarters():
    (x, _), (queries, _), _ = shrunk("divide_encode_combine")
    quarters = [x[5, r : r + 4, c : c + 4].mean((0, 1)) for r in (0, 4) for c in (0, 4)]
    np.testing.assert_allclose(queries[5], np.mean([*combinations(quarters, 2)], 1), atol=1e-6)


def test_divide_combine_encode_halves_one_view_across_and_the_other_down():
    (x0, x1), _, ((across, *_), (down, *_)) = shrunk("divide_combine_encode")
    np.testing.assert_array_equal(across[2:4], [x0[1, :4], x0[1, 4:]])
    np.testing.assert_array_equal(down[2:4], [x1[1, :, :4], x1[1, :, 4:]])


@pytest.mark.parametrize(("subset", "rows"), [(2, 4), (4, 8)])
def test_patches_are_apart_until_their_stage_and_then_stitched_in_place(subset, rows):
    (x, _), _, (early, late, *_) = shrunk("after stage 2", **{"method.subset": subset})
    assert (early[0].shape, early[1:], late[1:]) == ((4 * BATCH, 4, 4, 3), (0, 2), (2, 4))
    np.testing.assert_array_equal(early[0][1], x[0, :4, 4:])
    np.testing.assert_array_equal(late[0], x.reshape(-1, rows, 8, 3))


@pytest.mark.parametrize("case", ["sample_encode_combine", "montage"])
def test_eight_samples_make_every_pair(case):
    (*_, patches), (queries,), _ = shrunk(case)
    pairs = [*combinations(patches[8:16].mean((1, 2)), 2)]
    np.testing.assert_allclose(queries[1], np.mean(pairs, axis=1), atol=1e-6)


def test_a_montage_has_whole_patches_of_four_images():
    (*_, patches), _, ((montages, *_),) = shrunk("montage")
    assert montages.shape == (2 * BATCH, 8, 8, 3)
    number = {patch.tobytes(): i for i, patch in enumerate(patches)}
    corners = [(r, c) for r in (0, 4) for c in (0, 4)]
    tiles = np.array(
        [[number[m[r : r + 4, c : c + 4].tobytes()] for r, c in corners] for m in montages]
    )
    assert sorted(tiles.ravel()) == list(range(8 * BATCH))
    assert all(len(set(images)) == 4 for images in tiles // 8)


@pytest.mark.parametrize("case", ["encode_only", "sample_combine_encode"])
def test_uncombined_samples_are_each_a_query(case):
    (_, _, *samples), (queries,), _ = shrunk(case)
    expected = [x.reshape(BATCH, -1, *x.shape[1:]).mean((2, 3)) for x in samples]
    np.testing.assert_allclose(queries, np.hstack(expected), atol=1e-6)


def test_multi_crops_loss_is_swavs_mean_over_fourteen_pairs(monkeypatch):
    monkeypatch.setitem(BACKBONES, "resnet50", MeanPixel)
    heads = {"model.projector": "3", "model.predictor": "", "method.temperature": 0.5}
    config = paper("multi-crop", **{"data.image_size": 8} | heads)
    method, (x0, x1, local) = method_of(config), pixels(config, batch=4)
    state, _ = initial_state(method, 3, jax.random.key(0))
    orders = np.tile(np.arange(4), (2, 1))
    _, metrics = jax.jit(partial(update, method))(state, {}, [x0, x1, local], np.arange(4), orders)

    def embedded(x):
        z = x.mean((1, 2)) @ np.asarray(state.params["projector"]["fc0"]["kernel"])
        return z / np.linalg.norm(z, axis=1, keepdims=True)

    pairs = [(x0, x1), (x1, x0), *((local[i::6], key) for i in range(6) for key in (x0, x1))]
    logits = [embedded(query) @ embedded(key).T / 0.5 for query, key in pairs]
    expected = np.mean([logsumexp(each, axis=1) - each.diagonal() for each in logits])
    assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
