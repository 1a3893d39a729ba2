"""Safetensors for torchvision's ResNet."""

from ml_collections import ConfigDict

from mvmoco_jax.evaluate.encoder import resized_side
from mvmoco_jax.models.resnet import RESNETS
from mvmoco_jax.models.weights import Weights
from mvmoco_jax.weights.files import to_safetensors


def export(weights: Weights, config: ConfigDict, path: str) -> tuple[bytes, str]:
    model, size = config.model, config.data.image_size
    shape, width = RESNETS[model.backbone](), model.width
    block = f"torchvision.models.resnet.{'Bottleneck' if shape.bottleneck else 'BasicBlock'}"
    named = model.backbone != "resnet10"
    built = f"{model.backbone}()" if named else f"ResNet({block}, {list(shape.blocks)})"
    lines = [
        "import safetensors.torch, torch, torchvision",
        f"model = torchvision.models.{built}",
    ]
    if model.stem == "cifar":
        lines += [
            f"model.conv1 = torch.nn.Conv2d(3, {width}, 3, 1, 1, bias=False)",
            "model.maxpool = torch.nn.Identity()",
        ]
    elif width != 64:
        lines += [f"model.conv1 = torch.nn.Conv2d(3, {width}, 7, 2, 3, bias=False)"]
    if width != 64:
        lines += [f"model.bn1, model.inplanes = torch.nn.BatchNorm2d({width}), {width}"]
        for i, blocks in enumerate(shape.blocks):
            stage = f"{block}, {width * 2**i}, {blocks}, stride={2 if i else 1}"
            lines += [f"model.layer{i + 1} = model._make_layer({stage})"]
    lines += ["model.fc = torch.nn.Identity()", *loading_lines(weights, size, path)]
    return to_safetensors(weights), "\n".join(lines)


def loading_lines(weights: Weights, size: int, path: str) -> list[str]:
    return [
        f"model.load_state_dict(safetensors.torch.load_file({path!r}))",
        "model.eval()",
        "from torchvision import transforms",
        "prepare = transforms.Compose([",
        f"    transforms.Resize({resized_side(size)}), transforms.CenterCrop({size}),",
        "    transforms.ToTensor(),",
        f"    transforms.Normalize({rounded(weights.mean)}, {rounded(weights.std)}),",
        "])",
    ]


def rounded(values: tuple[float, ...], scale: float = 1) -> list[float]:
    return [float(f"{value * scale:.7g}") for value in values]
