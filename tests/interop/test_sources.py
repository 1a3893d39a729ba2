"""Starting weights, from files that PyTorch and safetensors wrote, and from Hugging Face."""

import argparse
import os
import pickle
from functools import partial

import jax
import numpy as np
import pytest
from etils import epy
from PIL import Image
from sklearn.datasets import load_sample_images

from mvmoco_jax import UserError
from mvmoco_jax.cli.commands import main
from mvmoco_jax.interop.sources import load_model, load_weights
from mvmoco_jax.method.objectives import normalise
from mvmoco_jax.models.resnet import RESNETS
from mvmoco_jax.training.prepare import prepare
from tests.support import IN_CI, SHARED, fields_of
from tests.support.pytorch import timm, torch, torchvision

with epy.lazy_imports():
    from safetensors import torch as safetensors

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(0)
    models = torchvision.models
    resnet10 = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3)
    return resnet10.to(memory_format=torch.channels_last).state_dict()


def moco(state, online, target, **more):
    tensors = {f"module.{online}.{name}": value for name, value in state.items()}
    tensors |= {f"module.{target}.{name}": value * 0 for name, value in state.items()}
    tensors |= {f"module.{name}": torch.zeros(2) for name in more}
    optimizer = {"state": {0: {"momentum_buffer": torch.ones(3)}}}
    return {
        "epoch": 200,
        "args": argparse.Namespace(),
        "state_dict": tensors,
        "optimizer": optimizer,
    }


def under(prefix, state, factor=1):
    return {prefix + name: factor * value for name, value in state.items()}


def numbered(state):
    """As `nn.Sequential(*list(resnet.children())[:-1])` names them."""
    numbers = {"conv1": 0, "bn1": 1, "layer1": 4, "layer2": 5, "layer3": 6, "layer4": 7}
    parts = {name.partition("."): value for name, value in state.items() if name[:2] != "fc"}
    return {f"{numbers[first]}.{rest}": value for (first, _, rest), value in parts.items()}


def fast_moco(state):
    tensors = {"encoder.1.linear1.weight": torch.ones(2, 2), "predictor.bn1.bias": torch.ones(2)}
    for prefix, factor in {
        "backbone": 1,
        "encoder.0": 1,
        "bbone_ema": 0,
        "encoder_ema.0": 0,
    }.items():
        tensors |= under(f"{prefix}.", numbered(state), factor)
    return {"model": under("module.", tensors), "last_iter": 9}


SAVERS = {
    "fast moco": lambda state, path: torch.save(fast_moco(state), path),
    "lightly": lambda state, path: torch.save(
        {"state_dict": under("backbone_momentum.", state, 0) | under("backbone.", numbered(state))},
        path,
    ),
    "dino": lambda state, path: torch.save(
        {"teacher": under("backbone.", state, 0), "student": under("module.backbone.", state)}, path
    ),
    "any key": lambda state, path: torch.save({"mine": under("net._orig_mod.", state)}, path),
    "torchvision": lambda state, path: torch.save(state, path),
    "safetensors": lambda state, path: safetensors.save_file(
        {name: value.contiguous() for name, value in state.items()}, path
    ),
    "moco v2": lambda state, path: torch.save(
        moco(state, "encoder_q", "encoder_k", queue=1, queue_ptr=1),
        path,
        _use_new_zipfile_serialization=False,
    ),
    "moco v3": lambda state, path: torch.save(
        moco(state, "base_encoder", "momentum_encoder", **{"predictor.0.weight": 1}), path
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("saver", SAVERS)
def test_every_kind_of_file_gives_the_online_backbone(state, tmp_path, saver, dtype):
    state = {k: v.to(getattr(torch, dtype)) if v.ndim else v for k, v in state.items()}
    SAVERS[saver](state, tmp_path / "weights.pth.tar")
    weights = load_weights(str(tmp_path / "weights.pth.tar"))
    assert weights.tensors.keys() == {k for k, v in state.items() if v.ndim and k[:2] != "fc"}
    for name, tensor in weights.tensors.items():
        np.testing.assert_array_equal(tensor, state[name].float().numpy(), strict=True)
    assert weights.mean == (0.485, 0.456, 0.406)


def test_a_path_that_is_not_utf_8_is_read(state, tmp_path):
    SAVERS["safetensors"](state, tmp_path / "w")
    odd = (tmp_path / "w").rename(tmp_path / "caf\udce9.safetensors")
    np.testing.assert_array_equal(load_weights(str(odd)).tensors["bn1.bias"], state["bn1.bias"])


def prepared(path, config="folder"):
    return prepare(fields_of(config, {"data.name": "digits", "model.weights": path}))


def test_the_network_and_the_normalisation_follow_the_weights(state, tmp_path):
    statistics = {"mean": "[0.5, 0.4, 0.3]", "std": "[0.2, 0.2, 0.1]"}
    tensors = {name: value.contiguous() for name, value in state.items()}
    safetensors.save_file(tensors, tmp_path / "w.safetensors", statistics)
    record = prepared(tmp_path / "w.safetensors").record
    assert (record.settings.model.backbone, record.settings.model.stem) == ("resnet10", "imagenet")
    assert (record.data.mean, record.data.std) == ((0.5, 0.4, 0.3), (0.2, 0.2, 0.1))
    with pytest.raises(UserError, match=r"(?s)of another shape.*model\.width=64"):
        prepared(tmp_path / "w.safetensors", "small")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("layer2.0.bn1.running_var"), r"1 missing \(layer2.0.bn1.running_var"),
        (lambda s: s.update({"layer1.0.se.weight": torch.ones(1)}), r"1 unexpected \(layer1.0.se"),
        (lambda s: s.update({"encoder.bn1.bias": s["bn1.bias"]}), r"1 unexpected \(encoder.bn1"),
        (lambda s: s.update({"bn1.bias": s["bn1.bias"] / 0}), r"1 not finite \(bn1.bias"),
    ],
)
def test_every_tensor_is_accounted_for(state, tmp_path, change, message):
    change(state := dict(state))
    torch.save(state, tmp_path / "w.pth")
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / "w.pth")


