"""A frozen model as one more target."""

import shutil

import numpy as np
import pytest
from sklearn.decomposition import PCA

from mvmoco_jax import UserError, load_encoder, train
from mvmoco_jax.evaluate.stored import StoredRun, own_dataset
from mvmoco_jax.training import teacher
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.workdir.frozen import read_frozen
from mvmoco_jax.workdir.workdir import TEACHER_KEYS, Workdir
from tests.support import TINY, configured, fields_of, losses, resolved, write_cifar
from tests.support.backbones import write_model

SMALL = TINY | {"model.teacher_head": "32 bn relu", "augment.views": [], "augment.jitter": 0.0}


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def assert_has_the_keys_of(workdir, encoder):
    """Up to a rotation, they are the centred features of the training images, row for row."""
    keys = np.float32(read_frozen(Workdir(workdir), TEACHER_KEYS)["teacher"])
    features = load_encoder(encoder)(own_dataset(Workdir(workdir)).train.images.array)
    centred = unit(features - features.mean(axis=0))
    np.testing.assert_allclose(keys @ keys.T, centred @ centred.T, atol=3e-3)
    return keys


@pytest.mark.parametrize("config", ["small", "folder"])
def test_a_teacher_replaces_the_targets_and_patches_unless_they_are_asked_for(config):
    def chosen(changes):
        method = resolved(config, changes).method
        return method.targets, method.grid, method.subset

    assert chosen({}) == chosen({"method.teacher": "a", "method.targets": 2}) == (2, 2, 2)
    assert chosen({"method.teacher": "a"}) == (0, 1, 1)


def test_a_teacher_joins_the_targets_with_a_queue_of_its_own(tmp_path):
    model, workdir = write_model(tmp_path / "model.pt"), tmp_path / "run"
    fields = {"data.path": write_cifar(tmp_path), "method.teacher": model, "precision": "float32"}
    config = configured("small", SMALL | fields | {"checkpoint.every_steps": 7})
    train(config, workdir)
    keys = assert_has_the_keys_of(workdir, model)
    state = StoredRun(Workdir(workdir)).trained.state
    assert [queue.shape for queue in state.queues.keys] == [(40, 8), (40, 8), (40, 16)]
    np.testing.assert_allclose(state.queues.keys[2], keys[state.queues.owners], atol=1e-3)

    # The same command resumes exactly, and needs the teacher no more.
    before = losses(workdir)
    model.unlink()
    shutil.rmtree(workdir / "checkpoints/12")
    train(config, workdir)
    assert losses(workdir) == before


def test_distil_learns_from_an_earlier_run_alone(finished, tmp_path, monkeypatch):
    fields = {"data.path": write_cifar(tmp_path), "method.teacher": finished[0], "epochs": 10}
    fields |= {"method.targets": 0, "model.bn_groups": 1, "encoder.crop": "centre"}
    train(configured("distil", SMALL | fields), workdir := tmp_path / "run")
    assert_has_the_keys_of(workdir, finished[0])
    assert StoredRun(Workdir(workdir)).trained.state.targets == ()
    _, values = np.transpose(losses(workdir))
    assert values[-4:].mean() < values[:4].mean() - 0.5


def test_fewer_features_are_the_principal_components_of_the_first_part():
    features = np.random.default_rng(0).normal(3, np.arange(1, 9), (300, 8)).astype("f4")
    ours = np.vstack([*teacher.principal_components(iter([features[:200], features[200:]]), 3)])
    theirs = unit(PCA(3).fit(features[:200]).transform(features))
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"method.teacher": ""}, "nothing to learn from"),
        ({"method.teacher": "no/such/file"}, "does not exist"),
        ({"method.teacher_size": 18}, "multiple of the model's tokens of 4"),
        ({"method.teacher_features": 17}, "more than the teacher's 16"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, changes, cause):
    fields = {"data.name": "digits", "method.teacher": write_model(tmp_path / "model.pt")}
    with pytest.raises(UserError, match=cause):
        prepare(fields_of("distil", fields | changes))
