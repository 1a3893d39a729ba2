"""The vision transformer against timm's, and through a whole run."""

from functools import partial

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mvmoco_jax import load_encoder, train
from mvmoco_jax.cli.commands import main
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.evaluate.stored import StoredRun
from mvmoco_jax.interop.weights import Weights
from mvmoco_jax.method.patches import divide
from mvmoco_jax.models.families import BACKBONES, recognise
from mvmoco_jax.models.vit.network import VITS
from mvmoco_jax.models.vit.positions import resampled, sine_table, sines
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import configured, fields_of, write_cifar
from tests.support.pytorch import IMAGES, assert_same_features, exported_features, timm, torch

NORMALISATION = (0,) * 3, (1,) * 3, None


@pytest.mark.torch
@pytest.mark.parametrize("name", ["vit_small", "vit_base"])
def test_it_has_the_tensors_of_timms(name):
    with torch.device("meta"):
        theirs = timm.create_model(f"{name}_patch16_224", num_heads=12, num_classes=0).state_dict()
    del theirs["pos_embed"]
    weights = Weights(
        {n: np.broadcast_to(np.int8(0), x.shape) for n, x in theirs.items()}, *NORMALISATION
    )
    weights.variables(VITS[name]())  # which raises at any difference
    assert recognise(weights.tensors, {}).architecture == (name, 64, "imagenet", "")


@pytest.mark.torch
def test_a_patch_is_timms_function_of_its_own_tokens_in_their_own_places():
    torch.manual_seed(0)
    theirs = timm.models.VisionTransformer(
        16, 4, embed_dim=24, depth=2, num_heads=12, num_classes=0
    )
    for parameter in theirs.parameters():
        parameter.data.normal_(0, 0.5)
    theirs.pos_embed.data = torch.tensor(sine_table(4, 24))
    tensors = {n: x.numpy() for n, x in theirs.state_dict().items() if n != "pos_embed"}
    ours = VITS["vit_small"](width=4, stem="cifar", image_size=16, depth=2, remat=True)
    variables, images = (
        Weights(tensors, *NORMALISATION).variables(ours),
        torch.randn(2, 3, 16, 16),
    )

    def both(vit, x):
        return vit(x, True), vit.encode(divide(vit.embed(x), 2, 2), True)

    apply = jax.jit(partial(ours.apply, method=both))
    whole, patches = apply(variables, images.permute(0, 2, 3, 1).numpy())
    assert_same_features(whole, theirs(images).detach().numpy())
    top_right = theirs._pos_embed(theirs.patch_embed(images))[:, [0, 3, 4, 7, 8]]
    assert_same_features(
        patches[1::4], theirs.norm(theirs.blocks(top_right))[:, 0].detach().numpy()
    )


def test_positions_are_sines_and_cosines_of_the_row_and_then_the_column():
    rates = np.array([1, 0.01])
    expected = np.r_[np.sin(rates), np.cos(rates), np.sin(2 * rates), np.cos(2 * rates)]
    np.testing.assert_allclose(sine_table(3, 8)[0, [0, 6]], [0 * expected, expected], atol=1e-6)
    np.testing.assert_allclose(sines(1, 3, 3, 8)[0, 2], expected, atol=1e-6)  # stretched


@pytest.mark.torch
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("shape", [(7, 7), (3, 4), (1, 16), (12, 5)])
def test_learned_positions_are_resized_as_by_pytorch(shape, antialias):
    grid = torch.randn(1, 2, 7, 7, generator=torch.manual_seed(0))
    expected = torch.nn.functional.interpolate(grid, shape, mode="bicubic", antialias=antialias)
    ours = resampled(grid[0].permute(1, 2, 0).numpy(), *shape, antialias)
    assert_same_features(ours, expected[0].permute(1, 2, 0))


def test_it_starts_as_moco_v3s_does():
    vit = VITS["vit_small"](width=8, depth=1)
    start = jax.jit(partial(vit.init, train=True))(jax.random.key(0), np.zeros((1, 16, 16, 3)))
    start = flatten_dict(start["params"], sep=".")
    fans = {"attn.qkv": 96, "attn.proj": 96, "mlp.fc1": 240, "mlp.fc2": 240}
    for name, fan in ({f"blocks_0.{n}": fans[n] for n in fans} | {"patch_embed.proj": 816}).items():
        assert np.abs(start[f"{name}.kernel"]).max() == pytest.approx((6 / fan) ** 0.5, rel=0.01)
        assert not start[f"{name}.bias"].any()
    assert 0 < np.abs(start["cls_token"]).max() < 1e-5


@pytest.mark.torch
def test_a_run_with_patches_is_exported_and_started_from(tmp_path, monkeypatch, capsys, refusal):
    monkeypatch.setitem(BACKBONES, "vit_small", partial(VITS["vit_small"], depth=1))
    data = {
        "data.path": write_cifar(tmp_path),
        "data.image_size": 16,
        "batch_size": 16,
        "epochs": 1,
    }
    network = {
        "model.width": 2,
        "model.stem": "cifar",
        "model.projector": "8",
        "model.predictor": "",
    }
    rest = {"augment.jitter": 0, "augment.views": [], "optimizer.warmup_epochs": 0}
    rest |= {"optimizer.learning_rate": 0.1, "method.symmetric": False}
    config = configured("papers/moco_v3_vit_small:fast_moco", data | network | rest)
    train(config, workdir := tmp_path / "run")
    run = StoredRun(Workdir(workdir))
    before, after = (
        s.backbone(frozen)["params"] for s, frozen, *_ in (run.trainer.initial(), run.trained)
    )
    for layer in before:
        same = jax.tree.all(jax.tree.map(np.array_equal, before[layer], after[layer]))
        assert same == (layer == "patch_embed") == (layer in run.trained.frozen["backbone"])

    capsys.readouterr()
    assert main(["export", str(workdir), "--format=timm", f"--out={tmp_path / 'file'}"]) == 0
    lines = capsys.readouterr().out.partition("\n\n")[2]
    assert_same_features(exported_features("timm", lines), load_encoder(workdir)(IMAGES))
    assert "--format timm" in refusal(
        "export", workdir, "--format=torchvision", "--out", tmp_path / "no"
    )

    onward = fields_of("folder", data | {"model.weights": tmp_path / "file"})
    record, _, start, _ = prepare(onward)
    assert [getattr(record.settings.model, n) for n in ("backbone", "width", "stem")] == [
        "vit_small",
        2,
        "cifar",
    ]
    state, frozen = run.trainer.initial(start.variables(build_backbone(record.settings)))
    restarted = state.backbone(frozen)["params"]
    assert jax.tree.all(jax.tree.map(np.array_equal, restarted, after))
