import numpy as np
import pytest
from PIL import Image

from mvmoco_jax.data.pixels import fit
from tests.support.pytorch import torchvision

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    ("shape", "size", "shorter_side"),
    [((512, 768), 224, 256), ((96, 64), 32, 32), ((8, 8), 16, 16), ((224, 224), 224, 224)],
)
def test_fit_is_torchvisions_resize_and_centre_crop(shape, size, shorter_side):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    F = torchvision.transforms.functional
    expected = F.center_crop(F.resize(image, shorter_side), size)
    for given in (image, np.asarray(image)):
        np.testing.assert_allclose(fit(given, size).astype(int), np.asarray(expected), atol=1)
