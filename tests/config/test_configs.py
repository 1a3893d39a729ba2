"""Presets, shipped configs, and config files that users write."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvmoco_jax import UserError, load_config
from mvmoco_jax.config import everyday_config, paper_config
from mvmoco_jax.config.automatic import Pretrained, resolve
from mvmoco_jax.config.fields import SCHEMA, check_limits, flatten, to_config, with_defaults
from mvmoco_jax.config.files import SHIPPED
from mvmoco_jax.config.presets import PRESETS
from mvmoco_jax.config.validation import validate, validate_length
from mvmoco_jax.models.family import Architecture
from tests.support import fields_of, method_of, resolved

NAMES = sorted(path.stem for path in SHIPPED.glob("*.py"))


def structure(config):
    method = config.method
    return method.targets, method.topology == "chain", method.grid, method.subset, method.symmetric


@pytest.mark.parametrize(
    ("preset", "shape", "queue", "scale", "temperature", "momentum"),
    [
        ("moco_v1", (1, True, 1, 1, False), 65536, 1, 0.07, (0.999, 0.999)),
        ("moco_v2", (1, True, 1, 1, False), 65536, 1, 0.2, (0.999, 0.999)),
        ("moco_v3", (1, True, 1, 1, True), None, 2, 1, (0.99, 1)),
        ("multiview", (3, True, 1, 1, False), 65536, 1, 0.07, (0.999, 0.999)),
        ("multiview_star", (3, False, 1, 1, False), 65536, 1, 0.07, (0.999, 0.999)),
        ("fast_moco", (1, True, 2, 2, True), None, 1 / 2, 1, (0.99, 0.99)),
        ("byol", (1, True, 1, 1, True), None, 1, 1, (0.996, 1)),
        ("mvmoco", (2, True, 2, 2, False), 4096, 1 / 2, 0.2, (0.99, 0.99)),
        ("mvmoco_plain", (3, True, 2, 2, False), 4096, 1 / 3, 0.2, (0.99, 0.99)),
    ],
)
def test_presets_have_their_papers_values(preset, shape, queue, scale, temperature, momentum):
    config = resolve(flatten(paper_config(preset)), 50_000)
    method = method_of(config)
    assert structure(config) == shape
    assert (method.queue_size, method.loss_scale) == (queue, scale)
    assert {target.objective.keywords["temperature"] for target in method.targets} == {temperature}
    assert (method.momentum(0), method.momentum(config.epochs)) == pytest.approx(momentum)
    assert method.mask_own_image == preset.startswith("mvmoco")
    assert method.targets[0].shuffled != method.batch_negatives
    assert config.method.every_view == (preset == "mvmoco")
    validate(config, devices=8)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("preset", PRESETS)
def test_shipped_configs_are_valid_and_keep_each_methods_structure(name, preset):
    fields = fields_of(f"{name}:{preset}")
    dinov2 = Pretrained(Architecture("dinov2", 384, "imagenet"), 224)
    start, teacher = (fields[field] and dinov2 for field in ("model.weights", "method.teacher"))
    config = resolve(fields, 50_000, side=32, start=start, teacher=teacher)
    check_limits(flatten(config))
    validate(config, devices=8)
    shipped, paper = map(method_of, (config, resolve(flatten(paper_config(preset)), 50_000)))
    if preset != "mvmoco" or name not in ("adapt", "distil"):  # these two have their own default
        assert structure(config) == structure(paper_config(preset))
        assert (shipped.queue_size is None) == (paper.queue_size is None)


@pytest.mark.parametrize(
    ("images", "side", "expected"),
    [
        (180, 3000, (16, 2, 32, 0.95, 128, "imagenet")),
        (10_000, 32, (128, 4, 2048, 0.9897, 32, "cifar")),
        (1_000_000, 100, (512, 16, 65536, 0.999, 96, "imagenet")),
    ],
)
def test_the_folder_config_follows_the_set(images, side, expected):
    config = resolve(fields_of("folder:mvmoco_plain"), images, side, lambda _: False)
    validate(config, devices=8)
    sizes = config.batch_size, config.model.bn_groups, config.method.queue_size
    assert (*sizes, config.method.momentum, config.data.image_size, config.model.stem) == expected
    assert "auto" not in (config.epochs, config.data.loader, config.data.stored_size)


@pytest.mark.parametrize(
    ("fields", "steps", "expected"),
    [
        ({}, 1, ("muon", 0.05, 0.3, 0.8)),
        ({}, 2000, ("muon", 0.05, 0.1, 0.9)),
        ({}, 20_000, ("muon", 0.05, 0.01, 0.99)),
        ({}, 2_000_000, ("muon", 0.05, 0.0001, 0.999)),
        ({"optimizer.learning_rate": 0}, 2000, ("muon", 0, 0.3, 0.9)),
        ({"optimizer.base_batch_size": 128}, 2000, ("muon", 0.05, 0.025, 0.9)),
        ({"model.predictor": ""}, 2000, ("muon", 0.05, 0.1, 0.99)),
        ({"optimizer.name": "sgd"}, 2000, ("sgd", 0.2, 5e-4, 0.96)),
        ({"model.weights": "file"}, 2000, ("sgd", 0.2, 5e-4, 0.96)),
        ({"model.weights": "file", "optimizer.name": "muon"}, 2000, ("muon", 0.05, 5e-4, 0.9)),
    ],
)
def test_the_rates_follow_the_runs_length_and_its_start(fields, steps, expected):
    config = resolved("cifar10", fields | {"epochs": 1}, images=512 * steps)
    rates = config.optimizer.learning_rate, config.optimizer.weight_decay, config.method.momentum
    assert (config.optimizer.name, *rates) == expected


@given(images=st.integers(4, 10**7), batch=st.sampled_from(["auto", 4]), side=st.integers(1, 5000))
def test_whatever_is_chosen_is_valid(images, batch, side):
    config = resolve(fields_of("folder", {"batch_size": batch}), images, side)
    check_limits(flatten(config))
    validate(config, devices=1)
    validate_length(config, images)


def test_the_defaults_are_the_default_preset():
    assert with_defaults({}) == flatten(everyday_config()) == fields_of("cifar10:mvmoco")


@pytest.mark.parametrize("name", [name for name in SCHEMA if SCHEMA[name].kind is int])
@pytest.mark.parametrize("value", [-1, 2**32])
def test_every_whole_number_has_limits(name, value):
    with pytest.raises(UserError, match=f"{name} must be between"):
        check_limits({name: value})


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_states_only_what_differs(tmp_path, encoding, newline):
    source = "# größer\ndef get_config():\n    return {'model': {'width': 8}}\n"
    (tmp_path / "mine.py").write_text(source, encoding, newline=newline)
    assert flatten(load_config(f"{tmp_path}/mine.py")) == with_defaults({"model.width": 8})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c = everyday_config()\n    c.epoch = 3", 'line 4.*Did you mean "epochs"'),
        ("return {'optimizer': {'learnig_rate': 1}}", "Did you mean 'optimizer.learning_rate'"),
        ("return (", "SyntaxError.*line 3"),
        ("everyday_config()", "returns a ConfigDict"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, body, message):
    source = f"from mvmoco_jax.config import everyday_config\ndef get_config():\n    {body}\n"
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_config(f"{tmp_path}/mine.py")


def test_values_as_python_programs_have_them(tmp_path):
    config = load_config("small")
    config.data.path, config.seed, config.augment.crop_area = tmp_path, np.int64(3), [0.5, 1]
    clean = to_config(flatten(config))
    assert json.dumps([clean.data.path, clean.seed]) == json.dumps([str(tmp_path), 3])
    assert clean.augment.crop_area == (0.5, 1.0)


@pytest.mark.parametrize(
    ("preset", "devices", "batch"),
    [("mvmoco", 8, 128), ("mvmoco", 3, 126), ("mvmoco", 24, 120), ("moco_v2", 6, 126)],
)
def test_the_automatic_batch_suits_the_devices(preset, devices, batch):
    settings = resolve(fields_of(f"folder:{preset}"), 10_000, devices=devices)
    assert settings.batch_size == batch
    validate(settings, devices)
