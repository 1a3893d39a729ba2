import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.cli.commands import main
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.evaluate.stored import StoredRun
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir import checkpoint_format
from mvmoco_jax.workdir.backbone import stored_backbone
from mvmoco_jax.workdir.checkpoints import CheckpointWriter, restore, restore_backbone
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import TINY, fields_of, losses, snapshot


def trainer_for(preset, fields):
    record = prepare(fields_of(f"quickstart:{preset}", TINY | fields)).record
    return Pretrainer(record.settings, record.inputs, record.length, Devices())


def save(workdir, trainer, state):
    with closing(CheckpointWriter(workdir, trainer.settings.checkpoint, devices=3)) as writer:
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
    save(workdir, trainer, trainer.initial()[0])
    restored = restore(workdir, trainer.abstract()[0])
    chex.assert_trees_all_equal(restored.state, trainer.initial()[0])
    assert restored.devices == 3


@pytest.mark.parametrize("folder", ["Photos [2024]", "back\\slash", "caf\udce9", "a*b?#%20 猫"])
def test_any_path_holds_checkpoints_that_can_be_read(finished, tmp_path, folder):
    run, workdir = StoredRun(Workdir(finished[0])), Workdir(tmp_path / folder / "run")
    save(workdir, run.trainer, run.trained.state)
    assert [path.name for path in tmp_path.iterdir()] == [folder]
    moved = Workdir((tmp_path / folder).rename(tmp_path / "plain") / "run")
    chex.assert_trees_all_equal(restore(moved, run.trainer.abstract()[0]).state, run.trained.state)
    (tmp_path / "plain").rename(tmp_path / folder)
    assert restore(workdir, run.trainer.abstract()[0]).state.step == 12


def test_so_does_a_temporary_directory_of_such_a_name(finished, tmp_path, monkeypatch):
    (odd := tmp_path / "[tmp]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    run, workdir = StoredRun(Workdir(finished[0])), Workdir(odd / "run")
    save(workdir, run.trainer, run.trained.state)
    assert restore(workdir, run.trainer.abstract()[0]).state.step == 12


def test_plain_orbax_restores_it(finished):
    program = """
import sys, orbax.checkpoint as ocp
state = ocp.CheckpointManager(sys.argv[1]).restore(10)["state"]
print(int(state["step"]), state["params"]["backbone"]["conv1"]["kernel"].sum().item())
"""
    command = [sys.executable, "-c", program, finished[0] / "checkpoints"]
    kernel = stored_backbone(Workdir(finished[0]), 10).variables["params"]["conv1"]["kernel"]
    assert subprocess.check_output(command, text=True) == f"10 {kernel.sum().item()}\n"


def test_the_backbone_is_read_alone_and_has_a_checksum_of_its_own(tmp_path, monkeypatch):
    trainer, workdir = trainer_for("mvmoco", {"method.queue_size": 100_000}), Workdir(tmp_path)
    state = trainer.initial()[0]
    save(workdir, trainer, state)
    flip_a_bit(data_files(tmp_path / "checkpoints/0")[-1])  # nearly all of it is the queues
    with pytest.raises(UserError, match="is damaged"):
        restore(workdir, trainer.abstract()[0])
    chex.assert_trees_all_equal(restore_backbone(workdir), (state.backbone({}), 0))
    monkeypatch.setattr(checkpoint_format, "checksum", lambda arrays: 0)
    with pytest.raises(UserError, match="checksum is wrong"):
        restore_backbone(workdir)


def test_a_state_that_is_not_finite_is_never_saved(tmp_path):
    trainer, workdir = trainer_for("mvmoco", {}), Workdir(tmp_path)
    state = trainer.initial()[0]._replace(step=jnp.int32(7))
    state.batch_stats["backbone"]["bn1"]["var"] *= jnp.inf
    with pytest.raises(UserError, match="not finite after step 7"):
        save(workdir, trainer, state)
    assert workdir.saved_steps() == []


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
    state = trainer.initial()[0]
    # Random bits do not compress, so no decoder stumbles over the flip.
    owners = np.random.default_rng(0).integers(-(2**31), 2**31, 100_000, np.int32)
    keys = jax.tree.map(np.zeros_like, state.queues.keys)
    save(workdir, trainer, state._replace(queues=state.queues._replace(keys=keys, owners=owners)))
    flip_a_bit(data_files(tmp_path / "checkpoints/0")[-1])
    with pytest.raises(UserError, match="checksum is wrong"):
        restore(workdir, trainer.abstract()[0])


def test_damaged_checkpoints_are_set_aside_and_the_run_goes_on(workdir, finished, capsys):
    flip_bits(workdir / "checkpoints/12")
    cut_short(workdir / "checkpoints/10")
    flipped, before = data_files(workdir / "checkpoints/12")[-1].read_bytes(), snapshot(workdir)
    assert StoredRun(Workdir(workdir)).trained.state.step == 8
    assert "checkpoints/12 is damaged" in capsys.readouterr().out
    assert snapshot(workdir) == before

    assert main(["train", "--resume", str(workdir)]) == 0
    output = capsys.readouterr().out
    assert (output.count("is damaged"), output.count("aside as")) == (2, 2)
    assert "Resuming from step 8" in output
    assert losses(workdir) == losses(finished[0])
    assert data_files(next(workdir.glob("damaged/12-*")))[-1].read_bytes() == flipped
    assert StoredRun(Workdir(workdir)).trained.state.step == 12


def test_a_checkpoint_that_a_live_run_replaces_is_not_called_damaged(workdir, monkeypatch, capsys):
    newest, read = (workdir / "checkpoints/12").rename(workdir / "saving"), checkpoint_format.read

    def overtaken(*arguments):
        if newest.exists():
            newest.rename(workdir / "checkpoints/12")
            shutil.rmtree(workdir / "checkpoints/10")
        return read(*arguments)

    monkeypatch.setattr(checkpoint_format, "read", overtaken)
    assert StoredRun(Workdir(workdir)).trained.state.step == 12
    assert capsys.readouterr().out == ""


def test_a_run_whose_checkpoints_are_all_damaged_is_refused(workdir, refusal):
    for step, damage in ((8, flip_bits), (10, cut_short), (12, empty)):
        damage(workdir / f"checkpoints/{step}")
    before = losses(workdir), snapshot(workdir / "checkpoints")
    assert "No other checkpoint is sound" in refusal("train", "--resume", workdir)
    assert "checkpoints/8 is damaged" in refusal("eval", workdir, "--step=8")
    assert (losses(workdir), snapshot(workdir / "checkpoints")) == before
