# Mask R-CNN on COCO, with MoCo's 2x schedule. It has never run at this scale.
_BASE_: c4.yaml
DATASETS: {TRAIN: [coco_2017_train], TEST: [coco_2017_val]}
SOLVER: {STEPS: [120000, 160000], MAX_ITER: 180000}
INPUT: {MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]}
MODEL: {MASK_ON: true}
