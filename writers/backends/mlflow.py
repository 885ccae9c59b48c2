"""`MLflowWriter`."""

import json
import os
import re
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from writers.backends.background import BackgroundWriter
from writers.backends.batch import Batch
from writers.backends.held import Held
from writers.backends.resume import Superseded
from writers.events.media.base import Media
from writers.files import PathLike, replacing, writable_folder
from writers.ranks import get_rank
from writers.rules import Rules

RUN_ID_FILE = "mlflow-run-id"
_MAX_METRICS, _MAX_PARAMS, _MAX_NAME_BYTES, _MAX_PARAM_LENGTH = 1000, 100, 250, 6000


class MLflowWriter(BackgroundWriter):
    """Writes scalars as metrics, and media as the artifacts ``media/<name>/<step>_<n>``.

    It joins MLflow's active run, and leaves it open, or else starts a run and ends it.

    Args:
        tracking_uri: by default MLflow's own setting, or failing that ``mlflow.db`` in `dir`.
        run_id: a run to go on with.
        dir: a folder in which the run's id is kept, so that a resume finds the same run.
    """

    _outages = (OSError,)
    _sync_name = "mlflow"

    def __init__(
        self,
        window_size: int = 20,
        rules: Rules | None = None,
        tracking_uri: str | None = None,
        experiment_name: str | None = None,
        run_name: str | None = None,
        run_id: str | None = None,
        dir: PathLike | None = None,
    ) -> None:
        self._run_id, self._run_name, self._is_ours = run_id, run_name, True
        self._experiment = experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._artifact_root: str | None = None
        self._is_open = False
        if get_rank() == 0:
            try:
                import mlflow
            except ModuleNotFoundError:
                raise ValueError("MLflow is not installed: pip install mlflow") from None
            self._folder = writable_folder(dir) if dir else None
            if not tracking_uri and not run_id and (active := mlflow.active_run()):
                self._run_id, self._is_ours = active.info.run_id, False
            elif self._folder and not tracking_uri and not mlflow.is_tracking_uri_set():
                tracking_uri = f"sqlite:///{self._folder / 'mlflow.db'}"
                self._artifact_root = str(self._folder / "mlflow-artifacts")
                self._experiment = (
                    self._experiment or "runs"
                )  # "Default" keeps its files in the cwd
            try:
                self._client = mlflow.MlflowClient(tracking_uri)
            except mlflow.MlflowException as error:
                raise ValueError(f"MLflow refuses its settings: {error.message}") from None
        super().__init__(window_size, rules)

    def _open_destination(self, resuming: bool) -> None:
        if self._is_open:
            return
        marker = self._folder and self._folder / RUN_ID_FILE
        if self._run_id is None and resuming and marker and marker.exists():
            self._run_id = marker.read_text().strip()
        with _outages_told_apart():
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

    def write_batch(self, batch: Batch) -> None:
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
        with _outages_told_apart():
            for start in range(0, len(metrics), _MAX_METRICS):
                self._client.log_batch(self._run_id, metrics[start : start + _MAX_METRICS])
            self._log_media(self._run_id, batch.media)

    def _log_media(self, run_id: str, media: list[Media]) -> None:
        counts: Counter[tuple[str, int]] = Counter()
        for event in media:
            if event.kind == "hparams":
                self._log_params(run_id, json.loads(event.data))
            with tempfile.TemporaryDirectory(prefix="writers-") as folder:
                path = Path(folder, f"{event.step}_{counts[event.name, event.step]}{event.suffix}")
                path.write_bytes(event.data)
                self._client.log_artifact(run_id, str(path), f"media/{event.name}")
            counts[event.name, event.step] += 1

    def _log_params(self, run_id: str, values: dict[str, Any]) -> None:
        """MLflow refuses to change a parameter, so the first value stays."""
        from mlflow.entities import Param

        known = self._client.get_run(run_id).data.params
        legal = {self._legal_name(key, "param"): str(value) for key, value in values.items()}
        new = [Param(k, value[:_MAX_PARAM_LENGTH]) for k, value in legal.items() if k not in known]
        for start in range(0, len(new), _MAX_PARAMS):
            self._client.log_batch(run_id, params=new[start : start + _MAX_PARAMS])

    def _rewind(self, superseded: Superseded | None) -> Held:
        """MLflow can't delete a metric."""
        assert self._run_id
        held = Held()
        with _outages_told_apart():
            for name in self._client.get_run(self._run_id).data.metrics:
                for metric in self._client.get_metric_history(self._run_id, name):
                    held.note(name, metric.step)
            folders = ["media"]
            while folders:
                for item in self._client.list_artifacts(self._run_id, folders.pop()):
                    if item.is_dir:
                        folders.append(item.path)
                    elif match := re.fullmatch(r"media/(.+)/(-?\d+)_\d+\.\w+", item.path):
                        held.note(match[1], int(match[2]))
        return held

    def _legal_name(self, name: str, kind: str) -> str:
        """Letters, digits and ``_-. :``, in a normal relative path."""
        parts = [part if part.strip(".") else "_" for part in name.split("/")]
        legal = re.sub(r"[^\w./ :-]|^\.(?=\.)", "_", "/".join(parts))
        if len(encoded := legal.encode()) > _MAX_NAME_BYTES:
            start = encoded[: _MAX_NAME_BYTES - 9].decode(errors="ignore")
            return f"{start}-{zlib.crc32(name.encode()):08x}"
        return legal

    def _close_destination(self, failed: bool) -> None:
        if self._is_open and self._is_ours and self._run_id:
            status = "FAILED" if failed else "FINISHED"
            self._client.set_terminated(self._run_id, status, int(time.time() * 1000))


@contextmanager
def _outages_told_apart() -> Iterator[None]:
    """MLflow has one exception for a refused request and for a server that is down."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        is_refusal = 400 <= error.get_http_status_code() < 429
        raise (ValueError if is_refusal else ConnectionError)(error.message) from None
