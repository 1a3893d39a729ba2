import numpy as np

from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.loaders.resident import resident_loader
from mvmoco_jax.distributed.mesh import Devices


def loader(seed):
    pictures = Images.of(np.zeros((43, 2, 2, 3), np.uint8), "train")
    return resident_loader(pictures, 8, seed, 1, Devices().replicated)


def test_order_depends_only_on_the_seed_and_the_epoch():
    walked = loader(seed=0)
    orders = [walked.feed(step).batches.tolist() for step in range(11)]
    assert orders[0] == orders[4] != orders[5] == orders[9] != orders[10]
    assert loader(seed=0).feed(7).batches.tolist() == orders[7]
    assert loader(seed=1).feed(7).batches.tolist() != orders[7]
    assert all(len(np.unique(order)) == 40 for order in orders)
    assert len(np.unique(orders)) == 43  # no image is always among those left out


def test_a_feed_ends_with_its_epoch():
    assert [loader(seed=0).steps_in_feed(step) for step in (0, 3, 4, 5)] == [5, 2, 1, 5]
