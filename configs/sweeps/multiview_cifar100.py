"""Multi-view MoCo, section 3.1: the same on CIFAR-100."""

from dataclasses import replace

from mvmoco_jax.sweep.plan import load_sweep

SWEEP = replace(load_sweep("multiview_cifar10"), fields={"data.name": "cifar100"})
