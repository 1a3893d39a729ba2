import numpy as np
import pytest
from sklearn.neighbors import kneighbors_graph

from mvmoco_jax.evaluate.blend import BLENDS, choose_blend, clustering

RANDOM = np.random.default_rng(0)


def grouped(images, noise, offset=0):
    """Groups of ten."""
    centres = RANDOM.normal(size=(images // 10, 64)).repeat(10, axis=0)
    return np.float32(centres + noise * RANDOM.normal(size=centres.shape) + offset)


def test_clustering_counts_the_triangles_of_the_neighbour_graph():
    features = grouped(100, noise=1)
    graph = kneighbors_graph(features, 5, metric="cosine").toarray()
    assert clustering(features) == pytest.approx(np.sum(graph @ graph * graph) / (100 * 25))


@pytest.mark.parametrize(
    ("images", "offset", "noises", "expected"),
    [
        (2000, 0, (3, 2, 1, 2), 0.5),
        (2000, 0, (1, 2, 2, 3), 0),
        (2000, 0, (1.05, 1, 1, 1), 0),  # no clear gain
        (200, 5, (3, 3, 2, 1), 1),
        (200, 0, (3, 3, 2, 1), 0),  # few, and widely spread
    ],
)
def test_the_blend_with_clearly_the_tightest_groups_is_chosen(images, offset, noises, expected):
    features = {b: grouped(images, x, offset) for b, x in zip(BLENDS, noises, strict=True)}
    assert choose_blend(features) == expected
