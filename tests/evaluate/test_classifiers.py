"""kNN and the linear probe against scikit-learn."""

import jax
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from mvmoco_jax import terminal
from mvmoco_jax.evaluate import knn, linear
from mvmoco_jax.evaluate.knn import knn_predict, retrieval_precision, voters
from mvmoco_jax.evaluate.linear import Blocks, fit_logistic, fit_probe

FEATURES, LABELS = make_classification(1500, 30, n_informative=12, n_classes=4, random_state=0)
FEATURES = FEATURES.astype(np.float32)
TRAIN, TEST = slice(900), slice(900, None)


@pytest.mark.parametrize(("asked", "used"), [(1, 1), (20, 20), (200, 90)])
def test_knn(asked, used):
    theirs = KNeighborsClassifier(used, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
    expected = theirs.fit(FEATURES[TRAIN], LABELS[TRAIN]).predict(FEATURES[TEST])
    ours = knn_predict(
        FEATURES[TRAIN], LABELS[TRAIN], FEATURES[TEST], 4, voters(LABELS[TRAIN], asked)
    )
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([300] * 10, 20), ([18] * 10, 9), ([4] * 100, 2), ([1] * 50, 1), ([1] + [300] * 9, 20)],
)
def test_fewer_vote_where_classes_are_small(sizes, expected):
    assert voters(np.repeat(np.arange(len(sizes)), sizes), "auto") == expected


def test_retrieval_counts_the_nearest_that_have_the_class():
    nearest = KNeighborsClassifier(10, metric="cosine").fit(FEATURES[TRAIN], LABELS[TRAIN])
    shares = nearest.predict_proba(FEATURES[TEST])[np.arange(600), LABELS[TEST]]
    ours = retrieval_precision(FEATURES[TRAIN], LABELS[TRAIN], FEATURES[TEST], LABELS[TEST])
    np.testing.assert_allclose(ours, shares)
    # A class of two can be retrieved whole, and one that training lacks not at all.
    apart, labels = np.eye(3, dtype="f4"), np.array([0, 0, 1, 1, 1])
    assert list(retrieval_precision(apart[labels], labels, apart, np.arange(3))) == [1, 1, 0]


@pytest.mark.parametrize("most_logits", [2**22, 4 * 220])
def test_logistic_regression_finds_the_same_weights(monkeypatch, most_logits):
    monkeypatch.setattr(linear, "_MAX_LOGITS", most_logits)
    theirs = LogisticRegression(C=1 / (0.01 * 900), tol=1e-8, max_iter=1000)
    theirs.fit(FEATURES[TRAIN].astype(float), LABELS[TRAIN])
    start = np.zeros((30, 4), np.float32), np.zeros(4, np.float32)
    weights, _ = fit_logistic(
        start, Blocks.of(FEATURES, LABELS, 4).only(np.arange(1500) < 900), 0.01
    )
    np.testing.assert_allclose(weights, theirs.coef_.T, atol=5e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probe_ignores_the_scale_of_features_and_constant_ones():
    standard = StandardScaler().fit(FEATURES[TRAIN]).transform(FEATURES)
    theirs = LogisticRegressionCV().fit(standard[TRAIN], LABELS[TRAIN])
    awkward = np.hstack([FEATURES * np.logspace(-4, 4, 30), np.tile([0, 0.1], (1500, 1))])
    ours = fit_probe(awkward[TRAIN], LABELS[TRAIN], 4).classify(awkward[TEST])
    expected = theirs.score(standard[TEST], LABELS[TEST])
    assert np.mean(ours == LABELS[TEST]) == pytest.approx(expected, abs=0.02)


def test_knn_against_half_a_million_never_holds_all_similarities():
    train, test = (jax.ShapeDtypeStruct((rows, 512), np.float32) for rows in (500_000, 50_000))
    labels = jax.ShapeDtypeStruct((500_000,), np.int32)
    compiled = knn._predict.lower(train, labels, test, classes=1000, neighbours=200).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4e9  # the whole matrix has 100e9


def test_the_probes_memory_does_not_grow_with_images_times_classes():
    model = np.zeros((8, 5000), np.float32), np.zeros(5000, np.float32)
    blocks = Blocks.of(np.zeros((100_000, 8), np.float32), np.zeros(100_000, np.int32), 5000)
    compiled = linear._iterate.lower(model, linear._start(model), blocks, 0.1).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2e8  # all the logits have 2e9


def test_a_long_probe_says_how_far_it_is(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", 0)
    fit_probe(FEATURES[TRAIN], LABELS[TRAIN], 4).classify(FEATURES[TEST])
    shares = [int(line.split()[-1][:-1]) for line in capsys.readouterr().out.splitlines()]
    assert shares == sorted(shares)
    assert shares[0] < 5 < 85 < shares[-1] <= 100
