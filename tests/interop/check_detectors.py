"""Trains both detectors for a few iterations on made-up boxes. Run it where Detectron2 is.

    python check_detectors.py LINES.yaml

That holds the lines that `mvmoco export --format detectron2` printed for a ResNet-50.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import yaml
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from PIL import Image

DETECTION = Path(__file__).parents[2] / "detection"
SHRUNK = {
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.NORM": "BN",  # SyncBN needs GPUs
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 8,
    "INPUT.MIN_SIZE_TRAIN": (96,),
    "INPUT.MIN_SIZE_TEST": 96,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 4,
    "TEST.PRECISE_BN.NUM_ITER": 2,
    "DATALOADER.NUM_WORKERS": 1,
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(content).save(path)


def write_sets(root, count=4):
    """A bright square in each picture, in the layouts of VOC and of COCO."""
    things = [each for each in COCO_CATEGORIES if each["isthing"]]
    coco = {"info": {}, "images": [], "annotations": [], "categories": things}
    for i in range(1, count + 1):
        low, high = 8 * i, 8 * i + 48
        pixels = np.random.default_rng(i).integers(0, 64, (96, 96, 3), np.uint8)
        pixels[low:high, low:high] += 180
        box = f"<xmin>{low}</xmin><ymin>{low}</ymin><xmax>{high}</xmax><ymax>{high}</ymax>"
        flags = "<pose/><truncated>0</truncated><difficult>0</difficult>"
        xml = "<a><size><width>96</width><height>96</height></size>"
        xml += f"<object><name>person</name>{flags}<bndbox>{box}</bndbox></object></a>"
        for year in ("VOC2007", "VOC2012"):
            write(root / f"{year}/JPEGImages/{i}.jpg", pixels)
            write(root / f"{year}/Annotations/{i}.xml", xml)
            for split in ("trainval", "test"):
                names = "\n".join(map(str, range(1, i + 1)))
                write(root / f"{year}/ImageSets/Main/{split}.txt", names)
        coco["images"].append({"id": i, "file_name": f"{i}.jpg", "height": 96, "width": 96})
        outline = [[low, low, high, low, high, high, low, high]]
        shape = {"bbox": [low, low, 48, 48], "segmentation": outline, "area": 48**2, "iscrowd": 0}
        coco["annotations"].append({"id": i, "image_id": i, "category_id": 1, **shape})
        for split in ("train2017", "val2017"):
            write(root / f"coco/{split}/{i}.jpg", pixels)
            write(root / f"coco/annotations/instances_{split}.json", json.dumps(coco))


exported = Path(yaml.safe_load(Path(sys.argv[1]).read_text())["MODEL"]["WEIGHTS"])
start = pickle.loads(exported.read_bytes())["model"]
with tempfile.TemporaryDirectory() as scratch:
    write_sets(Path(scratch))
    for name in ("voc", "coco"):
        out = Path(scratch, f"trained-{name}")
        options = [str(word) for pair in (SHRUNK | {"OUTPUT_DIR": out}).items() for word in pair]
        command = [sys.executable, DETECTION / "train.py", f"--backbone={sys.argv[1]}"]
        command += [f"--config-file={DETECTION / name}.yaml", *options]
        subprocess.run(command, env=os.environ | {"DETECTRON2_DATASETS": scratch}, check=True)
        trained = torch.load(out / "model_final.pth", weights_only=False)["model"]
        for key in (key for key in start if start[key].ndim == 4):
            weights = trained[f"{'roi_heads' if key.startswith('res5') else 'backbone'}.{key}"]
            moved = np.linalg.norm(weights.numpy() - start[key]) / np.linalg.norm(start[key])
            assert 0 < moved < 0.1, (key, moved)
        print(f"{name}: every kernel started from the export, and has learned.")
