"""The step as XLA compiles it for H100s: `python -m benchmarks.h100 --config=NAME --devices=N`.

It needs the `cuda` extra, and no GPU. Nothing runs, so every figure is calculated.
"""

import argparse
import os
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import jax
from jax.experimental import topologies

from benchmarks.programs import OWN_IMAGES, collectives, compile_step, kernels, settings_of
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.training.memory import bytes_needed

# The SXM card of 80 GB.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


def described_devices(count: int) -> Devices:
    if not (find_spec("nvidia") and find_spec("jax_plugins")):
        sys.exit("This needs XLA's CUDA compiler. Run: pip install -e '.[cuda]'")
    for place in __import__("nvidia").__path__:
        for assembler in Path(place).glob("*/bin/ptxas"):
            os.environ["PATH"] += f"{os.pathsep}{assembler.parent}"
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = f'gpu_device_info {{ {card} }} platform_name: "CUDA" device_description_str: "H100"'
    target += " dnn_version_info { major: 9 minor: 10 }"
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    )
    return Devices(topology.devices)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.h100")
    parser.add_argument("--config", default="cifar100")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--images", type=int, help=f"default: its set's, or {OWN_IMAGES:,}")
    parser.add_argument("--hlo", type=Path, metavar="FILE", help="write the compiled text")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    settings, images = settings_of(args.config, args.images)
    compiled = compile_step(settings, described_devices(args.devices), images)
    text, state = compiled.as_text(), compiled.memory_analysis().alias_size_in_bytes
    if args.hlo:
        args.hlo.write_text(text)
    print(
        f"{args.config}, calculated for each of {args.devices} H100: {kernels(text):,} kernels, "
        f"{bytes_needed(compiled) / 1e9:.2f} GB, of which {state / 1e9:.2f} are the state"
    )
    found = list(collectives(text))
    for kind, times in Counter(each.kind for each in found).items():
        sizes = [each.size / 1e6 for each in found if each.kind == kind]
        print(f"  {times} x {kind}: {sum(sizes):.2f} MB in all, and {max(sizes):.2f} at most")


if __name__ == "__main__":
    main()
