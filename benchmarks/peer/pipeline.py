"""A whole epoch as lightly's users build it: its transforms in a DataLoader, and its parts."""

from functools import partial
from typing import Any

import torch
from lightly.models.batchnorm import get_norm_layer
from lightly.models.modules.memory_bank import MemoryBankModule
from lightly.models.utils import batch_shuffle, batch_unshuffle, update_momentum
from lightly.transforms.multi_view_transform import MultiViewTransform
from lightly.transforms.simclr_transform import SimCLRViewTransform
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.cases import Case
from benchmarks.contest import Contestant
from benchmarks.peer.method import Method, device, device_peak, wait
from benchmarks.peer.optimizer import make_update
from mvmoco_jax.config.build import build_views
from mvmoco_jax.data.threads import usable_cores


class Views(Dataset[list[Tensor]]):
    """Images in memory, as torchvision's CIFAR holds them."""

    def __init__(self, case: Case) -> None:
        views, self._pixels = build_views(case.config), case.pixels()
        recipe = views[0].recipe
        brightness, contrast, saturation, hue = recipe.jitter_strengths
        view = SimCLRViewTransform(
            input_size=case.inputs.size,
            min_scale=recipe.crop_area[0],
            hf_prob=recipe.flip,
            cj_prob=recipe.jitter,
            random_gray_scale=recipe.grey,
            gaussian_blur=recipe.blur,
            normalize={"mean": list(case.inputs.mean), "std": list(case.inputs.std)},
            cj_bright=brightness,
            cj_contrast=contrast,
            cj_sat=saturation,
            cj_hue=hue,
        )
        self._transform = MultiViewTransform([view] * len(views))

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, index: int) -> Any:
        return self._transform(Image.fromarray(self._pixels[index]))


def prepare(case: Case, precision: str) -> Contestant:
    torch.backends.cudnn.benchmark = True
    config, place, groups = case.config, device(), case.config.model.bn_groups
    loader = DataLoader(
        Views(case),
        config.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=usable_cores(),
        multiprocessing_context="fork",
        persistent_workers=True,
        pin_memory=place.type == "cuda",
    )
    # SplitBatchNorm does not take channels-last.
    layout = torch.contiguous_format if groups > 1 else torch.channels_last
    method = Method(config, partial(get_norm_layer, num_splits=groups if groups > 1 else 0))
    method.to(place, memory_format=layout)  # type: ignore[call-overload]
    update = make_update(method.trained(), config.optimizer)
    followed = [method.online, *method.targets]
    size = config.method.queue_size, method.dimensions
    banks = [MemoryBankModule(size, feature_dim_first=False).to(place) for _ in method.targets]

    def encode(target: nn.Module, view: Tensor) -> Tensor:
        if groups == 1:
            return torch.as_tensor(target(view))
        shuffled, order = batch_shuffle(view)
        return torch.as_tensor(batch_unshuffle(target(shuffled), order))

    def queued(target: int, keys: Tensor) -> tuple[Tensor, None]:
        return banks[target](keys, update=True)[1], None

    def learn(views: list[Tensor]) -> None:
        views = [view.to(place, memory_format=layout, non_blocking=True) for view in views]
        for leader, target in zip(followed, method.targets, strict=False):
            update_momentum(leader, target, config.method.momentum)
        with torch.autocast(place.type, torch.bfloat16, precision == "bfloat16"):
            loss, _ = method(views, encode, queued)
        update(loss)

    def turn() -> int:
        for views in loader:
            learn(views)
        wait()
        return len(loader)

    first = next(iter(loader))

    def warm() -> None:
        learn(first)
        wait()

    warm()
    return Contestant(turn, device_peak, warm)
