"""Every config key and its default."""

from collections.abc import Sequence
from typing import Any

from yacs.config import CfgNode

from writers.config.lenient import make_lenient
from writers.config.merge import merge, merge_words
from writers.config.parse import read_file
from writers.events.tail import MAX_BACKLOG_MB
from writers.files import PathLike
from writers.registry import added_backends
from writers.run.folder import STALL_S

BUILT_IN_BACKENDS = ("console", "json", "tensorboard", "wandb", "mlflow", "record")
_OVERRIDES = {"RULES": None, "PERIOD": None, "WINDOW": None}

WRITERS: dict[str, Any] = {
    "BACKENDS": ["console", "json", "tensorboard", "record"],
    "PERIOD": 20,
    "WINDOW": 20,
    "RULES": None,
    "METRICS": [],
    "MAX_BACKLOG_MB": MAX_BACKLOG_MB,
    "HELPER": True,
    "NOTIFY": None,
    "CONSOLE": {"PERIOD": None, "WINDOW": None},
    "JSON": _OVERRIDES | {"URL": None},
    "TENSORBOARD": _OVERRIDES | {"SPLIT": None, "SUBFOLDER": None, "URL": None},
    "WANDB": _OVERRIDES | {"IMAGE_KEY": None},
    "MLFLOW": _OVERRIDES | dict.fromkeys(["TRACKING_URI", "EXPERIMENT_NAME", "RUN_NAME", "RUN_ID"]),
    "RECORD": {},
    "MONITORS": {
        "VAL_LOSS_PERIOD": 0,
        "VAL_LOSS_BATCHES": 8,
        "PREDICTION_PERIOD": 0,
        "PREDICTION_IMAGES": 4,
        "PREDICTION_MIN_SCORE": 0.3,
        "DATASET": "",
        "ERRORS": False,
        "ERROR_IMAGES": 64,
        "ERROR_MIN_SCORE": 0.3,
        "ERROR_IOU": 0.5,
        "NORM_PERIOD": 0,
        "HISTOGRAM_PERIOD": 0,
        "SYSTEM_PERIOD": 0,
        "ALERTS": False,
        "SPIKE_FACTOR": 4.0,
        "STALL_SECONDS": STALL_S,
        "PROGRESS_BAR": False,
    },
}

# Any argument of wandb.init may be added. These are declared so that plain yacs takes them too.
_WANDB_KEYS = "PROJECT NAME ENTITY ID GROUP JOB_TYPE TAGS NOTES MODE DIR RESUME"
WANDB = dict.fromkeys([*_WANDB_KEYS.split(), "CONFIG_SECTIONS", "CONFIG_EXCLUDE_KEYS"])

_JOB: dict[str, Any] = {
    "OUTPUT_DIR": "output",
    "SEED": 0,
    "MODEL": {"DEVICE": "auto", "WEIGHTS": "", "CHANNELS": 32},
    "SOLVER": {
        "MAX_ITER": 600,
        "CHECKPOINT_PERIOD": 200,
        "IMS_PER_BATCH": 64,
        "BASE_LR": 0.005,
        "WEIGHT_DECAY": 0.01,
    },
    "TEST": {"EVAL_PERIOD": 100},
}


class _Config(CfgNode):
    def merge_from_file(self, cfg_filename: PathLike) -> None:
        for settings in read_file(cfg_filename):
            merge(self, settings)

    def merge_from_list(self, cfg_list: Sequence[Any]) -> None:
        merge_words(self, cfg_list)


def get_cfg() -> CfgNode:
    """A new yacs config with the defaults: ``WRITERS``, ``WANDB`` and the example job's keys::

        cfg = get_cfg()
        cfg.merge_from_list(["writers.backends", "json,record", "WRITERS.PERIOD=1e2"])
        cfg.WRITERS.BACKENDS, cfg.WRITERS.PERIOD  # (['json', 'record'], 100)

    Its `merge_from_list` and `merge_from_file` are more forgiving than yacs's own: a key may be in
    lower case, and a value is converted to the type of its default.
    """
    return add_writers_config(_Config(_JOB))


def add_writers_config(cfg: CfgNode) -> CfgNode:
    """Add the ``WRITERS`` and ``WANDB`` sections to your own yacs config, and return it::

        cfg = detectron2.config.get_cfg()
        add_writers_config(cfg)
        cfg.merge_from_file("config.yaml")  # may now set WRITERS.PERIOD or WANDB.PROJECT

    `cfg` is changed in place, and the keys that it already has keep their values. Its merges then
    read these two sections as `get_cfg`'s do. Register any back end of your own before this call,
    so that it gets a section in ``WRITERS``.
    """
    _add_missing(cfg, {"WRITERS": WRITERS, "WANDB": WANDB})
    cfg.WANDB.set_new_allowed(True)
    if not isinstance(cfg, _Config):
        make_lenient(cfg)
    for name in added_backends().keys() - set(BUILT_IN_BACKENDS):
        _add_missing(cfg.WRITERS, {name.upper(): _OVERRIDES})
        cfg.WRITERS[name.upper()].set_new_allowed(True)  # its constructor's arguments
    return cfg


def _add_missing(node: CfgNode, defaults: dict[str, Any]) -> None:
    for key, value in defaults.items():
        if isinstance(value, dict):
            if not isinstance(node.get(key), CfgNode):
                node[key] = type(node)(node.get(key))
                if node.is_frozen():
                    node[key].freeze()
            _add_missing(node[key], value)
        elif key not in node:
            node[key] = list(value) if isinstance(value, list) else value
