"""Compares Detectron2's features with ours. Run it where Detectron2 is installed.

    python check_detectron2.py LINES.yaml VECTORS.npz

The first holds the lines that `mvmoco export --format detectron2` printed. The second is
`mvmoco embed` of the same run, on RGB images of its training size.
"""

import sys

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_backbone
from PIL import Image

config, ours = get_cfg(), np.load(sys.argv[2])
config.merge_from_file(sys.argv[1])
config.MODEL.RESNETS.OUT_FEATURES = ["res5"]
model = torch.nn.ModuleDict({"backbone": build_backbone(config)}).eval()
DetectionCheckpointer(model).load(config.MODEL.WEIGHTS)

pixels = np.stack([Image.open(path) for path in ours["paths"]])
batch = torch.tensor((pixels - config.MODEL.PIXEL_MEAN) / config.MODEL.PIXEL_STD).float()
theirs = model["backbone"](batch.permute(0, 3, 1, 2))["res5"].mean((2, 3)).detach().numpy()
error = np.abs(theirs - ours["embeddings"]).max() / np.abs(theirs).max()
print(f"The largest difference is {error:.1e} of the largest feature.")
sys.exit(not error < 1e-3)
