"""Each operation, and each random draw, against torchvision."""

from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from scipy.stats import ks_2samp

from mvmoco_jax.augment import colour, geometry
from mvmoco_jax.augment.blur import blur
from mvmoco_jax.augment.recipes import InputFormat, Recipe, Source, View, draw_view
from tests.support.pytorch import torch, torchvision

pytestmark = pytest.mark.torch


DRAWS = 4000
KEYS = jax.random.split(jax.random.key(0), DRAWS)


@pytest.fixture
def image():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 24, 40))
    # Greys, primaries and ties between channels are where HSV conversions go wrong.
    corners = [(0, 0, 0), (255, 255, 255), (127, 127, 127), (128, 128, 128), (255, 0, 0)]
    ties = [(9, 9, 0), (0, 9, 9), (9, 0, 9), (0, 255, 0), (0, 0, 255)]
    pixels[:, 0, :10] = np.transpose(corners + ties)
    return (pixels / 255).astype(np.float32)


def assert_close(ours, theirs, tolerance=2e-5):
    np.testing.assert_allclose(ours, np.asarray(theirs), atol=tolerance, strict=True)


def assert_same_distribution(ours, theirs):
    for column in range(np.shape(ours)[1]):
        test = ks_2samp(np.asarray(ours)[:, column], np.asarray(theirs)[:, column], method="asymp")
        assert test.pvalue > 1e-3, column


def as_pillow(image):
    return Image.fromarray(np.round(image * 255).astype(np.uint8).transpose(1, 2, 0))


@pytest.mark.parametrize("interpolation", geometry.INTERPOLATIONS)
@pytest.mark.parametrize("box", [(0, 0, 24, 40), (3, 5, 7, 9), (2, 1, 21, 11), (23, 39, 1, 1)])
@pytest.mark.parametrize("shape", [(8, 8), (32, 16)])
def test_resized_crop(image, box, shape, interpolation):
    mode = torchvision.transforms.InterpolationMode(interpolation)
    theirs = torchvision.transforms.functional.resized_crop(
        torch.tensor(image), *box, shape, mode, antialias=True
    )
    ours = geometry.resized_crop(image, geometry.Box(*jnp.array(box)), shape, interpolation)
    assert_close(ours, theirs.clamp(0, 1))


@pytest.mark.parametrize(
    ("height", "width", "area"),
    [(32, 32, (0.2, 1.0)), (30, 50, (0.08, 1.0)), (10, 100, (0.5, 1.0)), (70, 20, (0.3, 1.0))],
)
def test_boxes(height, width, area):
    """The long images mostly fall back on the central box."""
    aspect = (3 / 4, 4 / 3)
    ours = jax.vmap(lambda key: geometry.random_box(key, height, width, area, aspect))(KEYS)
    torch.manual_seed(0)
    blank = torch.zeros(3, height, width)
    theirs = [
        torchvision.transforms.RandomResizedCrop.get_params(blank, area, aspect)
        for _ in range(DRAWS)
    ]
    assert_same_distribution(np.transpose(ours), theirs)
    assert (ours.top + ours.height <= height).all()
    assert (ours.left + ours.width <= width).all()


def test_flip(image):
    assert_close(geometry.flip(image), torchvision.transforms.functional.hflip(torch.tensor(image)))
    assert_close(
        geometry.flip_vertical(image), torchvision.transforms.functional.vflip(torch.tensor(image))
    )


def test_grey(image):
    # torchvision weighs red by 0.2989 for tensors, and by 0.299 for Pillow images.
    assert_close(
        colour.grey(image),
        torchvision.transforms.functional.rgb_to_grayscale(torch.tensor(image), 3),
        1.1e-4,
    )


def test_solarize(image):
    theirs = torchvision.transforms.functional.to_tensor(ImageOps.solarize(as_pillow(image), 128))
    assert_close(colour.solarize(image), theirs)
    assert_close(
        colour.solarize(image),
        torchvision.transforms.functional.solarize(torch.tensor(image), 128 / 255),
    )


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0.0, 0.03, 0.4])
def test_hue(image, turns):
    assert_close(
        colour.shift_hue(image, turns),
        torchvision.transforms.functional.adjust_hue(torch.tensor(image), turns),
    )


