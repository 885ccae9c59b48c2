# A tiny Mask R-CNN on 64x64 pictures of discs and squares, which are drawn into OUTPUT_DIR.
# 40 iterations show every kind of log. shapes_errors.yaml trains one that tells them apart.
OUTPUT_DIR: output/shapes
SEED: 1
VIS_PERIOD: 5
WRITERS:
  MONITORS: {PREDICTION_PERIOD: 10, PREDICTION_IMAGES: 3}
# To log to W&B too:
# WANDB: {PROJECT: shapes}
DATASETS:
  TRAIN: [shapes_train]
  TEST: [shapes_val]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [64]
  MIN_SIZE_TEST: 64
SOLVER:
  MAX_ITER: 40
  CHECKPOINT_PERIOD: 20
  IMS_PER_BATCH: 2
  BASE_LR: 0.005
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 5
  STEPS: []
TEST:
  EVAL_PERIOD: 10
  DETECTIONS_PER_IMAGE: 5
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  DEVICE: cpu
  MASK_ON: true
  PIXEL_STD: [57.0, 57.0, 57.0]
  BACKBONE:
    NAME: build_resnet_fpn_backbone
    FREEZE_AT: 0
  RESNETS:
    DEPTH: 18
    NORM: BN
    RES2_OUT_CHANNELS: 64
    OUT_FEATURES: &stages [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: *stages
    OUT_CHANNELS: 32
    NORM: BN
  ANCHOR_GENERATOR:
    SIZES: [[16], [24], [32], [48], [64]]
    ASPECT_RATIOS: [[1.0]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    BATCH_SIZE_PER_IMAGE: 32
    PRE_NMS_TOPK_TRAIN: 100
    PRE_NMS_TOPK_TEST: 50
    POST_NMS_TOPK_TRAIN: 50
    POST_NMS_TOPK_TEST: 20
  ROI_HEADS:
    NAME: StandardROIHeads
    NUM_CLASSES: 2
    SCORE_THRESH_TEST: 0.0
    IN_FEATURES: [p2, p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 16
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    POOLER_RESOLUTION: 5
    NUM_FC: 1
    FC_DIM: 64
  ROI_MASK_HEAD:
    POOLER_RESOLUTION: 7
    NUM_CONV: 1
    CONV_DIM: 16
