from contextlib import closing
from dataclasses import replace
from itertools import count

import jax
import numpy as np
from scipy.stats import ks_2samp

from mvmoco_jax.augment.recipes import InputFormat, Recipe, Source, View, draw_view
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.loaders import streaming
from mvmoco_jax.distributed.mesh import Devices

PICTURES = Images.of(np.random.default_rng(0).integers(0, 256, (11, 9, 9, 3), np.uint8), "train")
VIEWS = [View(Recipe(), (4, 4)), View(Recipe(), (4, 4), number=2)]


def batches(steps, seed=0, workers=2, rows=range(4), pictures=PICTURES):
    arguments = pictures, 4, seed, workers, Devices().split, rows, VIEWS, steps
    with closing(streaming.StreamingLoader(*arguments)) as loader:
        return [jax.tree.map(np.ndarray.tolist, jax.device_get(loader.feed(s))) for s in steps]


def test_a_batch_depends_only_on_the_seed_and_the_step():
    whole = batches(range(8))
    assert batches(range(3, 8), workers=1) == whole[3:]
    assert batches(range(1), seed=1) != whole[:1]
    epochs = [whole[i].ids + whole[i + 1].ids for i in range(0, 8, 2)]
    assert all(len(set(epoch)) == 8 for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 4
    crops = np.concatenate(whole[0].views, axis=1).swapaxes(0, 1)
    assert len(np.unique(crops, axis=0)) == 3


def test_a_host_reads_only_its_share():
    whole, read = batches(range(5)), []
    watched = replace(PICTURES, read=lambda i: read.append(i) or PICTURES.read(i))
    share = batches(range(5), rows=[1, 3], pictures=watched)
    assert share == [([view[1::2] for view in batch.views], batch.ids[1::2]) for batch in whole]
    assert sorted(read) == sorted(i for batch in share for i in batch.ids)


def test_host_and_device_crop_alike_and_no_padding_leaks_in():
    rows, columns = np.mgrid[:30, :50]
    image = np.uint8(np.stack([8 * rows, 5 * columns, np.full((30, 50), 200)], axis=-1))
    recipe, random = Recipe(flip=0, jitter=0, grey=0), np.random.default_rng(0)
    view = View(recipe, (6, 8), number=2000)
    host = streaming.crop_view(image, view, random)

    padded = np.broadcast_to(np.pad(image, [(0, 20), (0, 3), (0, 0)]), (2000, 50, 53, 3))
    source, inputs = (
        Source(padded, np.tile([30, 50], (2000, 1))),
        InputFormat(8, (0,) * 3, (1 / 255,) * 3),
    )
    device = jax.jit(draw_view, static_argnums=(2, 3))(jax.random.key(0), source, view, inputs)
    np.testing.assert_allclose(device[..., 2], 200, atol=0.01)
    for corner in [(0, 0, 0), (0, 0, 1), (-1, -1, 0), (-1, -1, 1)]:
        assert ks_2samp(host[:, *corner], np.round(device[:, *corner])).pvalue > 1e-3


def test_the_log_says_once_when_the_loader_is_the_limit(monkeypatch, capsys):
    def output(waiting, training):
        ticks = (n // 2 * (waiting + training) + n % 2 * waiting for n in count())
        monkeypatch.setattr(streaming, "perf_counter", ticks.__next__)
        batches(range(50))
        return capsys.readouterr().out

    assert output(waiting=1, training=9) == ""
    assert output(waiting=9, training=1).count("The loader is the limit: 90%") == 1
