from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvmoco_jax.method.patches import combine, divide, pool_patches, stitch

small = st.integers(1, 4)


@given(count=small, grid=small, height=small, width=small)
def test_divide_cuts_each_image_into_its_cells_in_reading_order(count, grid, height, width):
    images = np.random.default_rng(0).random((count, grid * height, grid * width, 3))
    expected = [
        image[row * height : (row + 1) * height, column * width : (column + 1) * width]
        for image, row, column in product(images, range(grid), range(grid))
    ]
    np.testing.assert_array_equal(divide(images, grid, grid), np.array(expected), strict=True)


@given(count=small, grid=st.integers(1, 3), data=st.data())
def test_combine_averages_every_subset_of_one_images_patches(count, grid, data):
    subset = data.draw(st.integers(1, grid**2))
    features = np.random.default_rng(0).random((count, grid**2, 5), np.float32)
    expected = [[np.mean(rows, 0) for rows in combinations(image, subset)] for image in features]
    np.testing.assert_allclose(combine(features, subset), np.array(expected), 1e-5, strict=True)


@given(count=small, rows=small, columns=small)
def test_stitch_undoes_divide(count, rows, columns):
    images = np.random.default_rng(0).random((count, 2 * rows, 3 * columns, 3))
    np.testing.assert_array_equal(stitch(divide(images, rows, columns), rows, columns), images)


@pytest.mark.parametrize(("side", "grid"), [(4, 2), (7, 2), (7, 3), (1, 2)])
def test_pooling_gives_each_patch_the_area_that_it_covers(side, grid):
    maps = np.random.default_rng(0).random((2, side, side, 3), np.float32)
    enlarged = maps.repeat(grid, axis=1).repeat(grid, axis=2)
    expected = divide(enlarged, grid, grid).mean(axis=(1, 2)).reshape(2, grid**2, 3)
    np.testing.assert_allclose(pool_patches(maps, grid), expected, 1e-5)
