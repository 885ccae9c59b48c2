"""MLflow's back end: scalars as metrics, and media as the artifacts ``media/<name>/<step>_<n>``."""

import json
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from writers.backends.names import shorten
from writers.events.media.base import Media
from writers.files import PathLike, replacing, writable_folder
from writers.notices import describe
from writers.pipeline.backend import Backend
from writers.pipeline.batch import Batch, Point

_RUN_ID_FILE = "mlflow-run-id"
_MAX_METRICS, _MAX_PARAMS, _MAX_NAME_BYTES, _MAX_PARAM_LENGTH = 1000, 100, 250, 6000
_REFUSALS = (400, 413, 414, 415, 422)  # of what was sent. A 401 or a 404 may pass


class MLflowBackend(Backend):
    """MLflow can't delete a metric, so this can't rewind."""

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment_name: str | None = None,
        run_name: str | None = None,
        run_id: str | None = None,
        dir: PathLike | None = None,
    ) -> None:
        try:
            import mlflow
        except ModuleNotFoundError:
            raise ValueError("MLflow is not installed: pip install mlflow") from None
        self._run_id, self._run_name, self._is_ours = run_id, run_name, True
        self._experiment = experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._artifact_root: str | None = None
        self._is_open = False
        self._folder = writable_folder(dir) if dir else None
        if not tracking_uri and not run_id and (active := mlflow.active_run()):
            self._run_id, self._is_ours = active.info.run_id, False
        elif self._folder and not tracking_uri and not mlflow.is_tracking_uri_set():
            tracking_uri = f"sqlite:///{self._folder / 'mlflow.db'}"
            self._artifact_root = str(self._folder / "mlflow-artifacts")
            self._experiment = self._experiment or "runs"  # "Default" keeps its files in the cwd
        try:
            self._client = mlflow.MlflowClient(tracking_uri)
        except mlflow.MlflowException as error:
            raise ValueError(f"MLflow refuses its settings: {error.message}") from None

    @classmethod
    def files(cls, folder: Path) -> list[Path]:
        return [folder / _RUN_ID_FILE]

    def open(self, resuming: bool) -> None:
        if self._is_open:
            return
        marker = self._folder and self._folder / _RUN_ID_FILE
        if self._run_id is None and resuming and marker and marker.exists():
            self._run_id = marker.read_text().strip()
        if self._run_id is None:
            run = self._client.create_run(self._experiment_id(), run_name=self._run_name)
            self._run_id = run.info.run_id
        self._client.update_run(self._run_id, status="RUNNING")
        if marker:
            with replacing(marker, "w") as file:
                file.write(self._run_id)
        self._is_open = True

    def _experiment_id(self) -> str:
        if not self._experiment:
            return "0"
        if found := self._client.get_experiment_by_name(self._experiment):
            return found.experiment_id
        return self._client.create_experiment(self._experiment, self._artifact_root)

    def write(self, batch: Batch) -> None:
        """MLflow keeps one of two equal metrics, and an artifact replaces its namesake."""
        from mlflow.entities import Metric

        assert self._run_id, "MLflow has no run to write to"
        metrics = []
        for row in batch.rows:
            milliseconds = int(1000 * (row.wall_time if row.wall_time > 0 else 0))
            # The step is the iteration. An axis is a metric beside it, which a chart can take as x.
            axis = [(row.axis, row.x)] if row.axis else []
            pairs = [*zip(row.names, row.values, strict=True), *axis]
            metrics += [Metric(name, value, milliseconds, row.step) for name, value in pairs]
        for start in range(0, len(metrics), _MAX_METRICS):
            self._client.log_batch(self._run_id, metrics[start : start + _MAX_METRICS])
        counts: Counter[tuple[str, int]] = Counter()
        for event in batch.media:
            try:
                self._log_media(self._run_id, event, counts[event.name, event.step])
            except Exception as error:
                if not self.is_refusal(error):
                    raise
                batch.refuse(event, describe(error))  # halving the batch would renumber the rest
            counts[event.name, event.step] += 1

    def _log_media(self, run_id: str, event: Media, number: int) -> None:
        if event.kind == "hparams":
            self._log_params(run_id, json.loads(event.data))
        with tempfile.TemporaryDirectory(prefix="writers-") as folder:
            path = Path(folder, f"{event.step}_{number}{event.suffix}")
            path.write_bytes(event.data)
            self._client.log_artifact(run_id, str(path), f"media/{event.name}")

    def _log_params(self, run_id: str, values: dict[str, Any]) -> None:
        """MLflow refuses to change a parameter, so the first value stays."""
        from mlflow.entities import Param

        known = self._client.get_run(run_id).data.params
        legal = {self.legal_name(key, "param"): str(value) for key, value in values.items()}
        new = [Param(k, value[:_MAX_PARAM_LENGTH]) for k, value in legal.items() if k not in known]
        for start in range(0, len(new), _MAX_PARAMS):
            self._client.log_batch(run_id, params=new[start : start + _MAX_PARAMS])

    def held(self) -> Iterator[Point]:
        """MLflow has no place for the iteration."""
        assert self._run_id
        for name in self._client.get_run(self._run_id).data.metrics:
            for metric in self._client.get_metric_history(self._run_id, name):
                yield name, metric.step, None
        folders = ["media"]
        while folders:
            for item in self._client.list_artifacts(self._run_id, folders.pop()):
                if item.is_dir:
                    folders.append(item.path)
                elif match := re.fullmatch(r"media/(.+)/(-?\d+)_\d+\.\w+", item.path):
                    yield match[1], int(match[2]), None

    def legal_name(self, name: str, kind: str) -> str:
        """Letters, digits and ``_-. :``, in a normal relative path."""
        parts = [part if part.strip(".") else "_" for part in name.split("/")]
        legal = re.sub(r"[^\w./ :-]|^\.(?=\.)", "_", "/".join(parts))
        return shorten(legal, _MAX_NAME_BYTES, "-", name)

    def is_refusal(self, error: Exception) -> bool:
        """MLflow has one exception for a refused request and for a server that is down."""
        from mlflow import MlflowException

        if isinstance(error, MlflowException):
            return error.get_http_status_code() in _REFUSALS
        return getattr(getattr(error, "response", None), "status_code", None) in _REFUSALS

    def close(self, failed: bool) -> None:
        if self._is_open and self._is_ours and self._run_id:
            status = "FAILED" if failed else "FINISHED"
            self._client.set_terminated(self._run_id, status, int(time.time() * 1000))
