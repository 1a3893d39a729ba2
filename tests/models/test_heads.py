from functools import partial

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mvmoco_jax.config.build import build_network, build_optimizer
from mvmoco_jax.config.presets import BN_PREDICTOR, BN_PROJECTOR
from mvmoco_jax.models.families import BACKBONES
from mvmoco_jax.models.heads import Head, parse_head
from mvmoco_jax.models.network import cancelled_offsets
from mvmoco_jax.optim.schedules import RunLength
from tests.support import resolved


def test_a_head_has_the_layers_that_its_text_names():
    head = Head(parse_head("same bias bn relu,  32 bn_plain"))
    variables = head.init(jax.random.key(0), np.zeros((2, 400)), train=True)
    assert jax.tree.map(np.shape, variables["params"]) == {
        "fc0": {"kernel": (400, 400), "bias": (400,)},
        "bn0": {"scale": (400,), "bias": (400,)},
        "fc1": {"kernel": (400, 32)},
    }
    assert set(variables["batch_stats"]) == {"bn0", "bn1"}
    for values in variables["params"]["fc0"].values():  # uniform in ±1/√400
        assert np.abs(values).max() <= 0.05
        assert values.std() == pytest.approx(0.05 / 3**0.5, rel=0.1)


@pytest.mark.parametrize("text", ["bias", "0", "8 relu bn", "8 gelu", "8,", "8 bn bn_plain"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not a layer"):
        parse_head(text)


@pytest.mark.parametrize(
    ("projector", "predictor", "count"),
    [
        (BN_PROJECTOR, BN_PREDICTOR, 5),
        ("8 bias relu, 8 bias", "8, 8 bn_plain, 8 bias", 1),
        ("8 bias", "", 0),
    ],
)
def test_muon_moves_only_the_weights_that_have_a_gradient(monkeypatch, projector, predictor, count):
    monkeypatch.setitem(BACKBONES, "vit_small", partial(BACKBONES["vit_small"], depth=1))
    fields = {"model.projector": projector, "model.predictor": predictor, "model.width": 4}
    fields |= {"model.backbone": "vit_small", "optimizer.name": "muon", "optimizer.weight_decay": 0}
    config = resolved("small:mvmoco_plain", fields)
    network, optimizer = build_network(config, "float32"), build_optimizer(config, RunLength(20, 1))

    @jax.jit
    def first_step(key):
        images = jax.random.normal(key, (16, 8, 8, 3))
        variables = network.init(key, images)
        params = variables["params"]
        queries, pull = jax.vjp(lambda p: network.apply(variables | {"params": p}, images), params)
        (grads,) = pull(jax.tree.map(lambda x: jax.random.normal(key, x.shape), queries))
        return grads, optimizer.update(grads, optimizer.init(params), params)[0]

    grads, updates = map(flatten_dict, first_step(jax.random.key(0)))
    largest = max(abs(grad).max() for path, grad in grads.items() if path[0] != "backbone")
    idle = {path for path, grad in grads.items() if abs(grad).max() < 1e-5 * largest}
    assert (cancelled_offsets(network), len(idle)) == (idle, count)
    assert {p for p, step in updates.items() if not step.any()} == idle
