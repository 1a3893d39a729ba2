"""The work with pretrained models: `embed` against PyTorch, and the two parts of `adapt`."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks import ours
from benchmarks.contest import Contestant, Entry, apart, contest
from benchmarks.programs import settings_of, trainer_for
from benchmarks.races import KEEP_MEMORY, peer
from benchmarks.tables import show
from mvmoco_jax.data.dataset import Images, ReadOptions
from mvmoco_jax.data.decoding import Decoded, Reading, to_pixels
from mvmoco_jax.data.pixels import Pixels, fit
from mvmoco_jax.data.sources import every_image
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.inference.embedder import encode_readable
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.inference.opening import open_encoder

# Our name of each model, and timm's of the same network.
MODELS = {
    "timm/resnet18.a1_in1k": "resnet18",
    "microsoft/resnet-50": "resnet50",
    "facebook/dinov2-small": "vit_small_patch14_dinov2",
}
_COMPARED = 32  # images, whose features are held against float32's


def _write_photos(folder: Path, count: int) -> None:
    """Parts of scikit-learn's two photos, as large as ImageNet's usual one."""
    photos, random = load_sample_images().images, np.random.default_rng(0)
    for i in range(count):
        top, left, height = *random.integers(0, 100, 2), random.integers(150, 327)
        part = photos[i % 2][top : top + height, left : left + height * 4 // 3]
        Image.fromarray(part).resize((500, 375)).save(folder / f"{i:05}.jpg", quality=95)


def _embedder(name: str, precision: str) -> Encoder:
    return Encoder(*open_encoder(name, size=224).model[:3]).with_precision(precision)


def _features(encoder: Encoder, folder: Path, most: int | None = None) -> Features:
    def convert(image: Decoded) -> Pixels:
        return fit(to_pixels(image, Reading()), 224)

    (images,) = every_image(str(folder), "", ReadOptions(), convert)
    return encode_readable(encoder, [images.take(slice(most))])[1]


def _embedding(name: str, folder: Path) -> Contestant:
    encoder = _embedder(name, "auto")
    warm = partial(_features, encoder, folder, most=96 if encoder.devices.are_cpus else 384)
    warm()
    return Contestant(lambda: len(_features(encoder, folder)), warm=warm)


def _least_cosine(name: str, folder: Path) -> float:
    fast, exact = (_features(_embedder(name, p), folder, _COMPARED) for p in ("auto", "float32"))
    lengths = np.linalg.norm(fast, axis=1) * np.linalg.norm(exact, axis=1)
    return float((np.sum(fast * exact, axis=1) / lengths).min())


def _best_precision() -> str:
    """Where bfloat16 is only emulated, it would hold the peer back."""
    return Devices().precision("auto", on_cpus_too=True)


def embed(on_cpu: bool, rounds: int) -> None:
    """From JPEG files to features, once the model is loaded and compiled."""
    precision = apart(_best_precision)
    with tempfile.TemporaryDirectory() as scratch:
        _write_photos(folder := Path(scratch), 256 if on_cpu else 8192)
        for name, network in MODELS.items():
            entries = [Entry("mvmoco", partial(_embedding, name, folder), environment=ours.MALLOC)]
            for compiled in (False, True):
                theirs = partial(peer, "embed", "prepare", network, folder, precision, compiled)
                title = f"PyTorch {precision}" + ", compiled" * compiled
                entries.append(Entry(title, theirs, environment=KEEP_MEMORY))
            results = contest(entries, rounds, warm=True)
            rates = [f"{1 / result.median:,.0f}" for result in results]
            show(f"Embedding with {name}", results, images_a_second=rates)
            cosine = apart(partial(_least_cosine, name, folder))
            print(f"The least cosine similarity to float32 is {cosine:.5f}.", flush=True)


def _adapting(precision: str, part: str) -> Contestant:
    """An epoch of 128 images, or the frozen blocks' pass over their kept views."""
    settings, _ = settings_of("adapt", 3000, {"precision": precision})
    trainer = trainer_for(settings, Devices(), 3000)
    pixels = np.random.default_rng(0).integers(0, 256, (128, 128, 128, 3), np.uint8)
    state, frozen = trainer.initial()
    keep = partial(trainer.loader, Images.of(pixels, "train"), state.backbone(frozen), range(0))
    feed = keep().feed(0)

    def steps() -> int:
        nonlocal state
        state, _ = jax.block_until_ready(trainer.steps(state, frozen, feed, trainer.step_key, 8))
        return 8 * settings.batch_size

    def views() -> int:
        keep()
        return len(pixels)

    if part == "steps":
        steps()
    return Contestant(steps if part == "steps" else views)


def adapt(on_cpu: bool, rounds: int) -> None:
    for part, title in (("views", "encoding its kept views"), ("steps", "one epoch's training")):
        entries = [
            Entry(precision, partial(_adapting, precision, part), environment=ours.MALLOC)
            for precision in ("bfloat16", "float32")
        ]
        show(f"adapt, for one image: {title}", contest(entries, rounds))
