# What MoCo's detectors share. The backbone's own settings come from `mvmoco export`.
SOLVER: {BASE_LR: 0.02, IMS_PER_BATCH: 16}
INPUT: {MIN_SIZE_TEST: 800}
MODEL:
  ROI_HEADS: {NAME: NormalisedRes5Heads}
  RPN: {PRE_NMS_TOPK_TEST: 6000, POST_NMS_TOPK_TEST: 1000}
VERSION: 2
