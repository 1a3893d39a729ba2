from itertools import combinations, product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mvmoco_jax.core.queries import combine, divide

small = st.integers(1, 4)


@given(count=small, grid=small, height=small, width=small)
def test_divide_cuts_each_image_into_its_cells_in_reading_order(count, grid, height, width):
    images = np.random.default_rng(0).random((count, grid * height, grid * width, 3))
    expected = [
        image[row * height : (row + 1) * height, column * width : (column + 1) * width]
        for image, row, column in product(images, range(grid), range(grid))
    ]
    np.testing.assert_array_equal(divide(images, grid), np.array(expected), strict=True)


@given(count=small, grid=st.integers(1, 3), data=st.data())
def test_combine_averages_every_subset_of_one_images_patches(count, grid, data):
    subset = data.draw(st.integers(1, grid**2))
    features = np.random.default_rng(0).random((count, grid**2, 5), np.float32)
    expected = [[np.mean(rows, 0) for rows in combinations(image, subset)] for image in features]
    np.testing.assert_allclose(combine(features, subset), np.array(expected), 1e-5, strict=True)
