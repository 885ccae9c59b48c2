# What `make train-detectron2` trains: a shallower Mask R-CNN with larger batches, for long enough to
# tell discs from squares. Each evaluation logs where it goes wrong.
_BASE_: mask_rcnn_shapes.yaml
VIS_PERIOD: 100
WRITERS:
  MONITORS: {ERRORS: true, PREDICTION_PERIOD: 100}
DATASETS:
  TEST: [shapes_test]
SOLVER:
  MAX_ITER: 300
  CHECKPOINT_PERIOD: 100
  IMS_PER_BATCH: 8
  BASE_LR: 0.02
  WARMUP_ITERS: 30
TEST:
  EVAL_PERIOD: 100
MODEL:
  BACKBONE:
    NAME: build_resnet_backbone
  RESNETS:
    OUT_FEATURES: [res2]
  ANCHOR_GENERATOR:
    SIZES: [[16, 24, 32]]
  RPN:
    IN_FEATURES: [res2]
  ROI_HEADS:
    IN_FEATURES: [res2]
