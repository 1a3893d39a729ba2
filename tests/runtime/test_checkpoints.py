from contextlib import closing

import chex
import jax.numpy as jnp
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.prepare import prepare
from mvmoco_jax.runtime.checkpoints import CheckpointWriter, restore, saved_steps
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import Workdir
from tests.support import TINY, configured, metrics


def trainer_for(preset, fields):
    record = prepare(configured(f"quickstart:{preset}", TINY | fields)).record
    return Trainer(record.config, record.inputs, record.data.images, Devices())


def save(workdir, trainer, state):
    with closing(CheckpointWriter(workdir, trainer.config.checkpoint, devices=3)) as writer:
        writer.save(state)


@pytest.mark.parametrize(
    ("preset", "fields"),
    [
        ("multiview_star", {"optimizer.name": "lars", "optimizer.decay_norms_and_biases": False}),
        ("moco_v3", {"optimizer.name": "adamw", "model.predictor": ""}),
    ],
)
def test_the_whole_state_comes_back(tmp_path, preset, fields):
    trainer, workdir = trainer_for(preset, fields), Workdir(tmp_path)
    save(workdir, trainer, trainer.initial_state())
    restored = restore(workdir, trainer.abstract_state())
    chex.assert_trees_all_equal(restored.state, trainer.initial_state())
    assert restored.devices == 3


def test_a_state_that_is_not_finite_is_never_saved(tmp_path):
    trainer, workdir = trainer_for("mvmoco", {}), Workdir(tmp_path)
    state = trainer.initial_state()._replace(step=jnp.int32(7))
    state.batch_stats["backbone"]["bn1"]["var"] *= jnp.inf
    with pytest.raises(UserError, match="not finite after step 7"):
        save(workdir, trainer, state)
    assert saved_steps(workdir) == []


def test_a_damaged_checkpoint_is_named_and_never_trained_over(workdir, refusal):
    before = metrics(workdir)
    for file in (workdir / "checkpoints/12/state").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:100])
    assert "checkpoints/12 cannot be read" in refusal("train", "--resume", workdir)
    assert metrics(workdir) == before
    assert saved_steps(Workdir(workdir)) == [8, 10, 12]
