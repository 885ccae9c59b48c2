"""The job of mask_rcnn_shapes.yaml as a LazyConfig: the model zoo's Mask R-CNN, made tiny."""

from detectron2.config import LazyCall
from detectron2.layers import ShapeSpec
from detectron2.model_zoo import get_config
from fvcore.common.param_scheduler import LinearParamScheduler

writers = {"monitors": {"prediction_period": 20, "prediction_images": 2}}
# To log to W&B too: wandb = {"project": "shapes"}

train = get_config("common/train.py").train
train.update(output_dir="output/shapes_lazy", device="cpu", seed=1)
train.update(max_iter=40, eval_period=20, log_period=10)
train.checkpointer.period = 20

optimizer = get_config("common/optim.py").SGD
optimizer.lr = 0.01
lr_multiplier = LazyCall(LinearParamScheduler)(start_value=1, end_value=0.1)

dataloader = get_config("common/data/coco.py").dataloader
dataloader.train.update(total_batch_size=2, num_workers=0)
dataloader.train.dataset.names = "shapes_train"
dataloader.train.mapper.augmentations = []
dataloader.test.num_workers = 0
dataloader.test.dataset.names = "shapes_val"
dataloader.test.mapper.augmentations = []

model = get_config("common/models/mask_rcnn_fpn.py").model
model.pixel_std = [57.0, 57.0, 57.0]
model.backbone.update(out_channels=32, norm="BN")
model.backbone.bottom_up.stem.norm = "BN"
model.backbone.bottom_up.stages.update(depth=18, norm="BN")
del model.backbone.bottom_up.stages.stride_in_1x1

model.proposal_generator.update(
    batch_size_per_image=32, pre_nms_topk=(100, 50), post_nms_topk=(50, 20)
)
model.proposal_generator.head.update(in_channels=32, num_anchors=1)
model.proposal_generator.anchor_generator.update(
    sizes=[[16], [24], [32], [48], [64]], aspect_ratios=[1.0]
)

model.roi_heads.update(num_classes=2, batch_size_per_image=16)
model.roi_heads.box_pooler.output_size = 5
model.roi_heads.box_head.input_shape = ShapeSpec(channels=32, height=5, width=5)
model.roi_heads.box_head.fc_dims = [64]
model.roi_heads.box_predictor.input_shape = ShapeSpec(channels=64)
model.roi_heads.box_predictor.update(test_topk_per_image=5, test_score_thresh=0.0)
model.roi_heads.mask_pooler.output_size = 7
model.roi_heads.mask_head.input_shape = ShapeSpec(channels=32, height=7, width=7)
model.roi_heads.mask_head.conv_dims = [16, 16]
