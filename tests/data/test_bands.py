"""Any number of bands, and values of more than 8 bits."""

import threading

import numpy as np
import pytest
import tifffile
from PIL import Image

from mvmoco_jax import UserError
from mvmoco_jax.data.decoding import Reading
from mvmoco_jax.data.decoding.memory import Budget
from mvmoco_jax.data.statistics import refuse_if_blank
from tests.support.files import load, pixels, write_tiffs

RANDOM = np.random.default_rng(0)


def bands(count, images=6, side=40):
    return RANDOM.integers(0, 256, (images, side, side + 2, count), np.uint8)


def twelve_bits(images):
    return np.round(images * (4095 / 255)).astype(np.uint16)


def page_by_page(folder, images):
    for i, image in enumerate(images):
        with tifffile.TiffWriter(folder / f"{i}.tif") as file:
            for band in image.transpose(2, 0, 1):
                file.write(band)
    return folder


def as_array(folder, images):
    np.save(folder / "a.npy", images)
    return folder / "a.npy"


def first(images):
    return images.transpose(0, 3, 1, 2)


GREY = {"photometric": "minisblack"}
WAYS = {
    "as it comes": write_tiffs,
    "interleaved": lambda to, x: write_tiffs(to, x, **GREY, planarconfig="contig"),
    "planar": lambda to, x: write_tiffs(to, first(x), **GREY, planarconfig="separate"),
    "pages": lambda to, x: write_tiffs(to, first(x), **GREY, metadata=None),
    "page by page": page_by_page,
    "imagej": lambda to, x: write_tiffs(to, first(x), imagej=True, metadata={"axes": "CYX"}),
    "ome": lambda to, x: write_tiffs(to, first(x), **GREY, ome=True, metadata={"axes": "CYX"}),
    "array": as_array,
    "array, bands first": lambda to, x: as_array(to, first(x)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [2, 3, 4, 13, 32])
def test_every_band_is_read_however_it_is_stored(tmp_path, way, count):
    images = bands(count)
    for name, stored in (("8", images), ("12", twelve_bits(images))):
        (tmp_path / name).mkdir()
        read = pixels(load(WAYS[way](tmp_path / name, stored)).train)
        np.testing.assert_array_equal(read, images, strict=True)


@pytest.mark.parametrize("shape", [(1, 8, 9), (8, 9, 1), (1, 1, 8, 9), (1, 8, 9, 1)])
def test_axes_of_length_one_are_nothing(tmp_path, shape):
    grey = RANDOM.integers(0, 256, (8, 9), np.uint8)
    read = pixels(load(write_tiffs(tmp_path, [grey.reshape(shape)])).train)
    np.testing.assert_array_equal(read[0], np.dstack([grey] * 3))


def test_large_images_keep_their_bands_apart_in_the_cache(tmp_path):
    flat = np.broadcast_to(np.uint8([10, 250, 0, 77, 130]), (2, 64, 64, 5))
    write_tiffs(tmp_path, flat, **GREY, planarconfig="contig")
    for _ in range(2):
        read = pixels(load(tmp_path, stored_size=16).train)
        np.testing.assert_array_equal(read, flat[:, :16, :16])


@pytest.mark.parametrize("way", ["interleaved", "array"])
def test_bands_can_be_picked(tmp_path, way):
    path = WAYS[way](tmp_path, images := bands(5))
    for picked, expected in [((4, 3, 2), [3, 2, 1]), ((5,), [4, 4, 4]), ((1, 2), [0, 1])]:
        read = pixels(load(path, reading=Reading(picked)).train)
        np.testing.assert_array_equal(read, images[..., expected])
    with pytest.raises(UserError, match="5 bands, and so no band 6"):
        load(path, reading=Reading((6,)))
    with pytest.raises(UserError, match=r"takes 3 bands.* gives 5.*data\.bands=1,2,3"):
        load(path, reading=Reading(channels=3))


@pytest.mark.parametrize("way", ["as it comes", "array"])
def test_a_fourth_band_that_is_empty_or_saturated_in_one_image_is_still_data(tmp_path, way):
    images = bands(4)
    images[0, ..., 3], images[1, 20:, :, 3], images[1, :20, :, 3] = 0, 255, 0
    np.testing.assert_array_equal(pixels(load(WAYS[way](tmp_path, images)).train), images)


def test_images_with_other_bands_than_the_rest_are_named(tmp_path):
    write_tiffs(tmp_path, bands(4, images=9))
    Image.new("RGB", (9, 9)).save(tmp_path / "preview.png")
    assert load(tmp_path).skipped == {"preview.png": "it has 3 bands, where 4 are wanted"}


def test_a_stack_gives_its_middle_plane_and_first_time_and_says_so(tmp_path):
    stack = RANDOM.integers(0, 256, (2, 4, 5, 2, 8, 9), np.uint8)
    dataset = load(write_tiffs(tmp_path, stack, imagej=True, metadata={"axes": "TZCYX"}))
    np.testing.assert_array_equal(pixels(dataset.train), stack[:, 0, 2].transpose(0, 2, 3, 1))
    assert dataset.notes == ["Of 2 files, read the first time point and the middle depth plane."]
    with pytest.raises(UserError, match=r"stack of shape \[4, 5, 2, 8, 9\]"):
        load(write_tiffs(tmp_path, stack, **GREY))


@pytest.mark.parametrize(
    ("kind", "fill", "declared"),
    [
        (np.int16, -32768, True),
        (np.int16, -9999, False),
        (np.int16, -999, False),
        (np.uint16, 65535, False),
        (np.uint16, 0, False),
        (np.float32, np.nan, False),
        (np.float32, -3.4e38, True),
        (np.float32, 1e20, False),
    ],
)
@pytest.mark.parametrize("spoiled", [1, 12])
def test_no_data_does_not_count_for_the_range(tmp_path, kind, fill, declared, spoiled):
    clean = bands(1, images=12)[..., 0]
    tiles = (5000 + 10 * np.int32(clean)).astype(kind)
    tiles[-spoiled:, :15] = fill
    tiles[-1] = fill
    tags = [(42113, "s", 0, str(fill))] * declared
    read = pixels(load(write_tiffs(tmp_path, tiles, extratags=tags)).train)
    np.testing.assert_allclose(np.int32(read[0, 15:, :, 0]), clean[0, 15:], atol=1)


@pytest.mark.parametrize("bright", [np.s_[0, :2, :2], np.s_[::3, :2, :3], np.s_[0], np.s_[:, 0, 0]])
def test_a_few_bright_pixels_do_not_darken_the_rest(tmp_path, bright):
    clean = bands(1, images=24)[..., 0]
    tiles = np.uint16(clean) * 10
    tiles[bright] = RANDOM.integers(30_000, 40_000, tiles[bright].shape)
    read = pixels(load(write_tiffs(tmp_path, tiles)).train)
    np.testing.assert_allclose(np.int32(read[1, 1:, :, 0]), clean[1, 1:], atol=1)


def test_a_sparse_signal_is_not_taken_for_bright_pixels(tmp_path):
    cells = RANDOM.integers(90, 110, (12, 40, 40), np.uint16)
    cells[:, :3, :3] = RANDOM.integers(2000, 3000, (12, 3, 3))
    ((low, high),) = load(write_tiffs(tmp_path, cells)).reading.ranges
    assert (low, high) == pytest.approx((90, 3000), rel=0.05)


def test_stains_get_their_own_ranges_and_a_photos_colours_share_one(tmp_path):
    images = bands(3)
    stains = WAYS["imagej"](tmp_path / "stains", images * np.uint16([257, 40, 3]))
    np.testing.assert_allclose(np.int32(pixels(load(stains).train)), images, atol=1)
    sunset = write_tiffs(tmp_path / "photos", images * np.uint16([257, 128, 64]))
    np.testing.assert_allclose(pixels(load(sunset).train), images * [1, 0.498, 0.249], atol=1)


def test_blank_images_are_refused_and_flat_ones_that_differ_are_not(tmp_path):
    deep = write_tiffs(tmp_path / "deep", twelve_bits(bands(3)))
    with pytest.raises(UserError, match=r"(?s)nearly all are black.*data\.range"):
        refuse_if_blank(load(deep, reading=Reading(ranges=((0, 10**6),))))
    refuse_if_blank(load(write_tiffs(tmp_path / "flat", np.tile(bands(3)[:, :1, :1], (8, 8, 1)))))


def test_images_of_another_scale_than_the_rest_are_pointed_out(tmp_path):
    write_tiffs(tmp_path, [*twelve_bits(bands(3)), *np.float32(bands(3, images=2) / 255)])
    assert refuse_if_blank(load(tmp_path)).notes[0].startswith("About 25% of the images come out")


def test_decoding_waits_for_memory_but_the_oldest_image_never_does():
    budget, done = Budget(10), threading.Event()

    def second():
        with budget.claim() as reserve:
            reserve(5)
            done.set()

    with budget.claim() as reserve:
        reserve(8)
        threading.Thread(target=second).start()
        reserve(100)
        assert not done.wait(0.1)
    assert done.wait(60)
