"""What is particular to each tool's log of text. Any other log is read as `ANY`'s."""

from typing import NamedTuple


class Tool(NamedTuple):
    """
    Attributes:
        files: globs of its log's name.
        step: the step's column, by which its log is also known.
        no_metrics: columns that say nothing of the training.
        has_text: its text columns are known to hold no metric.
        of_training: a row with none of these is an evaluation's, whose step may be an epoch.
        counts_apart: the step of a row whose phase isn't training is not the training's.
        under: the key of a JSON document that has the rows.
        settings: the document's other keys that are of its config.
    """

    name: str
    files: tuple[str, ...] = ()
    step: str | None = None
    no_metrics: tuple[str, ...] = ()
    has_text: bool = False
    of_training: tuple[str, ...] = ()
    counts_apart: bool = False
    under: str | None = None
    settings: tuple[str, ...] = ()


ANY = Tool("CSV or JSON")
DETECTRON2 = Tool("detectron2", ("metrics.events.json", "metrics.json"), "iteration")
MMENGINE = Tool("mmengine", ("scalars.json",), "step", ("iter",), True, ("iter", "lr"))
MMCV = Tool("mmcv", ("*.log.json",), "iter", has_text=True, counts_apart=True)
HUGGING_FACE = Tool(
    "Hugging Face",
    ("trainer_state.json",),
    "step",
    under="log_history",
    settings=("max_steps", "num_train_epochs", "train_batch_size", "trial_params"),
)
LIGHTNING = Tool("Lightning", ("metrics.csv",), "step")
DVCLIVE = Tool("DVCLive", ("*.tsv",), "step")

_OF_RAY = "done pid trial_id iterations_since_restore time_since_restore timesteps_since_restore"
_OF_RAY += " should_checkpoint warmup_time"

# In the order in which they count, if a folder has several.
TOOLS = (
    DETECTRON2,
    MMENGINE,
    MMCV,
    LIGHTNING,
    Tool("Ultralytics", ("results.csv",), "epoch"),
    Tool("timm", ("summary.csv",), "epoch"),
    Tool(
        "Ray Tune", ("result.json", "progress.csv"), "training_iteration", (*_OF_RAY.split(),), True
    ),
    Tool("Stable-Baselines3", ("progress.csv", "progress.json"), "time/total_timesteps"),
    Tool("DETR or MAE", ("log.txt",), "epoch"),
)

# The 12 numbers of pycocotools' `stats`, which DETR logs as one list.
COCO_STATS = (
    *("AP", "AP50", "AP75", "APs", "APm", "APl"),
    *("AR1", "AR10", "AR100", "ARs", "ARm", "ARl"),
)
