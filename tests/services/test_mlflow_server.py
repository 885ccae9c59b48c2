"""The real client against a real ``mlflow server``, through a proxy that fails on demand."""

import mlflow
import numpy as np
import pytest

from tests.support.processes import run_code, wait_until
from tests.support.readers import mlflow_run, read_mlflow
from tests.support.servers import Proxy, serving
from writers import open_run
from writers.cli.main import main

pytestmark = pytest.mark.services

STEPS = list(range(4, 40, 5))


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    options = [f"--backend-store-uri=sqlite:///{folder}/db", "--workers=1"]
    with pytest.MonkeyPatch.context() as patches:
        patches.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        with serving("mlflow", "server", *options, cwd=folder) as port:
            yield port


@pytest.fixture
def proxy(port, monkeypatch, quick_retries):
    with Proxy(port) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        yield proxy


def train(folder, at=None, start=0):
    with open_run(folder, ["mlflow", "record"], 5, start) as storage:
        for step in range(start, 40):
            (at or {}).get(step, lambda: None)()
            storage.put_scalar("x", step)
            if step % 10 == 0:
                storage.put_image(f"image_{step}", np.eye(2))
            storage.step()


def assert_whole(folder, proxy, images=(0, 10, 20, 30)):
    shown = read_mlflow(folder, proxy.url)
    assert shown.steps("x") == STEPS and sorted(step for _, step in shown.images) == list(images)


@pytest.mark.parametrize("fault", ["hang up", 503, 401])
@pytest.mark.parametrize("begins", [None, 12])
def test_an_outage_that_ends_loses_nothing(tmp_path, proxy, warnings, fault, begins):
    def fail():
        wait_until((tmp_path / "mlflow-run-id").exists)
        proxy.fault = fault

    def heal():
        wait_until(lambda: proxy.faults_dealt > 2)
        proxy.fault = None

    proxy.fault = fault if begins is None else None
    train(tmp_path, {begins: fail, 27: heal})
    assert_whole(tmp_path, proxy)
    assert len(warnings) == 1 and "will try again" in warnings[0]
    assert mlflow_run(tmp_path, proxy.url)[1].info.status == "FINISHED"


@pytest.mark.parametrize("begins", [None, 12, 39])
def test_an_outage_at_the_close_is_reported_and_sync_mends_it(tmp_path, proxy, warnings, begins):
    proxy.fault = 503 if begins is None else None
    train(tmp_path, {begins: lambda: setattr(proxy, "fault", 503)})
    assert "did not deliver" in warnings[-1] and warnings[-1].endswith("--to mlflow")
    proxy.fault = None
    for _ in range(2):
        main(["sync", str(tmp_path), "--to", "mlflow"])
    assert_whole(tmp_path, proxy)


def test_a_refused_artifact_is_all_that_is_lost(tmp_path, proxy, warnings):
    proxy.fault = lambda method, path: 413 if method == "PUT" and "image_10" in path else None
    train(tmp_path)
    assert "did not deliver 1 event: 'image_10' at step 10" in warnings[-1]
    assert_whole(tmp_path, proxy, [0, 20, 30])
    (tmp_path / "mlflow-run-id").unlink()
    with pytest.raises(SystemExit, match="did not take everything"):
        main(["sync", str(tmp_path), "--to", "mlflow"])
    assert_whole(tmp_path, proxy, [0, 20, 30])


def test_a_resume_doubles_nothing(tmp_path, proxy):
    train(tmp_path)
    train(tmp_path, start=20)
    assert_whole(tmp_path, proxy)


@pytest.mark.parametrize(
    "how",
    [
        "mlflow.set_experiment(experiment_id=experiment)",
        "os.environ['MLFLOW_EXPERIMENT_ID'] = experiment",
        "os.environ['MLFLOW_EXPERIMENT_NAME'] = sys.argv[1]",
        "os.environ['MLFLOW_RUN_ID'] = run",
    ],
)
def test_mlflows_own_settings_say_where_a_run_goes(tmp_path, proxy, how):
    client = mlflow.MlflowClient(proxy.url)
    experiment = client.create_experiment(str(tmp_path))
    given = client.create_run(experiment).info.run_id
    code = f"""
        import os, sys, mlflow, writers
        experiment, run = sys.argv[2:]
        {how}
        with writers.open_run(sys.argv[1], ["mlflow"]) as storage:
            storage.put_scalar("x", 1)
    """
    run_code(code, tmp_path, experiment, given)
    run = mlflow_run(tmp_path, proxy.url)[1]
    assert (run.info.experiment_id, run.data.metrics) == (experiment, {"x": 1})
    assert (run.info.run_id == given) == ("RUN_ID" in how)


@pytest.mark.parametrize("key", ["TRACKING_URI", "RUN_ID"])
def test_the_active_run_is_joined_and_left_open_also_if_it_is_named(tmp_path, proxy, key):
    with mlflow.start_run(experiment_id="0") as own:
        section = {key: proxy.url if key == "TRACKING_URI" else own.info.run_id}
        with open_run(tmp_path, ["mlflow"], cfg={"WRITERS": {"MLFLOW": section}}) as storage:
            storage.put_scalar("AP:50", 1)
        run = mlflow.get_run(own.info.run_id)
    assert run.info.status == "RUNNING" and list(run.data.metrics.values()) == [1]


def test_a_run_that_was_deleted_is_made_anew_at_a_resume(tmp_path, proxy, warnings):
    train(tmp_path)
    client, run = mlflow_run(tmp_path, proxy.url)
    client.delete_run(run.info.run_id)
    train(tmp_path, start=20)
    assert_whole(tmp_path, proxy)
    assert len(warnings) == 1 and "so a new one starts" in warnings[0]