@pytest.mark.parametrize("factors", [(1.4, 0.6, 1.3, 0.1), (0.7, 1.4, 0.6, -0.3)])
def test_jitter_in_every_order(image, factors):
    adjust = [
        torchvision.transforms.functional.adjust_brightness,
        torchvision.transforms.functional.adjust_contrast,
        torchvision.transforms.functional.adjust_saturation,
        torchvision.transforms.functional.adjust_hue,
    ]
    jitter = jax.jit(colour.jitter)
    for order in permutations(range(4)):
        theirs = torch.tensor(image)
        for operation in order:
            theirs = adjust[operation](theirs, factors[operation])
        assert_close(jitter(image, jnp.array(factors), jnp.array(order)), theirs, 2e-4)


def test_jitter_draws():
    strengths = (0.4, 1.5, 0.2, 0.1)
    factors, orders = jax.vmap(lambda key: colour.random_jitter(key, strengths))(KEYS)
    torch.manual_seed(0)
    jitter = torchvision.transforms.ColorJitter(*strengths)
    ranges = (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
    theirs = [jitter.get_params(*ranges) for _ in range(DRAWS)]
    assert_same_distribution(factors, [draw[1:] for draw in theirs])
    assert_same_distribution(orders, [draw[0].tolist() for draw in theirs])
    assert len(np.unique(orders, axis=0)) == 24


@pytest.mark.parametrize(("sigma", "radius"), [(0.1, 1), (0.8, 3), (2.0, 6)])
def test_blur(image, sigma, radius):
    theirs = torchvision.transforms.functional.gaussian_blur(
        torch.tensor(image), 2 * radius + 1, sigma
    )
    assert_close(blur(image, sigma, radius), theirs)


def test_blur_sigma_is_pillows_radius_at_224_and_scales_with_the_view():
    blocks = np.random.default_rng(0).integers(0, 256, (14, 14, 3), np.uint8)
    pixels = blocks.repeat(8, axis=0).repeat(8, axis=1)
    whole = {"crop_area": (1, 1), "crop_aspect": (1, 1), "flip": 0, "jitter": 0, "grey": 0}
    view = View(Recipe(**whole, blur=1, blur_sigma=(4, 4)), (112, 112))
    ours = draw_view(
        KEYS[0], Source(pixels[None], None), view, InputFormat(112, (0,) * 3, (1 / 255,) * 3)
    )[0]
    theirs = np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(2)))
    assert np.abs(ours - theirs)[8:-8, 8:-8].mean() < 1  # of 255; Pillow approximates with boxes


@pytest.mark.parametrize("grey_first", [False, True])
def test_whole_recipe_draws_the_same_views(grey_first):
    ramp = np.linspace(0, 1, 32)
    planes = np.stack(np.broadcast_arrays(ramp, ramp[:, None] ** 2, 0.3 + 0.2 * np.sin(9 * ramp)))
    pixels = np.array(as_pillow(planes))
    inputs = InputFormat(16, (0.5, 0.4, 0.3), (0.2, 0.3, 0.4))
    recipe = Recipe(grey_first=grey_first, blur=0.5, blur_sigma=(7, 28), solarize=0.2)
    batch = np.broadcast_to(pixels, (1500, *pixels.shape))
    source = Source(batch, np.full((1500, 2), 32))
    ours = jax.jit(draw_view, static_argnums=(2, 3))(
        KEYS[0], source, View(recipe, (16, 16)), inputs
    )

    recolouring = [
        torchvision.transforms.RandomApply(
            [torchvision.transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8
        ),
        torchvision.transforms.RandomGrayscale(0.2),
    ]
    pipeline = torchvision.transforms.Compose(
        [
            torchvision.transforms.ToTensor(),
            torchvision.transforms.RandomResizedCrop(16, (0.2, 1.0)),
            *(recolouring[::-1] if grey_first else recolouring),
            torchvision.transforms.RandomApply(
                [torchvision.transforms.GaussianBlur(13, (0.5, 2))], 0.5
            ),
            torchvision.transforms.RandomSolarize(0.5, 0.2),
            torchvision.transforms.RandomHorizontalFlip(),
            torchvision.transforms.Normalize(inputs.mean, inputs.std),
        ]
    )
    torch.manual_seed(0)
    theirs = np.stack([pipeline(pixels).permute(1, 2, 0) for _ in batch])

    def traits(views):
        slope = views[:, :, 0].mean(1) - views[:, :, -1].mean(1)
        roughness = np.abs(np.diff(views, axis=2)).mean((1, 2))
        return np.hstack([views.mean((1, 2)), views.std((1, 2)), slope, roughness])

    assert_same_distribution(traits(np.asarray(ours)), traits(theirs))
