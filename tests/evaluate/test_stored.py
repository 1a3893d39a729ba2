import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from mvmoco_jax import UserError, evaluate_workdir, load_encoder
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.evaluate.collapse import effective_rank
from tests.support import point_at, results, write_cifar

IMAGES = np.random.default_rng(0).integers(0, 256, (130, 16, 16, 3), np.uint8)


@pytest.fixture(scope="module")
def encoder(finished):
    return load_encoder(finished[0])


def test_the_encoder_is_the_one_that_was_scored(encoder, finished, tmp_path):
    data = load_dataset(str(write_cifar(tmp_path)), "cifar10")
    train, test = encoder(data.train.images.array), encoder(data.test.images.array)
    knn = KNeighborsClassifier(6, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
    top1 = 100 * knn.fit(train, data.train.labels).score(test, data.test.labels)
    assert top1 == pytest.approx(results(finished[0])["knn_top1"], abs=0.01)
    assert effective_rank(train) == pytest.approx(results(finished[0])["effective_rank"], abs=0.01)


def test_an_embedding_does_not_depend_on_the_other_images(encoder):
    embeddings = encoder(IMAGES)
    assert (embeddings.shape, embeddings.dtype) == ((130, 32), np.float32)
    mixed = encoder([IMAGES[129], np.zeros((50, 20, 3), np.uint8), IMAGES[3]])
    np.testing.assert_allclose(mixed[::2], embeddings[[129, 3]], atol=1e-5)
    assert encoder(IMAGES[:0]).shape == (0, 32)


def test_an_earlier_step_loads_without_the_data(encoder, workdir):
    point_at(workdir, "gone")
    assert not np.allclose(load_encoder(workdir, step=8)(IMAGES), encoder(IMAGES))


def test_eval_notices_changed_data(workdir, tmp_path):
    point_at(workdir, write_cifar(tmp_path, seed=1))
    with pytest.raises(UserError, match="has changed"):
        evaluate_workdir(workdir)
