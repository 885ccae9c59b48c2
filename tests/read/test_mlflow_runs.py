"""MLflow's folders and databases, written and read by its own client."""

import json
import math

import pytest

from tests.support.commands import writers
from tests.support.processes import run_code
from writers import read_run, read_runs

pytestmark = pytest.mark.libraries

JOB = """
    import json, sys, mlflow
    mlflow.set_tracking_uri(sys.argv[1])
    client, histories = mlflow.MlflowClient(), {}
    for name, status in [("wide", "FINISHED"), ("deep", "FAILED"), ("gone", "FINISHED")]:
        run = mlflow.start_run(run_name=name, description="a note")
        mlflow.log_params({"lr": 1e-05, "depth": 3, "net.kind": name, "id": "007"})
        for step in range(3):
            values = {"val/loss": len(status) / (step + 1), "a b": float("nan")}
            mlflow.log_metrics(values, 2 * step)
        for step, value in [(1, 5), (2, 6), (3, 7), (None, 8)]:
            mlflow.log_metric("final", value, step)
        for value in (5, 9, 7):
            mlflow.log_metric("stepless", value)
        mlflow.end_run(status)
        history = client.get_metric_history(run.info.run_id, "val/loss")
        histories[name] = [[each.step, each.value] for each in history]
    client.delete_run(run.info.run_id)
    json.dump(histories, open("histories", "w"))
"""


@pytest.mark.parametrize("store", ["mlruns", "sqlite:///mlflow.db"])
def test_runs_read_as_the_client_reads_them(tmp_path, store):
    run_code(JOB, store, cwd=tmp_path, env={"MLFLOW_ALLOW_FILE_STORE": "true"})
    runs = {name.rpartition("/")[2]: run for name, run in read_runs(tmp_path).items()}
    histories = json.loads((tmp_path / "histories").read_text())
    assert {name: run.status for name, run in runs.items()} == {
        "wide": "finished",
        "deep": "failed",
    }
    for name, run in runs.items():
        assert run.scalars("val/loss")[["step", "value"]].values.tolist() == histories[name]
        assert run.scalars("final").value.tolist() == [8, 5, 6, 7]
        assert sorted(run.scalars("stepless").value) == [5, 7, 9]
        assert [*map(math.isnan, run.scalars("a b").value)] == [True] * 3
        assert run.config == {"lr": 1e-05, "depth": 3, "net.kind": name, "id": "007"}
    assert read_run(runs["wide"].path).notes == "a note"
    assert len(read_runs(tmp_path / store.rpartition("/")[2], hidden=True)) == 3
    writers("label", tmp_path, "--where", "kind=deep", "--tag", "bad")
    assert "wide" not in writers("runs", tmp_path, "--where", "tag=bad")
