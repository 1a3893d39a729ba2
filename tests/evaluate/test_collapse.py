import jax
import numpy as np
import pytest

from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.evaluate.collapse import effective_rank, has_collapsed, output_spread
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.training.pretrain import Pretrainer
from tests.support import TINY, fields_of


@pytest.mark.parametrize("rank", [0, 1, 7])
def test_effective_rank_counts_equal_directions(rank):
    random = np.random.default_rng(0)
    directions = np.linalg.qr(random.normal(size=(20, 20)))[0][:rank]
    features = 3.3 + random.normal(size=(5000, rank)) @ directions
    assert effective_rank(features.astype(np.float32)) == pytest.approx(rank, abs=0.01)


def test_a_dead_head_is_a_collapse_whatever_the_features_rank():
    record, digits, *_ = prepare(fields_of("quickstart", TINY))
    trainer = Pretrainer(record.settings, record.inputs, record.length, Devices())
    state = trainer.initial()[0]
    assert not has_collapsed(output_spread(trainer, state.variables({}), digits.train), 20, 20)
    for head in ("projector", "predictor"):
        dead = state.params | {head: jax.tree.map(lambda x: x * 1e-6, state.params[head])}
        dead[head]["fc1"]["bias"] = state.params[head]["fc1"]["bias"]
        if head == "projector":
            dead[head]["bn1"]["bias"] += 1
        spread = output_spread(trainer, state.variables({}, dead), digits.train)
        assert has_collapsed(spread, 20, 20)


def test_features_on_a_line_are_a_collapse_only_if_training_put_them_there():
    assert has_collapsed(spread=1, rank=1.2, untrained_rank=30)
    assert not has_collapsed(spread=1, rank=1.2, untrained_rank=1.5)
