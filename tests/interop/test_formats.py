"""Each format in its real consumer, loaded by the lines that the command prints."""

import json
import pickle

import numpy as np
import pytest
import safetensors

from mvmoco_jax import UserError, load_encoder
from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.cli.commands import main
from mvmoco_jax.interop.formats import FORMATS
from mvmoco_jax.models.families import BACKBONES, family_of
from tests.support.pytorch import (
    IMAGES,
    assert_same_features,
    exported_features,
    timm,
    torch,
    torchvision_resnet,
    with_trained_looking_norms,
)

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.25)


def exported(format, backbone, stem, path):
    """Exports torchvision's own network, and returns it with the lines that load the file."""
    model = with_trained_looking_norms(torchvision_resnet(backbone, stem)).eval()
    tensors = {name: value.numpy() for name, value in model.state_dict().items() if value.ndim}
    ours = BACKBONES[backbone](stem=stem)
    export = family_of(backbone).exports[format](ours, tensors, 16)
    content, lines = FORMATS[format](export, ours, InputFormat(16, MEAN, STD), str(path))
    path.write_bytes(content)
    return model, "\n".join(lines)


@pytest.mark.parametrize("format", [pytest.param("torchvision", marks=pytest.mark.torch), "onnx"])
def test_a_run_gives_its_encoders_features(finished, tmp_path, capsys, format):
    out = tmp_path / "it's a \\ file"
    assert main(["export", str(finished[0]), "--format", format, "--out", str(out)]) == 0
    lines = capsys.readouterr().out.partition("\n\n")[2]
    assert_same_features(exported_features(format, lines), load_encoder(finished[0])(IMAGES))
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.torch
@pytest.mark.parametrize("format", ["torchvision", "timm", "onnx"])
@pytest.mark.parametrize(("backbone", "stem"), [("resnet18", "cifar"), ("resnet50", "imagenet")])
def test_standard_networks_keep_their_function(tmp_path, format, backbone, stem):
    model, lines = exported(format, backbone, stem, tmp_path / "file")
    batch = torch.tensor(np.float32((IMAGES / 255 - MEAN) / STD)).permute(0, 3, 1, 2)
    assert_same_features(exported_features(format, lines), model(batch).detach().numpy())


@pytest.mark.torch
def test_timm_loads_it_strictly_and_the_statistics_are_in_its_metadata(tmp_path):
    theirs, _ = exported("torchvision", "resnet18", "imagenet", tmp_path / "file")
    model, batch = timm.create_model("resnet18", num_classes=0).eval(), torch.randn(2, 3, 40, 40)
    with safetensors.safe_open(tmp_path / "file", "pt") as file:
        model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        assert [json.loads(file.metadata()[key]) for key in ("mean", "std")] == [[*MEAN], [*STD]]
    torch.testing.assert_close(model(batch), theirs(batch))


@pytest.mark.torch
def test_detectron2s_names(tmp_path):
    """`tests/interop/check_detectron2.py` loads the file in Detectron2 itself."""
    model, lines = exported("detectron2", "resnet18", "imagenet", tmp_path / "file")
    content = pickle.loads((tmp_path / "file").read_bytes())
    assert content["matching_heuristics"] is True
    assert b"numpy._core" not in (tmp_path / "file").read_bytes()  # NumPy 1 has no such module
    for theirs, ours in {
        "bn1.running_var": "stem.conv1.norm.running_var",
        "layer1.1.bn2.weight": "res2.1.conv2.norm.weight",
        "layer4.0.downsample.0.weight": "res5.0.shortcut.weight",
        "layer2.0.downsample.1.bias": "res3.0.shortcut.norm.bias",
    }.items():
        np.testing.assert_array_equal(content["model"][ours], model.state_dict()[theirs])
    assert "PIXEL_MEAN: [127.5, 102.0, 76.5]" in lines
    with pytest.raises(UserError, match="imagenet stem"):
        exported("detectron2", "resnet18", "cifar", tmp_path / "file")


def test_a_failed_export_leaves_the_old_file(finished, tmp_path, refusal):
    (out := tmp_path / "old").write_text("kept")
    assert "Detectron2 needs" in refusal("export", finished[0], "--format=detectron2", "--out", out)
    assert "is a folder" in refusal("export", finished[0], "--format=onnx", "--out", tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]
