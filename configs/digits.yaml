# A small network learns the UCI handwritten digits in seconds on a CPU.
OUTPUT_DIR: output/digits
MODEL:
  CHANNELS: 32
SOLVER:
  MAX_ITER: 600
  CHECKPOINT_PERIOD: 200
  IMS_PER_BATCH: 64
  BASE_LR: 0.005
TEST:
  EVAL_PERIOD: 100
# To log to W&B too:
# WANDB: {PROJECT: digits}
WRITERS:
  MONITORS:
    ALERTS: true
    PROGRESS_BAR: true
