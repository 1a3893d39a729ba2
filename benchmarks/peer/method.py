"""The networks and the loss, which the tuned step and the lightly pipeline share."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, Bottleneck

from mvmoco_jax.config.schema import ModelSettings, Settings
from mvmoco_jax.models.families import BACKBONES
from mvmoco_jax.models.heads import output_width, parse_head

Norm = Callable[[int], nn.Module]
Negatives = Callable[[int, Tensor], tuple[Tensor, Tensor | None]]


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def device_peak() -> int:
    return torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0


def _backbone(model: ModelSettings, norm: Norm) -> nn.Module:
    """torchvision's blocks, at any width and with either stem."""
    shape, channels = BACKBONES[model.backbone](), model.width
    size, stride = (7, 2) if model.stem == "imagenet" else (3, 1)
    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(3, channels, size, stride, size // 2, bias=False),
        bn1=norm(channels),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, 2, 1) if model.stem == "imagenet" else nn.Identity(),
    )
    block = Bottleneck if shape.bottleneck else BasicBlock
    for stage, count in enumerate(shape.blocks):
        planes, blocks = model.width * 2**stage, []
        for stride in [2 if stage else 1] + [1] * (count - 1):
            outputs, shortcut = planes * block.expansion, None
            if stride > 1 or channels != outputs:
                projection = nn.Conv2d(channels, outputs, 1, stride, bias=False)
                shortcut = nn.Sequential(projection, norm(outputs))
            blocks.append(block(channels, planes, stride, shortcut, norm_layer=norm))
            channels = outputs
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    return nn.Sequential(layers)


def _head(text: str, width: int) -> nn.Module:
    layers = OrderedDict[str, nn.Module]()
    for i, (outputs, words) in enumerate(parse_head(text)):
        layers[f"fc{i}"] = nn.Linear(width, outputs or width, bias="bias" in words)
        width = outputs or width
        if "bn" in words or "bn_plain" in words:
            layers[f"bn{i}"] = nn.BatchNorm1d(width, affine="bn" in words)
        if "relu" in words:
            layers[f"relu{i}"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


class Method(nn.Module):
    def __init__(self, config: Settings, norm: Norm = nn.BatchNorm2d) -> None:
        super().__init__()
        model, method = config.model, config.method
        features = BACKBONES[model.backbone](width=model.width).features
        self.dimensions = output_width(parse_head(model.projector), features)
        self.grid, self.temperature, self.negatives = (
            method.grid,
            method.temperature,
            method.negatives,
        )
        self.symmetric, self.every_view = method.symmetric, method.every_view
        self.online = nn.Sequential(
            OrderedDict(backbone=_backbone(model, norm), projector=_head(model.projector, features))
        )
        self.predictor = _head(model.predictor, self.dimensions)
        self.targets = nn.ModuleList(copy.deepcopy(self.online) for _ in range(method.targets))
        self.targets.requires_grad_(False)
        subsets = torch.tensor(list(combinations(range(method.grid**2), method.subset)))
        self.subsets = nn.Buffer(functional.one_hot(subsets).float().mean(1))

    def trained(self) -> list[Tensor]:
        return [*self.online.parameters(), *self.predictor.parameters()]

    def queries(self, view: Tensor) -> Tensor:
        (count, _, side, _), grid = view.shape, self.grid
        patch, layout = side // grid, torch.contiguous_format
        if view.is_contiguous(memory_format=torch.channels_last):
            layout = torch.channels_last
        # Patch by patch, so that an image's patches share their group of SplitBatchNorm.
        cells = view.reshape(count, 3, grid, patch, grid, patch).permute(2, 4, 0, 1, 3, 5)
        features = self.online[0](
            cells.reshape(-1, 3, patch, patch).contiguous(memory_format=layout)
        )
        combined = (self.subsets @ features.reshape(grid**2, -1)).reshape(-1, features.shape[1])
        queries = self.predictor(self.online[1](combined)).float()
        return functional.normalize(queries).reshape(-1, count, self.dimensions)

    def forward(
        self,
        views: Sequence[Tensor],
        encode: Callable[[nn.Module, Tensor], Tensor],
        queued: Negatives,
    ) -> tuple[Tensor, list[Tensor]]:
        """The loss and the keys. `queued` gives a target's queue, and what to leave out of it."""

        def keys_of(target: nn.Module, view: Tensor) -> Tensor:
            with torch.no_grad():
                return functional.normalize(encode(target, view).float())

        theirs = views if self.every_view else views[1:]
        keys = [keys_of(target, view) for target, view in zip(self.targets, theirs, strict=True)]
        usual, terms = dict(enumerate(keys)), []
        pairings = [(views[0], usual)]
        if self.symmetric:
            pairings.append((views[1], usual | {0: keys_of(self.targets[0], views[0])}))
        if self.every_view:
            pairings = [(views[own], {i: keys[i] for i in usual if i != own}) for own in usual]
        for view, positives in pairings:
            queries = self.queries(view) / self.temperature
            for i, positive in positives.items():
                own = (queries * positive).sum(-1, keepdim=True)
                logits = own if self.negatives == "queue" else (queries @ positive.T).float()
                if self.negatives != "batch":
                    negatives, excluded = queued(i, positive)
                    further = (queries @ negatives.T).float()
                    if excluded is not None:
                        further = further.masked_fill(excluded, -torch.inf)
                    logits = torch.cat([logits, further], -1)
                terms.append((logits.logsumexp(-1, keepdim=True) - own).mean())
        return torch.stack(terms).mean(), keys
