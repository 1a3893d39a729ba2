"""scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, 1998), which need no download."""

import numpy as np
from PIL import Image

from mvmoco_jax.data.dataset import Dataset, from_arrays

SIDE = 16  # enlarged from 8, so that a crop has pixels to choose from
TEST_IMAGES = 500


def load_digits() -> Dataset:
    from sklearn import datasets  # slow to import

    digits = datasets.load_digits()
    small = np.round(digits.images * (255 / 16)).astype(np.uint8)
    images = np.array(
        [
            Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB")
            for image in small
        ]
    )
    labels = digits.target.astype(np.int32)
    train, test = slice(-TEST_IMAGES), slice(-TEST_IMAGES, None)
    return from_arrays("digits", 10, images[train], labels[train], images[test], labels[test])
