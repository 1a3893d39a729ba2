"""Models in transformers' and timm's layouts: read as their owners compute them, and exported."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mvmoco_jax import UserError, load_encoder
from mvmoco_jax.cli.commands import main
from mvmoco_jax.interop.sources import load_weights
from tests.launch.stand_ins import free_port
from tests.support import IN_CI, ROOT, snapshot
from tests.support.pytorch import (
    assert_same_features,
    timm,
    torch,
    transformers,
    with_trained_looking_norms,
)

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.25)
_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
_RESNET = {"embedding_size": 2, "hidden_sizes": [8, 16, 32, 64], "depths": [1, 2, 1, 1]}
TRANSFORMERS = {
    "vit": _VIT | {"image_size": 32, "intermediate_size": 37, "layer_norm_eps": 0.01},
    "dinov2": _VIT | {"image_size": 32},
    "dinov2_with_registers": _VIT | {"image_size": 32, "mlp_ratio": 2},
    "resnet": _RESNET,
}
TIMM = ["vit_tiny_patch16_224", "vit_small_patch14_reg4_dinov2"]


def randomised(model):
    """Fresh norms and scales are ones and zeros, which would hide a mistake."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim:
            tensor.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.5, 0.5)))
    return model.eval()


def features(model, images, mean=MEAN, std=STD):
    batch = torch.tensor(np.float32((images / 255 - mean) / std)).permute(0, 3, 1, 2)
    if not hasattr(model, "config"):
        return model(batch)
    if model.config.model_type == "resnet":
        return model(batch).pooler_output.flatten(1)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    return model(batch, **options).last_hidden_state[:, 0]


def pictures(size):
    return np.random.default_rng(size).integers(0, 256, (2, size, size, 3), np.uint8)


def save(kind, folder, **changes):
    """Writes a tiny model as its library does, with a classifier, and gives its backbone."""
    if kind in TIMM:
        sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 4}
        model = randomised(timm.create_model(kind, dynamic_img_size=True, num_classes=3, **sizes))
        model.pretrained_cfg |= {"mean": MEAN, "std": STD}
        timm.models._hub.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
        model.reset_classifier(0)
        return model
    config = transformers.AutoConfig.for_model(kind, **TRANSFORMERS.get(kind, _VIT) | changes)
    model = randomised(transformers.AutoModelForImageClassification.from_config(config))
    model.save_pretrained(folder)
    processor = {"image_mean": MEAN, "image_std": STD, "size": 32}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model.base_model


@pytest.mark.torch
@pytest.mark.parametrize("kind", [*TRANSFORMERS, *TIMM])
def test_a_folder_gives_its_owners_features_at_any_size(kind, tmp_path):
    model = save(kind, tmp_path)
    for size in (None, 24, 48):
        images = pictures(size or 32)
        assert_same_features(load_encoder(tmp_path, size=size)(images), features(model, images))


@pytest.mark.torch
@pytest.mark.parametrize("kind", [*TRANSFORMERS, TIMM[1]])
def test_the_printed_lines_reproduce_embed_from_a_file(kind, tmp_path, capsys):
    save(kind, source := tmp_path / "model")
    exif = Image.Exif()
    exif[0x0112] = 6  # lying on its side
    Image.fromarray(pictures(70)[0, :45]).save(photo := tmp_path / "photo.jpg", exif=exif)
    assert main(["embed", str(source), str(photo), "--size=24", f"--out={tmp_path / 'v.npz'}"]) == 0
    (expected,) = np.load(tmp_path / "v.npz")["embeddings"]
    for format in ("onnx", "transformers", "torchvision" if kind == "resnet" else "timm"):
        capsys.readouterr()
        out = tmp_path / format
        assert main(["export", str(source), f"--format={format}", "--size=24", f"--out={out}"]) == 0
        exec(capsys.readouterr().out.partition("\n\n")[2], names := {})
        assert_same_features(names["embed"](photo), expected)
        if format != "onnx":  # and it comes back with its size
            fitted = names["fit"](Image.open(photo))
            assert_same_features(load_encoder(out)(fitted[None])[0], expected)

    folder = tmp_path / "transformers"
    _, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert [key for key in report["missing_keys"] if not key.startswith("pooler")] == []
    assert not report["unexpected_keys"]
    processed = transformers.AutoImageProcessor.from_pretrained(folder)(Image.fromarray(fitted))
    ours = names["prepare"](Image.fromarray(fitted))
    np.testing.assert_allclose(processed["pixel_values"][0], ours, atol=1e-5)


