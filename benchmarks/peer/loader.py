"""MoCo v2's two views of JPEG files, from torchvision's DataLoader on every core."""

from pathlib import Path

from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets.folder import pil_loader

from benchmarks.contest import Contestant
from mvmoco_jax.data.threads import usable_cores


class Views(Dataset[list[Tensor]]):
    def __init__(self, files: list[Path], whole_recipe: bool) -> None:
        crop = transforms.RandomResizedCrop(224, (0.2, 1), interpolation=3)  # bicubic
        rest = [
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([transforms.GaussianBlur(13)], 0.5),
            transforms.RandomHorizontalFlip(),
        ]
        self._files = files
        self._view = transforms.Compose([crop, *rest * whole_recipe, transforms.PILToTensor()])

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> list[Tensor]:
        image = pil_loader(self._files[index])
        return [self._view(image), self._view(image)]


def prepare(files: list[Path], batch: int, whole_recipe: bool) -> Contestant:
    loader = DataLoader(
        Views(files, whole_recipe),
        batch,
        shuffle=True,
        num_workers=usable_cores(),
        multiprocessing_context="fork",
        persistent_workers=True,
    )
    next(iter(loader))
    return Contestant(lambda: sum(1 for _ in loader))
