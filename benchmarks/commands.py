"""Whole commands on made-up JPEG files: `python -m benchmarks.commands WORKDIR 2000`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sources import jpeg, pictures, write_folder


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands")
    parser.add_argument("workdir", help="of a run that had labels")
    parser.add_argument("images", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "set")).mkdir()
        write_folder(folder, list(map(jpeg, pictures(args.images))))
        query, out = folder / "0/0.jpg", f"--out={scratch}/out"
        commands: dict[str, list[str | Path]] = {
            "one image": ["embed", query, f"{out}.npz"],
            "one image again": ["embed", query, f"{out}.npz"],
            "embed": ["embed", folder, f"{out}.npz"],
            "predict": ["predict", folder, f"{out}.csv"],
            "first search": ["search", folder, query],
            "second search": ["search", folder, query],
            "audit": ["audit", folder, f"{out}.csv"],
        }
        for title, (name, *rest) in commands.items():
            began = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-m", "mvmoco_jax", name, args.workdir, *rest],
                env=os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache"},
                stdout=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{title} failed.")
            seconds = time.perf_counter() - began
            print(f"{title}: {seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