@pytest.mark.parametrize("saver", SAVERS)
def test_a_file_that_is_cut_short_is_named(state, tmp_path, saver):
    SAVERS[saver](state, file := tmp_path / "w.pth")
    os.truncate(file, file.stat().st_size // 3)
    with pytest.raises(UserError, match=r"w\.pth is cut short"):
        load_weights(str(file))


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda state, path: torch.save(torch.nn.Linear(2, 2), path), "instead of its state_dict"),
        (lambda state, path: torch.save({"w": torch.ones(2)}, path), r"no known backbone \(w\)"),
        (lambda state, path: path.write_text("version https://git-lfs"), "is neither"),
        (lambda state, path: path.write_bytes(pickle.dumps({"a": 1})), "did not write"),
        (
            lambda state, path: torch.save(under("left.", state) | under("right.", state, 2), path),
            r"several backbones \(left, right\)",
        ),
    ],
)
def test_a_sound_file_of_something_else_is_not_called_damaged(state, tmp_path, save, cause):
    save(state, tmp_path / "w.pth")
    with pytest.raises(UserError, match=cause):
        load_weights(str(tmp_path / "w.pth"))


@pytest.mark.shared
def test_other_programs_checkpoints_load():
    files = sorted(SHARED.glob("inputs/*checkpoints*/*"))
    assert len(files) == 6
    for file in files:
        assert load_model(str(file)).backbone.features == 16
    with pytest.raises(UserError, match="resnetblur18"):
        load_model(str(SHARED / "inputs/timm_variant_on_disk/model.safetensors"))


class TestHuggingFace:
    @pytest.fixture
    def loopback_only(self):
        """This test reaches the model cache."""

    @pytest.mark.skipif(not IN_CI, reason="it downloads 47 MB; set CI=true")
    def test_a_name_gives_timms_features(self):
        name = "timm/resnet18.a1_in1k"
        theirs = timm.create_model(f"hf-hub:{name}", True, num_classes=0).eval()
        weights, ours, images = load_weights(name), RESNETS["resnet18"](), torch.randn(2, 3, 64, 64)
        assert weights.std == tuple(theirs.pretrained_cfg["std"])
        pixels = images.permute(0, 2, 3, 1).numpy()
        features = jax.jit(partial(ours.apply, train=False))(weights.variables(ours), pixels)
        expected = theirs(images).detach().numpy()
        np.testing.assert_allclose(features, expected, atol=1e-4 * expected.max())

    @pytest.mark.skipif(not IN_CI, reason="it downloads 150 MB; set CI=true")
    @pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
    def test_embeddings_in_bfloat16_are_near_those_in_float32(self, name, tmp_path):
        for i, photo in enumerate(load_sample_images().images):
            Image.fromarray(photo[20:170, 30:230]).save(tmp_path / f"{i}.png")
        rows = []
        for precision in ("bfloat16", "float32"):
            flags = f"--precision={precision}", f"--out={tmp_path / precision}"
            assert main(["embed", name, str(tmp_path), *flags]) == 0
            rows.append(normalise(np.load(tmp_path / precision)["embeddings"]))
        assert not np.array_equal(*rows)
        assert np.sum(rows[0] * rows[1], axis=1).min() > 0.999
