"""A tuned script that embeds JPEG files: rounded weights, channels-last, a worker on each core."""

from pathlib import Path

import timm
import torch
from torch import Tensor
from torch.fx.experimental.optimization import fuse
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets.folder import pil_loader

from benchmarks.contest import Contestant
from benchmarks.peer.method import device, device_peak
from mvmoco_jax.data.threads import usable_cores


class Photos(Dataset[Tensor]):
    def __init__(self, folder: Path) -> None:
        self._files = sorted(folder.iterdir())
        self._prepare = transforms.Compose(
            [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
        )

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Tensor:
        return torch.as_tensor(self._prepare(pil_loader(self._files[index])))


def prepare(network: str, folder: Path, precision: str, compiled: bool) -> Contestant:
    """The weights are random, since speed does not depend on them."""
    torch.backends.cudnn.benchmark = True
    place, dtype, is_vit = device(), getattr(torch, precision), network.startswith("vit")
    loader = DataLoader(
        Photos(folder),
        8 if place.type == "cpu" else 128,
        num_workers=usable_cores(),
        multiprocessing_context="fork",
        persistent_workers=True,
        pin_memory=place.type == "cuda",
    )
    first = next(iter(loader))
    options = {"img_size": 224} if is_vit else {}
    model = timm.create_model(network, num_classes=0, **options).eval()  # type: ignore[arg-type]
    model = model if is_vit else fuse(model)  # folds each batch norm into its convolution
    model.to(place, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    forward = torch.compile(model, options={"freezing": True}) if compiled else model

    @torch.no_grad()
    def encode(batch: Tensor) -> Tensor:
        pixels = batch.to(place, dtype, True, memory_format=torch.channels_last)
        return torch.as_tensor(forward((pixels - 114) / 58))

    encode(first)

    def turn() -> int:
        return len(torch.cat([*map(encode, loader)]).float().cpu())

    return Contestant(turn, device_peak, lambda: encode(first))
