"""The papers' recipes, as the objects that train."""

import numpy as np
import pytest

from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.build import build_backbone, build_views
from mvmoco_jax.config.files import shipped
from mvmoco_jax.training.prepare import prepare
from tests.support import fields_of, method_of, write_cifar

PAPERS = [name.removeprefix("papers/") for name in shipped() if name.startswith("papers/")]
# Optimiser, batch, epochs, decay, BN groups, features; the rate at some epochs.
TRAINING = {
    "moco_v1": (("sgd", 256, 200, 1e-4, 8, 2048), {119.5: 0.03, 120: 0.003, 160: 0.0003}),
    "moco_v2": (("sgd", 256, 200, 1e-4, 8, 2048), {0.5: 0.03, 100.5: 0.015}),
    "multiview_cifar10": (("sgd", 16, 200, 1e-4, 2, 2048), {0: 0.03, 120: 0.003, 160: 0.0003}),
    "multiview_cifar100": (("sgd", 16, 200, 1e-4, 2, 2048), {0: 0.03, 120: 0.003, 160: 0.0003}),
    "moco_v3_resnet50": (("lars", 4096, 100, 1e-6, 1, 2048), {5: 4.8, 10: 9.6, 55: 4.8}),
    "moco_v3_vit_small": (("adamw", 4096, 300, 0.1, 1, 384), {40: 2.4e-3, 170: 1.2e-3}),
    "moco_v3_vit_base": (("adamw", 4096, 300, 0.1, 1, 768), {40: 2.4e-3, 170: 1.2e-3}),
    "fast_moco": (("sgd", 512, 100, 1e-4, 1, 2048), {0: 0.025, 1: 0.1, 50.5: 0.05}),
    "moco_cifar_demo": (("sgd", 512, 200, 5e-4, 8, 512), {0: 0.06, 100: 0.03}),
}
V1, V2, V3 = (1, (0.4,) * 4), (0.8, (0.4, 0.4, 0.4, 0.1)), (0.8, (0.4, 0.4, 0.2, 0.1))
# For each view: its side, the least area, jitter and its strengths, blur, solarisation.
VIEWS = {
    "moco_v1": [(224, 0.2, *V1, 0, 0)] * 2,
    "moco_v2": [(224, 0.2, *V2, 0.5, 0)] * 2,
    "multiview_cifar10": [(32, 0.2, *V1, 0, 0)] * 4,
    "multiview_cifar100": [(32, 0.2, *V1, 0, 0)] * 4,
    "moco_v3_resnet50": [(224, 0.2, *V3, 1, 0), (224, 0.2, *V3, 0.1, 0.2)],
    "moco_v3_vit_small": [(224, 0.08, *V3, 1, 0), (224, 0.08, *V3, 0.1, 0.2)],
    "moco_v3_vit_base": [(224, 0.08, *V3, 1, 0), (224, 0.08, *V3, 0.1, 0.2)],
    "fast_moco": [(224, 0.2, *V2, 0.5, 0)] * 2,
    "moco_cifar_demo": [(32, 0.08, *V2, 0, 0)] * 2,
}


@pytest.mark.parametrize("name", PAPERS)
def test_a_recipe_has_its_papers_values(name):
    config = resolve(fields_of(f"papers/{name}"), 50_000, side=32)
    (settings, rates), backbone, optimizer = (
        TRAINING[name],
        build_backbone(config),
        config.optimizer,
    )
    found = optimizer.name, config.batch_size, config.epochs, optimizer.weight_decay
    assert (*found, backbone.groups, backbone.features) == settings
    schedule = method_of(config, 2).rate
    np.testing.assert_allclose([schedule(int(2 * e)) for e in rates], [*rates.values()], 1e-5)
    assert [
        (side, r.crop_area[0], r.jitter, r.jitter_strengths, r.blur, r.solarize)
        for r, (side, _), _ in build_views(config)
    ] == VIEWS[name]
    assert not config.method.mask_own_image


@pytest.mark.parametrize("name", PAPERS)
def test_a_recipe_shrinks_by_four_fields(name, tmp_path):
    data = {"data.path": write_cifar(tmp_path), "data.image_size": 32}
    record = prepare(fields_of(f"papers/{name}", data | {"epochs": 1, "batch_size": 16})).record
    assert (record.data.images, record.settings.data.loader) == (65, "resident")
