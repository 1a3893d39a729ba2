"""The fastest PyTorch step that we can write.

It is spared work that ours does: its views are ready on the device, and its batch norm has no
groups, so its keys need no shuffle.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.cases import Case
from benchmarks.contest import Contestant
from benchmarks.peer.method import Method, device, device_peak, wait
from benchmarks.peer.optimizer import make_update
from mvmoco_jax.config.build import build_views
from mvmoco_jax.config.schema import Settings


class TunedStep:
    def __init__(self, config: Settings, place: torch.device, precision: str = "float32") -> None:
        self.settings, self.cursor = config.method, 0
        self.method = Method(config)
        self.method.to(place, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.update = make_update(
            self.method.trained(), config.optimizer, fused=place.type != "meta"
        )
        shape = config.method.targets, config.method.queue_size, self.method.dimensions
        self.queues = functional.normalize(torch.randn(shape, device=place), dim=-1)
        self.owners = torch.full(shape[1:2], -1, device=place)
        self.weights = [
            list(net.parameters()) for net in (self.method.online, *self.method.targets)
        ]
        self.autocast = torch.autocast(device().type, torch.bfloat16, precision == "bfloat16")
        self.objective = self._objective

    def _objective(self, views: Sequence[Tensor], ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        excluded = ids[:, None] == self.owners if self.settings.mask_own_image else None
        return self.method.forward(
            views, lambda target, view: target(view), lambda i, _: (self.queues[i], excluded)
        )

    def __call__(self, views: Sequence[Tensor], ids: Tensor) -> Tensor:
        with torch.no_grad():
            for leader, target in zip(self.weights, self.weights[1:], strict=False):
                torch._foreach_lerp_(target, leader, 1 - self.settings.momentum)
        with self.autocast:
            loss, keys = self.objective(views, ids)
        self.update(loss)
        if self.settings.negatives != "batch":
            rows = slice(self.cursor, self.cursor + len(ids))
            self.queues[:, rows], self.owners[rows] = torch.stack(keys), ids
            self.cursor = rows.stop % len(self.owners)
        return loss.detach()


def _batch(config: Settings, place: torch.device) -> tuple[list[Tensor], Tensor]:
    shape = config.batch_size, config.data.image_size, config.data.image_size, 3
    views = [torch.randn(shape, device=place) for _ in build_views(config)]
    return [view.permute(0, 3, 1, 2) for view in views], torch.arange(shape[0], device=place)


def prepare(case: Case, precision: str, compiled: bool) -> Contestant:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")  # TF32 on a GPU
    step, batch = TunedStep(case.config, device(), precision), _batch(case.config, device())
    if compiled:
        mode = "reduce-overhead" if device().type == "cuda" else None
        step.objective = torch.compile(step.objective, mode=mode, dynamic=False)

    def turn(steps: int = case.steps) -> int:
        for _ in range(steps):
            step(*batch)
        wait()
        return steps

    turn(3 if device().type == "cuda" else 1)  # CUDA graphs are recorded after a warm-up
    return Contestant(turn, device_peak, lambda: turn(1))


def arithmetic(case: Case) -> int:
    """The FLOPs of a step's matrix products and plain convolutions."""
    nowhere = torch.device("meta")
    with FlopCounterMode(display=False) as counter:
        TunedStep(case.config, nowhere)(*_batch(case.config, nowhere))
    return int(counter.get_total_flops())
