"""MLflow's back end: scalars as metrics, and media as the artifacts ``media/<name>/<step>_<n>``."""

import json
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from writers import internals
from writers.backends.names import shorten
from writers.delivery.backend import Backend
from writers.delivery.batch import Batch, Point
from writers.events.media.base import Media
from writers.events.names import flatten
from writers.files import PathLike, replacing, writable_folder
from writers.notices import describe, logger

_RUN_ID_FILE, _ARTIFACTS = "mlflow-run-id", "mlflow-artifacts"
_MAX_METRICS, _MAX_PARAMS, _MAX_NAME_BYTES, _MAX_PARAM_LENGTH = 1000, 100, 250, 6000
_REFUSALS = (400, 413, 414, 415, 422)  # of what was sent. A 401 or a 404 may pass

# MLFLOW_RUN_ID names one run, as in MLflow's client. It stays set, for the user's own calls.
_used_up: set[str] = set()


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
        # `mlflow.set_experiment` comes before the variables, as in `mlflow.start_run`.
        chosen = internals.chosen_experiment()
        active = mlflow.active_run()
        if tracking_uri and tracking_uri != mlflow.get_tracking_uri():
            chosen = active = None  # they are of another store
        named = None if chosen else os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._experiment = experiment_name or named
        self._given_experiment_id = chosen or os.environ.get("MLFLOW_EXPERIMENT_ID")
        self._own_store: Path | None = None
        self._is_open = False
        self._takes_colons = hasattr(mlflow.utils.validation, "validate_param_and_metric_name")
        self._folder = writable_folder(dir) if dir else None
        variable = os.environ.get("MLFLOW_RUN_ID")
        if active and run_id in (None, active.info.run_id):
            self._run_id, self._is_ours = active.info.run_id, False
        elif not run_id and variable and variable not in _used_up:
            self._run_id = variable
            _used_up.add(variable)
        elif self._folder and not (
            tracking_uri or self._given_experiment_id or mlflow.is_tracking_uri_set()
        ):
            self._own_store = self._folder / "mlflow.db"
            tracking_uri = f"sqlite:///{self._own_store}"
            self._experiment = self._experiment or "runs"  # "Default" keeps its files in the cwd
        self._is_named = self._run_id is not None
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
        if self._own_store:
            _follow_a_move(self._own_store)
        marker = self._folder and self._folder / _RUN_ID_FILE
        if self._run_id is None and resuming and marker and marker.exists():
            self._run_id = self._if_still_there(marker.read_text().strip())
        if self._run_id is None:
            run = self._client.create_run(self._experiment_id(), run_name=self._run_name)
            self._run_id = run.info.run_id
        self._client.update_run(self._run_id, status="RUNNING")
        if marker:
            with replacing(marker, "w") as file:
                file.write(self._run_id)
        self._is_open = True

    def _if_still_there(self, run_id: str) -> str | None:
        from mlflow import MlflowException

        try:
            if self._client.get_run(run_id).info.lifecycle_stage == "active":
                return run_id
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        logger.warning(f"MLflow no longer has this folder's run, {run_id}, so a new one starts.")
        return None

    def _experiment_id(self) -> str:
        if not self._experiment:
            return self._given_experiment_id or "0"
        if found := self._client.get_experiment_by_name(self._experiment):
            return found.experiment_id
        root = str(self._own_store.with_name(_ARTIFACTS)) if self._own_store else None
        return self._client.create_experiment(self._experiment, root)

    def write_config(self, config: Mapping[str, Any]) -> None:
        assert self._run_id
        self._log_params(self._run_id, flatten(config, "."))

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
        for event in [each for each in batch.media if each.kind != "tensorboard"]:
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
        legal = legal if self._takes_colons else legal.replace(":", "_")
        return shorten(legal, _MAX_NAME_BYTES, "-", name)

    def is_refusal(self, error: Exception) -> bool:
        """MLflow has one exception for a refused request and for a server that is down."""
        from mlflow import MlflowException

        if isinstance(error, MlflowException):
            return error.get_http_status_code() in _REFUSALS
        return getattr(getattr(error, "response", None), "status_code", None) in _REFUSALS

    def end_run(self, failed: bool) -> None:
        """A run that the user has named stays the one."""
        if self._is_ours and not self._is_named:
            self.close(failed)
            self._run_id, self._is_open = None, False

    def close(self, failed: bool) -> None:
        if self._is_open and self._is_ours and self._run_id:
            status = "FAILED" if failed else "FINISHED"
            self._client.set_terminated(self._run_id, status, int(time.time() * 1000))


def _follow_a_move(store: Path) -> None:
    """MLflow keeps the absolute path of its artifacts, and has no call that changes it."""
    import sqlite3

    if not store.exists():
        return
    internals.artifact_paths().clear()
    root = str(store.with_name(_ARTIFACTS))
    with closing(sqlite3.connect(store)) as database, database:
        for table, column in [("experiments", "artifact_location"), ("runs", "artifact_uri")]:
            for (old,) in database.execute(f"SELECT {column} FROM {table}").fetchall():
                _, found, rest = (old or "").rpartition(f"/{_ARTIFACTS}")
                if found and old != root + rest:
                    change = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                    database.execute(change, (root + rest, old))
