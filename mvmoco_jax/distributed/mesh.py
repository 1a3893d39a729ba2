"""The devices as one mesh: batches are split over it, everything else is replicated."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_CPU_OPTIONS = {
    # YNNPACK does these three well, and elementwise work worse than XLA's own loops.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,"
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    ),
    "xla_cpu_prefer_vector_width": 512,
    # This pass drops optimisation barriers before fusion, where `cpu_convolution` needs them.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
# Optimising a program that runs once takes a CPU longer than running it.
_CPU_OPTIONS_ONCE = {"xla_backend_optimization_level": 0}
_BLOCK_PER_DEVICE = 128
_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def place(array: Any, sharding: NamedSharding) -> jax.Array:
    """Puts this host's part of an array on its devices, and asks no other host."""
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)


class Devices:
    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        devices = devices or jax.devices()
        # `jax.make_mesh` would give explicit axes, under which the key shuffle raises.
        mesh = Mesh(np.array(devices), ("batch",))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.split = NamedSharding(mesh, PartitionSpec("batch"))
        self.count = len(devices)
        self.first = devices[0]
        self.are_cpus: bool = self.first.platform == "cpu"

    @classmethod
    def for_batch(cls, batch_size: int) -> Self:
        """As many as share it evenly. Several hosts need all of theirs."""
        found = jax.devices()
        if jax.process_count() > 1:
            return cls(found)
        return cls(found[: max(n for n in range(1, len(found) + 1) if batch_size % n == 0)])

    def describe_idle(self) -> list[str]:
        """Of the machine's hardware."""
        if self.count < (found := jax.device_count()):
            return [f"To use all {found} devices, batch_size must be a multiple of {found}."]
        is_meant = jax.config.values["jax_platforms"] or os.getenv("CUDA_VISIBLE_DEVICES") == ""
        if self.are_cpus and not is_meant and _NVIDIA_DRIVER.exists():
            return [
                "JAX cannot use this machine's GPU. Run pip install -e '.[cuda]', "
                "or '.[cuda12]' for a V100 or a driver before 580."
            ]
        return []

    def __str__(self) -> str:
        hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        return f"{self.count} x {self.first.device_kind}{hosts}"

    def jit(
        self,
        function: Callable[..., Any],
        *,
        once: bool = False,
        exact: bool = True,
        **options: Any,
    ) -> Any:
        """`jax.jit` over the mesh, with replicated results.

        Unless it is `exact`, a GPU multiplies float32 matrices in TF32, and a TPU in bfloat16.
        """
        if self.are_cpus:
            options["compiler_options"] = _CPU_OPTIONS_ONCE if once else _CPU_OPTIONS
        if exact:
            name = getattr(function, "func", function).__name__  # for logs and profiles
            function = jax.default_matmul_precision("highest")(function)
            function.__name__ = name
        return jax.jit(function, out_shardings=self.replicated, **options)

    def replicate(self, tree: Any) -> Any:
        """Puts the arrays on every device, unless they are there already."""

        def placed(x: Any) -> Any:
            there = getattr(x, "sharding", None) == self.replicated
            return x if there else place(x, self.replicated)

        return jax.tree.map(placed, tree)

    def shard(self, batch: jax.Array, whole: bool = False) -> jax.Array:
        sharding = self.replicated if whole else self.split
        sharded: jax.Array = jax.lax.with_sharding_constraint(batch, sharding)
        return sharded

    def own_rows(self, rows: int) -> list[int]:
        """Which rows of a split batch lie on this host's devices."""
        parts = self.split.addressable_devices_indices_map((rows,)).values()
        return sorted(row for part in parts if part for row in range(rows)[part[0]])

    def from_own_rows(self, own: Any) -> Any:
        """The split batch of which this host has those rows."""
        return jax.make_array_from_process_local_data(self.split, own)

    def block(self, images: int, on_cpus: int) -> int:
        """How many images to encode at once. Each device gets a power of two, for few shapes."""
        limit = on_cpus if self.are_cpus else _BLOCK_PER_DEVICE
        most = min(images // self.count, limit)
        return self.count * min(_BLOCK_PER_DEVICE, 1 << most.bit_length())

    def precision(self, setting: str, on_cpus_too: bool = False) -> str:
        """Makes "auto" bfloat16 where the hardware has it: TPUs, GPUs from Ampere on, some CPUs."""
        if setting != "auto":
            return setting
        if self.are_cpus:
            return "bfloat16" if on_cpus_too and _cpu_has_bfloat16() else "float32"
        capability = str(getattr(self.first, "compute_capability", ""))
        return "float32" if capability.startswith(("5.", "6.", "7.")) else "bfloat16"


def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()