@pytest.mark.torch
def test_timms_resnet_loads_from_a_folder_unless_its_arguments_change_it(tmp_path):
    model = with_trained_looking_norms(timm.create_model("resnet18", num_classes=0)).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    statistics = (model.pretrained_cfg[key] for key in ("mean", "std"))
    ours = load_encoder(tmp_path, size=32)(pictures(32))
    assert_same_features(ours, features(model, pictures(32), *statistics))
    dilated = timm.create_model("resnet18", output_stride=8)
    timm.models._hub.save_for_hf(
        dilated, tmp_path, model_args={"output_stride": 8}, safe_serialization=True
    )
    with pytest.raises(UserError, match="output_stride=8"):
        load_encoder(tmp_path)


@pytest.mark.torch
def test_an_export_replaces_only_an_earlier_one(tmp_path, refusal, capsys):
    for name in ("model", "other"):
        save("dinov2", tmp_path / name)
    capsys.readouterr()
    command, before = ["export", tmp_path / "model", "--format=transformers"], snapshot(tmp_path)
    assert "an input" in refusal(*command, "--out", tmp_path / "model")
    assert "no earlier export" in refusal(*command, "--out", tmp_path / "other")
    assert "an input" in refusal(
        *command[:2], "--format=timm", "--out", tmp_path / "model/model.safetensors"
    )
    assert snapshot(tmp_path) == before
    for _ in range(2):
        assert main([*map(str, command), f"--out={tmp_path / 'new'}"]) == 0


@pytest.mark.torch
@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("ijepa", {}, "type ijepa"),
        ("vit", {"hidden_act": "relu"}, "hidden_act='relu'"),
        ("dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ("resnet", {"downsample_in_bottleneck": True}, "downsample_in_bottleneck=True"),
    ],
)
def test_a_model_that_computes_something_else_is_refused_by_name(kind, changes, cause, tmp_path):
    save(kind, tmp_path, **changes)
    with pytest.raises(UserError, match=cause):
        load_encoder(tmp_path)


def test_without_a_network_it_says_what_to_fetch_and_where_to_put_it(tmp_path):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": str(tmp_path / "empty")}
    command = ["-m", "mvmoco_jax", "train", "--config=adapt", "--config.data.name=digits"]
    env = os.environ | hub | {"PYTHONPATH": str(ROOT), "HF_HUB_CACHE": hub["HF_HOME"]}
    done = subprocess.run(
        [sys.executable, *command], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    assert "hf download facebook/dinov2-small" in done.stderr
    assert str(tmp_path / "facebook/dinov2-small") in done.stderr


@pytest.mark.torch
@pytest.mark.skipif(not IN_CI, reason="it downloads 540 MB; set CI=true")
class TestHuggingFace:
    @pytest.fixture
    def loopback_only(self):
        """These tests reach the model cache."""

    @pytest.mark.parametrize(
        "name", ["facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50"]
    )
    def test_a_name_gives_transformers_features(self, name):
        weights, model = load_weights(name), transformers.AutoModel.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        statistics = tuple(processor.image_mean), tuple(processor.image_std)
        assert (weights.mean, weights.std, weights.size) == (*statistics, 224)
        for size in (224, 112):
            images = pictures(size)[:1]
            ours = load_encoder(name, size=size)(images)
            assert_same_features(ours, features(model, images, *statistics))
