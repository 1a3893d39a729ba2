"""kNN and the linear probe against scikit-learn."""

import jax
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from mvmoco_jax.evaluate import knn
from mvmoco_jax.evaluate.knn import knn_predict
from mvmoco_jax.evaluate.linear import fit_logistic, linear_predict

FEATURES, LABELS = make_classification(1500, 30, n_informative=12, n_classes=4, random_state=0)
FEATURES = FEATURES.astype(np.float32)
TRAIN, TEST = slice(900), slice(900, None)


@pytest.mark.parametrize(("asked", "used"), [(1, 1), (20, 20), (200, 90)])
def test_knn(asked, used):
    theirs = KNeighborsClassifier(used, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
    expected = theirs.fit(FEATURES[TRAIN], LABELS[TRAIN]).predict(FEATURES[TEST])
    ours = knn_predict(FEATURES[TRAIN], LABELS[TRAIN], FEATURES[TEST], 4, asked)
    np.testing.assert_array_equal(ours, expected)


def test_logistic_regression_finds_the_same_weights():
    theirs = LogisticRegression(C=1 / (0.01 * 900), tol=1e-8, max_iter=1000)
    theirs.fit(FEATURES[TRAIN].astype(float), LABELS[TRAIN])
    start = np.zeros((30, 4), np.float32), np.zeros(4, np.float32)
    weights, _ = fit_logistic(start, FEATURES, LABELS, np.arange(1500) < 900, 0.01)
    np.testing.assert_allclose(weights, theirs.coef_.T, atol=5e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probe_ignores_the_scale_of_features_and_constant_ones():
    standard = StandardScaler().fit(FEATURES[TRAIN]).transform(FEATURES)
    theirs = LogisticRegressionCV().fit(standard[TRAIN], LABELS[TRAIN])
    awkward = np.hstack([FEATURES * np.logspace(-4, 4, 30), np.tile([0, 0.1], (1500, 1))])
    ours = linear_predict(awkward[TRAIN], LABELS[TRAIN], awkward[TEST], 4)
    expected = theirs.score(standard[TEST], LABELS[TEST])
    assert np.mean(ours == LABELS[TEST]) == pytest.approx(expected, abs=0.02)


def test_knn_against_half_a_million_never_holds_all_similarities():
    train, test = (jax.ShapeDtypeStruct((rows, 512), np.float32) for rows in (500_000, 50_000))
    labels = jax.ShapeDtypeStruct((500_000,), np.int32)
    compiled = knn._predict.lower(train, labels, test, classes=1000, neighbours=200).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4e9  # the whole matrix has 100e9
