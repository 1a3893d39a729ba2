"""The shipped sweeps, and those that users write."""

from itertools import combinations

import pytest

from mvmoco_jax import UserError
from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.fields import check_limits, to_config, training_differences
from mvmoco_jax.config.files import SHIPPED
from mvmoco_jax.config.validation import validate
from mvmoco_jax.sweep.plan import Sweep, load_sweep
from tests.support import resolved

CELLS = {
    "presets": 9,
    "multiview_cifar10": 5,
    "multiview_cifar100": 5,
    "depth": 6,
    "targets": 5,
    "queries": 7,
    "multi_crop": 4,
    "same_view": 2,
    "combine_stage": 10,
    "grid_by_subset": 14,
    "epochs": 3,
    "baselines": 18,
}


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("sweeps/*.py")))
def test_shipped_sweeps_have_different_valid_cells_at_both_scales(name):
    sweep = load_sweep(name)
    for cells in (sweep.cells({}), sweep.on("small").cells({})):
        assert len(cells) == CELLS[name]
        for i, (_, config) in enumerate(cells):
            check_limits(config)
            validate(resolve(config, 50_000), devices=8)
            assert all(training_differences(config, other) for _, other in cells[:i])


def test_another_config_keeps_the_method_and_takes_the_quick_protocol():
    sweep = load_sweep("multiview_cifar100").on("small")
    config = to_config(sweep.cells({"epochs": 2})[1].fields)
    assert (config.preset, config.method.topology, config.method.targets) == (
        "multiview_star",
        "star",
        2,
    )
    assert (config.model.width, config.data.name, config.epochs) == (16, "cifar100", 2)
    assert (sweep.protocol, sweep.seeds) == ("quick", 5)
    fields = load_sweep("targets").on("small:mvmoco").cells({})[0].fields
    assert resolved("small", fields).method.grid == 2


def test_a_value_may_follow_the_config():
    sweep = load_sweep("grid_by_subset").with_axis("patches", ["2 of 4", "2 of 9"])
    for overrides, sizes in (({}, [224, 225]), ({"data.image_size": 32}, [32, 33])):
        assert [cell.fields["data.image_size"] for cell in sweep.cells(overrides)] == sizes


def test_axes_from_a_command_line_multiply():
    sweep = Sweep("small").with_axis("preset", ["moco_v2", "fast_moco"])
    cells = sweep.with_axis("augment.crop_area", ["(0.1,1)", "[0.3, 1]"]).cells({})
    found = [(c.fields["method.grid"], c.fields["augment.crop_area"][0]) for c in cells]
    assert found == [(1, 0.1), (1, 0.3), (2, 0.1), (2, 0.3)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define SWEEP"),
        ("SWEEP = Sweep('small', gird={})", "line 2: TypeError"),
        ("SWEEP = Sweep('small', {'epochs': 3})", "list of values"),
        ("SWEEP = Sweep('small', {'epochs': []})", "not 0 cells"),
        ("SWEEP = Sweep('small', {'epochs': range(200), 'batch_size': range(200)})", "10,000 runs"),
        ("SWEEP = Sweep('small', {'epochs': range(10**12)})", "10,000 runs"),
        ("SWEEP = Sweep('small', protocol='slow')", "protocol must be one of"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(f"from mvmoco_jax.sweep import Sweep\n{source}\n")
    with pytest.raises(UserError, match=message):
        load_sweep(str(tmp_path / "mine.py")).cells({})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a sweep"),
        ("target", "same_view, targets"),
        ("targets --config.method.targets=2", "varies method.targets"),
        ("grid_by_subset --config=folder", "cannot work out data.image_size"),
        ("targets --seeds 0", "of 0 seeds"),
        ("queries --grid queries collage", "montage; encode_only"),
        ("--config=small --grid epoch 1 2", "Did you mean 'epochs'"),
        ("--config=small --grid epochs 1,2", "must be a whole number"),
        ("--config=small --grid epochs=1,2", "--grid epochs 10 20"),
        ("--config=small --grid seed 1 2", "--seeds"),
    ],
)
def test_a_mistake_on_the_command_line_is_named_before_any_run(
    refusal, tmp_path, arguments, message
):
    assert message in refusal("sweep", *arguments.split(), f"--workdir={tmp_path}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("baseline", ["moco_v2", "fast_moco"])
def test_the_search_tries_every_pair_of_values_on_held_out_images(baseline):
    cells = load_sweep("baselines").with_axis("baseline", [baseline]).cells({"epochs": 8})
    configs = [to_config(cell.fields) for cell in cells]
    trials = [(c.augment.crop_area, c.optimizer.learning_rate, c.method.momentum) for c in configs]
    for i, j in combinations(range(3), 2):
        assert len({(trial[i], trial[j]) for trial in trials}) == 9
    epochs = {"moco_v2": 16, "fast_moco": 8}[baseline]
    assert {(c.preset, c.epochs, c.data.holdout) for c in configs} == {(baseline, epochs, 0.2)}
