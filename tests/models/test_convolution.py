import jax
import numpy as np
import pytest

from mvmoco_jax.models.convolution import as_matrix_product


@pytest.mark.usefixtures("quick_compile")
@pytest.mark.parametrize(
    ("height", "width", "size", "stride"), [(1, 1, 3, 1), (2, 2, 3, 1), (4, 3, 3, 2), (8, 9, 7, 2)]
)
def test_matrix_product_has_the_convolutions_values_and_gradients(height, width, size, stride):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, height, width, 3), np.float32)
    kernel = random.standard_normal((size, size, 3, 5), np.float32)

    def values_and_gradients(function, *arguments, **options):
        def run(x, kernel):
            y, pull = jax.vjp(
                lambda *a: function(*a, (stride,) * 2, *arguments, **options), x, kernel
            )
            return y, *pull(y)

        return jax.jit(run)(x, kernel)

    stock = values_and_gradients(
        jax.lax.conv_general_dilated,
        [(size // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    for ours, theirs in zip(values_and_gradients(as_matrix_product), stock, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max(), strict=True)
