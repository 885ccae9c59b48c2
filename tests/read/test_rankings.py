"""The metric that runs are ranked by, for the names that public projects log."""

import pytest

from tests.support.commands import metrics_json, writers

# The first name is the one to choose, and its sign says which way is better.
PROJECTS = {
    "detectron2": "+bbox/AP bbox/AP50 bbox/APs bbox/AP-cat segm/AP total_loss fast_rcnn/accuracy",
    "Mask2Former": "+panoptic_seg/PQ panoptic_seg/SQ sem_seg/mIoU segm/AP total_loss",
    "Ultralytics": "+metrics/mAP50-95(B) metrics/mAP50(B) metrics/precision(B) val/box_loss lr/pg0",
    "its classifier": "+metrics/accuracy_top1 metrics/accuracy_top5 val/loss train/loss",
    "YOLOv5": "+metrics/mAP_0.5:0.95 metrics/mAP_0.5 metrics/recall val/obj_loss x/lr0",
    "mmdetection": "+coco/bbox_mAP coco/bbox_mAP_50 coco/bbox_mAP_s acc loss",
    "DETR": "+test_coco_eval_bbox/AP test_coco_eval_bbox/AP50 test_class_error test_loss",
    "RF-DETR": "+val/mAP_50_95 val/mAP_50 val/F1 val/precision val/loss train/loss",
    "mmsegmentation": "+mIoU aAcc mAcc decode.acc_seg loss",
    "MONAI": "+val_mean_dice val_loss train_loss",
    "Ray Tune's example": "+mean_accuracy loss time_total_s",
    "a second Keras model": "+val_auc_1 auc_1 loss val_loss",
    "glued words": "+valacc acc trainloss",
    "short words": "-va_loss tr_loss v_loss",
    "timm": "+eval_top1 eval_top5 eval_loss train_loss lr",
    "MAE": "+test_acc1 test_acc5 test_loss train_loss n_parameters",
    "mmpretrain": "+accuracy/top1 accuracy/top5 loss",
    "Keras": "+val_sparse_categorical_accuracy sparse_categorical_accuracy val_loss loss",
    "a tagger": "+eval_f1 eval_accuracy eval_precision eval_loss eval_samples_per_second",
    "nanoGPT": "-val/loss train/loss lr mfu",
    "TRL": "-eval_loss eval_mean_token_accuracy eval_runtime loss grad_norm",
    "LitGPT": "-val_ppl val_loss loss device/items_per_sec",
    "Whisper": "-eval_wer eval_loss loss",
    "CleanRL": "+charts/episodic_return charts/episodic_length charts/SPS losses/value_loss",
    "Stable-Baselines3": "+rollout/ep_rew_mean rollout/ep_len_mean train/loss time/fps",
    "its evaluation": "+eval/mean_reward eval/mean_ep_length rollout/ep_rew_mean train/loss",
    "RLlib": "+env_runners/episode_return_mean env_runners/episode_return_max total_loss",
    "Spinning Up": "+AverageEpRet MaxEpRet StdEpRet LossV LossPi",
    "Baselines": "+mean_100_episode_reward episodes time_spent_exploring",
    "speeds": "+time/fps",
    "rates": "+perf/tokens_per_sec",
    "timings": "-speed/inference_ms",
}


@pytest.mark.parametrize("project", PROJECTS)
def test_runs_are_ranked_as_a_practitioner_would(tmp_path, project):
    sign, names = PROJECTS[project][0], PROJECTS[project][1:].split()
    for run, value in [("high", 2), ("low", 1)]:
        metrics_json(tmp_path / run, [{"iteration": 1} | dict.fromkeys(sorted(names), value)])
    said = " ".join(writers("runs", tmp_path).split())
    assert f"Best by {names[0]}: {'high' if sign == '+' else 'low'}," in said
    assert "is taken to be better" not in said


def test_a_score_that_is_zero_throughout_ranks_nothing(tmp_path):
    for run, value in [("high", 2), ("low", 1)]:
        metrics_json(tmp_path / run, [{"iteration": 1, "bbox/AP": 0, "segm/AP": value}])
    assert "Best by segm/AP: high," in writers("runs", tmp_path)


def test_a_mean_of_many_episodes_is_no_lucky_batch(tmp_path):
    returns = [0, 1] * 20 + [20, 180, 700]
    metrics_json(tmp_path, [{"iteration": n, "ep_rew_mean": v} for n, v in enumerate(returns)])
    assert "with 700 at step 42" in writers("runs", tmp_path)
