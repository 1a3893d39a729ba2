# Faster R-CNN on PASCAL VOC, with MoCo's schedule. It has never run at this scale.
_BASE_: c4.yaml
DATASETS: {TRAIN: [voc_2007_trainval, voc_2012_trainval], TEST: [voc_2007_test]}
SOLVER: {WARMUP_ITERS: 100, STEPS: [18000, 22000], MAX_ITER: 24000}
INPUT: {MIN_SIZE_TRAIN: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]}
MODEL: {ROI_HEADS: {NUM_CLASSES: 20}}
