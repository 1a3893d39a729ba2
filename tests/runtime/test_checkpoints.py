import os
import shutil
from contextlib import closing

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.cli import main
from mvmoco_jax.evaluate.stored import StoredRun
from mvmoco_jax.prepare import prepare
from mvmoco_jax.runtime import checkpoints
from mvmoco_jax.runtime.checkpoints import CheckpointWriter, restore, saved_steps
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import Workdir
from tests.support import TINY, configured, losses, snapshot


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


def data_files(checkpoint):
    return sorted(checkpoint.glob("**/d/*"), key=lambda file: file.stat().st_size)


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def flip_bits(checkpoint):
    for file in data_files(checkpoint):
        flip_a_bit(file)


def cut_short(checkpoint):
    for file in data_files(checkpoint):
        os.truncate(file, 100)


def empty(checkpoint):
    shutil.rmtree(checkpoint)
    checkpoint.mkdir()


def test_one_flipped_bit_of_an_array_is_noticed(tmp_path):
    trainer, workdir = trainer_for("mvmoco", {"method.queue_size": 100_000}), Workdir(tmp_path)
    state = trainer.initial_state()
    # Random bits do not compress, so no decoder stumbles over the flip.
    owners = np.random.default_rng(0).integers(-(2**31), 2**31, 100_000, np.int32)
    keys = jax.tree.map(np.zeros_like, state.queues.keys)
    save(workdir, trainer, state._replace(queues=state.queues._replace(keys=keys, owners=owners)))
    flip_a_bit(data_files(tmp_path / "checkpoints/0")[-1])
    with pytest.raises(UserError, match="checksum is wrong"):
        restore(workdir, trainer.abstract_state())


def test_damaged_checkpoints_are_set_aside_and_the_run_goes_on(workdir, finished, capsys):
    flip_bits(workdir / "checkpoints/12")
    cut_short(workdir / "checkpoints/10")
    flipped, before = data_files(workdir / "checkpoints/12")[-1].read_bytes(), snapshot(workdir)
    assert StoredRun(workdir).state.step == 8
    assert "checkpoints/12 is damaged" in capsys.readouterr().out
    assert snapshot(workdir) == before

    assert main(["train", "--resume", str(workdir)]) == 0
    output = capsys.readouterr().out
    assert (output.count("is damaged"), output.count("aside as")) == (2, 2)
    assert "Resuming from step 8" in output
    assert losses(workdir) == losses(finished[0])
    assert data_files(next(workdir.glob("damaged/12-*")))[-1].read_bytes() == flipped
    assert StoredRun(workdir).state.step == 12


def test_a_checkpoint_that_a_live_run_replaces_is_not_called_damaged(workdir, monkeypatch, capsys):
    newest, read = (workdir / "checkpoints/12").rename(workdir / "saving"), checkpoints._read

    def overtaken(*arguments):
        if newest.exists():
            newest.rename(workdir / "checkpoints/12")
            shutil.rmtree(workdir / "checkpoints/10")
        return read(*arguments)

    monkeypatch.setattr(checkpoints, "_read", overtaken)
    assert StoredRun(workdir).state.step == 12
    assert capsys.readouterr().out == ""


def test_a_run_whose_checkpoints_are_all_damaged_is_refused(workdir, refusal):
    for step, damage in ((8, flip_bits), (10, cut_short), (12, empty)):
        damage(workdir / f"checkpoints/{step}")
    before = losses(workdir), snapshot(workdir / "checkpoints")
    assert "No other checkpoint is sound" in refusal("train", "--resume", workdir)
    assert "checkpoints/8 is damaged" in refusal("eval", workdir, "--step=8")
    assert (losses(workdir), snapshot(workdir / "checkpoints")) == before
