import mlflow
import pytest

from tests.backends.test_kinds import put_every_kind
from tests.support.loops import train
from tests.support.readers import mlflow_run, mlflow_store, read_json, read_mlflow
from writers import EventStorage, MLflowWriter, open_run
from writers.cli.main import main

pytestmark = pytest.mark.libraries


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_store())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "tests")


def test_names_are_mapped_to_what_mlflow_allows(tmp_path, store, warnings):
    names = ["mAP@0.5", "mAP#0.5", "[metric]x", "/a//b/", "../c", "..d", "é" * 300, "é" * 301]
    with open_run(tmp_path, ["mlflow"]) as storage:
        storage.put_scalars(**{name: value for value, name in enumerate(names)})
        storage.put_scalars(**{f"many/{number}": -1 for number in range(1500)})
    shown = {value: name for name, _, value in read_mlflow(tmp_path).scalars}
    assert [shown[value] for value in range(6)] == [
        "mAP_0.5",
        "mAP_0.5_2",
        "_metric_x",
        "_/a/_/b/_",
        "_/c",
        "_.d",
    ]
    assert len(read_mlflow(tmp_path).names()) == 1508 and len(warnings) == 1


def test_every_kind_is_an_artifact_and_a_crash_fails_the_run(tmp_path, store):
    with pytest.raises(ZeroDivisionError), open_run(tmp_path, ["mlflow"]) as storage:
        put_every_kind(storage)
        raise ZeroDivisionError
    client, run = mlflow_run(tmp_path)
    assert (run.info.status, run.data.params["net.depth"]) == ("FAILED", "3")
    assert len(client.list_artifacts(run.info.run_id, "media/scope")) == 10
    assert len(client.list_artifacts(run.info.run_id, "media/scope/batch")) == 3


def test_a_resume_goes_on_in_the_same_run(tmp_path, store):
    train(tmp_path, 0, 30, backends=["mlflow", "record"])
    train(tmp_path, 20, 40, attempt=1, backends=["mlflow", "record"])
    shown = read_mlflow(tmp_path)
    assert shown.series("count") == [(step, 5) for step in range(4, 40, 5)]
    assert {step: image[0, 0] for (_, step), image in shown.images.items()} == {
        7: 0,
        17: 0,
        27: 0,
        37: 1,
    }


def test_sync_makes_a_store_in_the_folder_and_adds_nothing_twice(tmp_path, capsys):
    train(tmp_path, 0, 20)
    for _ in range(2):
        main(["sync", str(tmp_path), "--to", "mlflow"])
    assert capsys.readouterr().out.endswith(" 0 events added.\n")
    shown = read_mlflow(tmp_path, f"sqlite:///{tmp_path}/mlflow.db")
    assert sorted(shown.scalars) == sorted(read_json(tmp_path).scalars) and len(shown.images) == 2


def test_a_users_run_is_joined_and_left_open(tmp_path, store):
    with mlflow.start_run() as own:
        with EventStorage() as storage, MLflowWriter(dir=tmp_path):
            storage.put_scalar("x", 1)
        run = mlflow_run(tmp_path)[1]
    assert (run.info.run_id, run.info.status, run.data.metrics) == (
        own.info.run_id,
        "RUNNING",
        {"x": 1},
    )
