"""What several test files need."""

import json
import os
import shlex
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from PIL import Image

from mvmoco_jax import load_config
from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.build import build_method
from mvmoco_jax.config.fields import flatten, to_config, with_defaults
from mvmoco_jax.data.sources.cifar import LAYOUTS
from mvmoco_jax.optim.schedules import RunLength

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"  # reference material for tests marked `shared`; users lack it
IN_CI = os.environ.get("CI") == "true"
_OUTPUT = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

# `small`, shrunk until a step takes milliseconds. On 65 images it makes four steps an epoch.
TINY = {
    "epochs": 3,
    "batch_size": 16,
    "log_every_steps": 1,
    "data.image_size": 16,
    "model.width": 4,
    "model.bn_groups": 2,
    "model.projector": "16 bias bn relu, 8 bias bn",
    "model.predictor": "16 bias bn relu, 8 bias",
    "method.targets": 2,
    "method.queue_size": 40,
    "optimizer.learning_rate": 0.02,
    "augment.views": [{}, {"jitter": 0.0}],  # colours take long to compile
}


def fields_of(spec, changes=()):
    return with_defaults(flatten(load_config(spec)) | dict(changes))


def configured(spec, changes):
    return to_config(fields_of(spec, changes))


def resolved(spec, changes=(), images=10_000):
    return resolve(fields_of(spec, changes), images)


def method_of(settings, steps_per_epoch=1):
    return build_method(settings, RunLength(settings.epochs, steps_per_epoch), "float32")


def flags(fields):
    return [f"--config.{name}={value}" for name, value in fields.items()]


def start(*arguments, devices=1, env=(), **options):
    """Starts the real command in a process of its own."""
    place = {"PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "mvmoco_jax.main", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | place | dict(env), **_OUTPUT | options)


def launch(script, *arguments, **options):
    return subprocess.Popen([ROOT / "launch" / script, *arguments], **_OUTPUT | options)


def write_program(path, *command):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)


def wait_for(condition, process, pause=0.002):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(pause)


def has_logged(workdir, step):
    log = workdir / "metrics.jsonl"
    return lambda: log.exists() and f'"step": {step},' in log.read_text()


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


def metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def losses(workdir):
    rows = metrics(workdir) if isinstance(workdir, Path) else workdir.metrics()
    return [(row["step"], row["loss"]) for row in rows]


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def point_at(workdir, data):
    stored = json.loads((workdir / "config.json").read_text())
    stored["config"]["data"]["path"] = str(data)
    (workdir / "config.json").write_text(json.dumps(stored))


def snapshot(folder):
    """Every entry under a folder, with its time of change and its content."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def write_cifar(parent, name="cifar10", train=65, test=30, seed=0):
    """Made-up images in the official layout. A class is a colour, so it can be learned."""
    layout, random = LAYOUTS[name], np.random.default_rng(seed)
    colours = random.integers(40, 160, (3, 3, 1))
    folder = parent / layout.folder
    folder.mkdir(parents=True)
    for file in layout.files:
        count = test if file == layout.test else train // len(layout.train)
        labels = random.integers(0, 3, count)
        pixels = colours[labels] + random.integers(0, 40, (count, 3, 1))
        pixels = pixels + random.integers(0, 50, (count, 3, 1024))
        columns = [np.full(count, 7)] * (layout.label_bytes - 1) + [labels]
        records = np.column_stack([*columns, pixels.reshape(count, -1)])
        (folder / file).write_bytes(records.astype(np.uint8).tobytes())
    return folder


def write_pictures(root, folders, each=6, seed=0):
    """PNG files of mixed sizes. A folder is a colour, so it can be learned."""
    random = np.random.default_rng(seed)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        colour = random.integers(0, 200, 3)
        for i in range(each):
            pixels = colour + random.integers(0, 56, (*random.integers(20, 48, 2), 3))
            Image.fromarray(pixels.astype(np.uint8)).save(root / folder / f"{i:02}.png")
    return root


def from_torch(tensors):
    """Flax variables from arrays with PyTorch's names and layouts."""
    variables = {}
    for name, tensor in tensors.items():
        for index in "0123456789":  # layer1.0 and downsample.0 are single names in Flax
            name = name.replace(f".{index}", f"_{index}")
        *module, leaf = name.split(".")
        array = np.asarray(tensor, np.float32)
        if leaf.startswith("running_"):
            variables["batch_stats", *module, leaf.removeprefix("running_")] = array
        elif leaf == "weight" and array.ndim > 1:
            axes = (2, 3, 1, 0) if array.ndim == 4 else (1, 0)
            variables["params", *module, "kernel"] = array.transpose(axes)
        elif leaf != "num_batches_tracked":
            variables["params", *module, "scale" if leaf == "weight" else leaf] = array
    return unflatten_dict(variables)


def assert_same_tree(actual, expected, tolerance):
    actual, expected = flatten_dict(actual, sep="/"), flatten_dict(expected, sep="/")
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name, strict=True
        )


def pack(folder, archive):
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive
