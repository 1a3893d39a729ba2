"""The benchmark's command."""

import argparse
import os
from importlib.metadata import version

from benchmarks import costs, ours, pretrained, races
from benchmarks.cases import PRESETS, SIZES, case
from benchmarks.contest import apart
from mvmoco_jax.data.threads import usable_cores

RACES = {race.__name__: race for race in (races.epochs, races.steps)}
COSTS = {
    cost.__name__: cost
    for cost in (
        costs.presets,
        costs.patches,
        costs.targets,
        costs.dispatch,
        costs.growth,
        costs.start,
        pretrained.embed,
        pretrained.adapt,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Run it on an idle machine."
    )
    parser.add_argument("--only", nargs="+", choices=[*RACES, *COSTS], default=[*RACES, *COSTS])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, help="default: resnet50 only on a GPU")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=races.PRECISIONS,
        default=races.PRECISIONS,
        help="PyTorch's; leave out bfloat16 on hardware that only emulates it",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    # The contestants share one GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    machine = apart(ours.machine)
    rates = " and ".join(f"{rate / 1e9:,.0f} in {name}" for name, rate in machine.rates.items())
    print(f"{machine.description}, torch {version('torch')}, {usable_cores()} cores")
    print(f"GFLOP/s of a large matrix product: {rates}", flush=True)

    for size in args.sizes or (SIZES[:2] if machine.on_cpu else SIZES):
        for preset in args.presets:
            for name in filter(RACES.__contains__, args.only):
                chosen = case(size, preset, machine.on_cpu)
                RACES[name](chosen, machine, args.rounds, args.precisions)
    for name in filter(COSTS.__contains__, args.only):
        COSTS[name](machine.on_cpu, args.rounds)


if __name__ == "__main__":
    main()
