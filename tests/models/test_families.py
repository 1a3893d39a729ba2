"""One contract for every family of backbones, and a new family that needs no other change."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from mvmoco_jax import load_encoder, train
from mvmoco_jax.cli.commands import main
from mvmoco_jax.interop.weights import Weights, to_tensors
from mvmoco_jax.models import families
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.families import BACKBONES, recognise
from mvmoco_jax.models.family import Architecture, Export, Family, Node, Recognised
from mvmoco_jax.training.prepare import prepare
from tests.support import TINY, configured, fields_of
from tests.support.pytorch import IMAGES, assert_same_features, exported_features


@pytest.mark.parametrize("name", ["resnet10", "resnet50", "vit_small", "vit", "dinov2"])
@pytest.mark.parametrize("stem", ["cifar", "imagenet"])
def test_a_backbone_is_recognised_by_its_own_tensors(name, stem):
    width = 64 if name in ("vit", "dinov2") else 4
    backbone = BACKBONES[name](width=width, stem=stem, image_size=32)
    variables = jax.tree.map(lambda x: np.zeros(x.shape), backbone.abstract_variables(3))
    found = recognise(to_tensors(variables), {"options": {"antialias": False}}).architecture
    assert found == (name, width, "imagenet" if name == "dinov2" else stem, "")


class Pooled(Backbone):
    """A 1 x 1 convolution, which never trains, and another that does."""

    frozen = ("first",)

    @property
    def features(self):
        return self.width

    @nn.compact
    def trained_part(self, embedded, train):
        x = nn.relu(nn.Conv(self.width, (1, 1), use_bias=False, name="first")(embedded))
        return nn.Conv(self.width, (1, 1), use_bias=False, name="second")(x).mean(axis=(1, 2))


def to_onnx(_, tensors, size):
    nodes = [
        Node("Conv", ["images", "first.weight"], "a", {}),
        Node("Relu", ["a"], "b", {}),
        Node("Conv", ["b", "second.weight"], "c", {}),
        Node("ReduceMean", ["c"], "embeddings", {"axes": [2, 3], "keepdims": 0}),
    ]
    return Export(tensors, nodes=nodes)


def recognise_pooled(tensors, config):
    first = tensors.get("first.weight")
    return (
        None if first is None else Recognised(Architecture("pooled", len(first), "cifar"), tensors)
    )


@pytest.fixture
def registered():
    families.register(Family({"pooled": Pooled}, recognise_pooled, exports={"onnx": to_onnx}))
    yield
    families.FAMILIES.pop()
    del BACKBONES["pooled"]


@pytest.mark.usefixtures("registered")
def test_a_new_family_trains_embeds_exports_and_is_started_from(tmp_path, capsys, refusal):
    fields = {"model.backbone": "pooled", "epochs": 1, "augment.jitter": 0, "optimizer.name": "sgd"}
    config, workdir = configured("quickstart", TINY | fields), tmp_path / "run"
    scores, vectors = train(config, workdir), load_encoder(workdir)(IMAGES)
    capsys.readouterr()
    assert main(["export", str(workdir), "--format=onnx", f"--out={tmp_path / 'file'}"]) == 0
    lines = capsys.readouterr().out.partition("\n\n")[2]
    assert_same_features(exported_features("onnx", lines), vectors)
    assert "Use --format onnx" in refusal(
        "export", workdir, "--format=timm", "--out", tmp_path / "no"
    )
    onward = prepare(fields_of("folder", {"data.name": "digits", "model.weights": workdir}))
    assert (onward.record.settings.model.backbone, type(onward.start)) == ("pooled", Weights)

    # Its frozen layer is stored once, and a flipped bit in it is noticed and mended.
    (metadata,) = workdir.glob("checkpoints/*/default/_METADATA")
    assert "'second'" in metadata.read_text()
    assert "'first'" not in metadata.read_text()
    content = bytearray((workdir / "frozen.safetensors").read_bytes())
    content[-1] ^= 1
    (workdir / "frozen.safetensors").write_bytes(content)
    assert "is missing or damaged" in refusal(
        "export", workdir, "--format=onnx", "--out", tmp_path / "no"
    )
    assert train(config, workdir) == scores
    np.testing.assert_array_equal(load_encoder(workdir)(IMAGES), vectors)
