"""An evaluation's results: as a table by class, and as a run of their own beside the training."""

import hashlib
import math
import re
import secrets
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from writers.config.settings import Settings
from writers.config.wandb import folder_name, own_name
from writers.events.media.base import Content
from writers.events.names import OF_A_CLASS
from writers.events.storage import EventStorage, put_content_made
from writers.files import PathLike, find
from writers.process import get_rank
from writers.run.open_run import start_without_console
from writers.run.run import Run
from writers.urls import as_typed

waiting: dict[str, Content] = {}  # what an evaluation with no storage has made, by name


def put_class_table(storage: EventStorage, results: Any) -> None:
    """Put ``evaluation/per_class``: a row for each class, and a column for each metric."""
    rows: dict[str, dict[str, Any]] = {}

    def collect(node: Mapping[Any, Any], path: str) -> None:
        for key, value in node.items():
            if isinstance(value, Mapping):
                collect(value, f"{path}{key}/")
            elif match := OF_A_CLASS.fullmatch(str(key)):
                cell = round(float(value), 4) if math.isfinite(value) else None
                rows.setdefault(match[2], {"class": match[2]})[path + match[1]] = cell

    collect(results or {}, "")
    if rows:
        storage.put_table("evaluation/per_class", list(rows.values()))


def keep_evaluation(
    cfg: Any, results: Mapping[str, Any] | None, weights: PathLike, iteration: int | None = None
) -> Path | None:
    """Keep the results of an evaluation outside training, as under ``--eval-only``::

        results = Trainer.test(cfg, model)
        keep_evaluation(cfg, results, cfg.MODEL.WEIGHTS)

    They become a run of their own in ``OUTPUT_DIR/eval/<the weights' name>``, and in W&B if the
    config uses that. The training's history is left alone. Returns the folder, on rank 0.

    Args:
        weights: the file that was evaluated. Its path and SHA-256 go in the run's config.
        iteration: the step to show them at. By default, the number in the weights' name, or 0.
    """
    if get_rank() != 0:
        return None
    settings, path = Settings(cfg), Path(weights)
    name = path.stem
    if path.is_file() and path.parent.resolve() != Path(settings.folder()).resolve():
        name = f"{path.absolute().parent.name}_{name}"  # every run has a model_final
    name = re.sub(r"[^\w.-]", "_", name).strip(".") or "untrained"
    if iteration is None and (found := re.search(r"_(\d{7,9})$", name)):
        iteration = int(found[1])
    folder = Path(settings.folder(), "eval", name)
    wanted = ["json", "tensorboard", "wandb"]
    given = {
        "name": f"{own_name(settings) or folder_name(settings)} eval {name}",
        "job_type": "eval",
    }
    if getattr(sys.modules.get("wandb"), "run", None):  # the training's, from `setup_wandb`
        given["reinit"] = "create_new"
    apart: dict[str, dict[str, Any]] = {  # from wherever the training logs to
        "json": {"url": None},
        "tensorboard": {"url": None},
        "wandb": {"given": given | {"id": secrets.token_hex(4), "resume": "allow"}},
    }
    options = {"cfg": cfg, "backends": [*filter(settings.uses, wanted), "record"]}
    with start_without_console(folder, {}, None, options, apart, is_training=False) as run:
        Run.of(run).expects_a_watch = False
        facts = {"weights": as_typed(weights), "iteration": iteration, "sha256": _checksum(path)}
        run.log(results or {}, iteration or 0)
        run.put_hparams({"evaluated": facts})
        put_class_table(run, results)
        put_content_made(run, iteration or 0, list(waiting.items()))
        waiting.clear()
    print(f"The results are kept in {as_typed(folder)}")
    return folder


def kept_evaluations(run: Path) -> list[Path]:
    """They are of the run's weights, so they move aside with it."""
    return [record.parent for record in find(run, "eval/*/record")]


def _checksum(path: Path) -> str | None:
    if not path.is_file():  # such as a URL
        return None
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
