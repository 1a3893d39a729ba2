"""The config's optimiser, from `torch.optim`. Its rate is constant."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mvmoco_jax.config.schema import OptimizerSettings


def make_update(
    weights: Sequence[Tensor], settings: OptimizerSettings, **options: bool
) -> Callable[[Tensor], None]:
    """A function that takes one step down a loss."""
    rate, momentum, decay = settings.learning_rate, settings.momentum, settings.weight_decay
    # torch's Muon takes only matrices, so it gets views of the kernels.
    kernels = [weight for weight in weights if weight.ndim > 1 and settings.name == "muon"]
    matrices = [_matrix(kernel.detach()) for kernel in kernels]
    optimizers: list[torch.optim.Optimizer]
    if kernels:
        rest = [weight for weight in weights if weight.ndim == 1]
        optimizers = [
            torch.optim.Muon(matrices, rate, decay, momentum),
            torch.optim.AdamW(rest, 0.4 * rate, (momentum, 0.999), 1e-6, decay / 0.4, **options),
        ]
    else:
        optimizers = [torch.optim.SGD(weights, rate, momentum, weight_decay=decay, **options)]

    def update(loss: Tensor) -> None:
        for weight in weights:
            weight.grad = None
        loss.backward()
        for kernel, matrix in zip(kernels, matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = _matrix(kernel.grad)
        for optimizer in optimizers:
            optimizer.step()

    return update


def _matrix(kernel: Tensor) -> Tensor:
    """A row for each output, in the order of memory, whatever the layout."""
    return kernel.as_strided((len(kernel), kernel[0].numel()), (kernel[0].numel(), 1))
